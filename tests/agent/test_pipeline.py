"""Held calls that follow one another inside a resident process, without a word from the agent between them."""

import json

import psutil
import pytest

from tests.agent.test_functions import source

WORK = """
def work(item, notes, ran):
    import os, pathlib, signal, subprocess, sys, time

    with open(ran, "a") as file:
        file.write(os.environ["KEY"] + "\\n")
    outputs = os.environ["WARMFLEET_OUTPUTS"]
    assert not (notes or os.listdir(outputs) or os.path.exists(os.environ["WARMFLEET_RESULT"]) or "LEFT" in os.environ)
    notes.append(item)
    os.environ["LEFT"] = "1"
    exec(item)
    return [os.environ["KEY"], outputs]
"""
QUIET = ["pass"] * 12
ORPHAN = "subprocess.run(f'sleep 600 > /dev/null 2>&1 & echo $! > {ran}.pid', shell=True)"
ORPHAN_IS_GONE = "assert not os.path.exists('/proc/' + pathlib.Path(f'{ran}.pid').read_text().strip())"


@pytest.fixture
def ran(tmp_path):
    return tmp_path / "ran"


def hold(line, ran, items, **fields):
    return line.hold(items, function={"function": source(WORK), "args": ([], str(ran))}, warm_key="key", **fields)


def was_follower(ending):
    return json.loads(ending.result)[1].rpartition("/")[2].count(".") == 2


def test_each_call_has_its_own_ending_whatever_the_one_before_it_did(worker, ran):
    unusual = {
        "prints": "print('pool-secret-value and more')",
        "complains": "os.write(2, b'to standard error')",
        "raises": "raise ValueError('no good')",
        "crashes": "os.kill(os.getpid(), signal.SIGKILL)",
        "hangs": "time.sleep(600)",
        "writes": "pathlib.Path(outputs, 'file').write_text('text')",
        "removes its folder": "os.rmdir(outputs)",
        "leaves a result": "pathlib.Path(os.environ['WARMFLEET_RESULT']).write_text('7'); sys.exit()",
        "leaves a thread": "import threading; threading.Thread(target=time.sleep, args=(600,), daemon=True).start()",
    }
    items = [item for each in unusual.values() for item in (*QUIET, each)] + QUIET
    line, keys = worker.line, hold(worker.line, ran, items, timeout=3)
    endings = [line.ending(key) for key in keys]
    of = {name: endings[items.index(item)] for name, item in unusual.items()}

    assert ran.read_text().split() == keys
    quiet = [ending for item, ending in zip(items, endings, strict=True) if item == "pass"]
    for ending in quiet:
        assert (ending.outcome, ending.outputs, line.log(ending.key)) == ("succeeded", None, ""), ending
        assert json.loads(ending.result)[0] == ending.key
        assert ending.usage.peak_memory_mib > 1
    assert len({json.loads(ending.result)[1] for ending in quiet}) == len(quiet)
    assert any(map(was_follower, quiet))

    assert line.log_when_ended[of["prints"].key] == "*** and more\n"
    assert line.log_when_ended[of["complains"].key] == "to standard error"
    assert "no good" in of["raises"].reason
    assert "no good" in line.log(of["raises"].key)
    assert (of["crashes"].outcome, of["crashes"].signal) == ("failed", "SIGKILL")
    assert of["hangs"].outcome == "timed_out"
    assert of["writes"].outputs in worker.peer.files
    assert of["removes its folder"].outcome == "succeeded"
    assert of["leaves a result"].result == "7"
    assert "left the thread" in line.log(of["leaves a thread"].key)


@pytest.mark.skipif(not psutil.LINUX, reason="looks into /proc")
@pytest.mark.parametrize("first", ["pass", "signal.signal(signal.SIGCHLD, signal.SIG_IGN)"])
def test_what_a_call_leaves_running_is_gone_before_the_next_starts(worker, ran, first):
    keys = hold(worker.line, ran, [*QUIET, f"{first}; {ORPHAN}", ORPHAN_IS_GONE])
    assert [worker.line.ending(key).reason for key in keys] == [None] * len(keys)


def test_a_result_that_the_agent_refuses_fails_only_its_own_call(worker):
    text = "def work(depth):\n    value = 1\n    for _ in range(depth):\n        value = [value]\n    return value"
    depths = [1] * 12 + [101, 1, 1]
    keys = worker.line.hold(depths, function={"function": source(text)}, warm_key="key")
    assert [worker.line.ending(key).result for key in keys] == ["[1]"] * 12 + [None, "[1]", "[1]"]
    assert "nested more than 100 deep" in worker.line.log(keys[12])


def test_a_recalled_call_has_either_ended_or_never_started(worker, ran):
    line, keys = worker.line, hold(worker.line, ran, ["time.sleep(0.001)"] * 2000 + ["time.sleep(600)", "pass"])
    line.ending(keys[20])
    line.recall(keys)
    line.until(lambda: not line.reports[-1].held, "the held calls to be given back")
    line.stop(keys[-2])
    line.until(lambda: not line.reports[-1].running, "the last call to end")

    ended = [key for key in keys[:-2] if key in line.endings]
    assert ended == keys[: len(ended)] == ran.read_text().split()[:2000]
    assert keys[-1] not in line.endings
