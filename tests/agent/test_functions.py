import json
import signal
import textwrap

import psutil
import pytest

from tests.support.waiting import wait_until

COUNTING_LOADER = """
def load():
    import os
    print("loading")
    return {"pid": os.getpid(), "calls": []}
"""


def source(text, name="work", first_line=1):
    return {
        "name": name,
        "source": textwrap.dedent(text).lstrip("\n"),
        "filename": "/dags/my.py",
        "first_line": first_line,
    }


def start(line, text, *args, key="key", loader=None, kwargs=None, first_line=1, **fields):
    warm = {"state": source(loader, "load", 100)} if loader else {}
    function = {"function": source(text, first_line=first_line), "args": args, "kwargs": kwargs or {}, "warm": warm}
    return line.start(function=function, warm_key=key, **fields)


def call(line, *arguments, **options):
    return line.ending(start(line, *arguments, **options))


def value(line, *arguments, **options):
    ending = call(line, *arguments, **options)
    assert ending.outcome == "succeeded", ending
    return json.loads(ending.result or "null")


def pid(line, **options):
    return value(line, "def work(**_):\n    import os\n    return os.getpid()", **options)


def test_arguments_and_result_travel_as_json_and_annotations_are_not_evaluated(worker):
    text = "def work(item, big: np.ndarray, *, flag: Missing = None) -> Unknown:\n    return item, len(big), flag"
    assert value(worker.line, text, "é" * 3_000_000, kwargs={"flag": {"a": 1}}, item=(None,)) == [
        None,
        3_000_000,
        {"a": 1},
    ]
    assert value(worker.line, "async def work():\n    return 1") == 1
    assert call(worker.line, "def work():\n    pass").result is None


def test_a_loader_runs_once_for_all_functions_and_each_call_has_its_own_log(worker):
    line, options = worker.line, {"key": "counted", "loader": COUNTING_LOADER}
    first = call(line, "def work(state):\n    state['calls'].append(1)\n    print('one', end='')", **options)
    second = call(
        line, "def work(state):\n    import os\n    os.system('echo two')\n    return state['calls']", **options
    )
    assert (line.log_when_ended[first.key], line.log_when_ended[second.key]) == ("loading\none", "two\n")
    assert second.result == "[1]"
    assert "counted" in line.state.warm
    assert pid(line, **options) != pid(line, key="changed", loader=COUNTING_LOADER)
    assert pid(line, **options) != pid(line, gpus=("1",), **options)


def test_each_call_sees_only_its_own_variables(worker):
    text = "def work():\n    import os\n    return [os.environ.get(name) for name in ('POOL', 'OWN')]"
    assert value(worker.line, text, key="envs", envs={"POOL": "a", "OWN": "b"}) == ["a", "b"]
    assert value(worker.line, text, key="envs") == ["pool value", None]


def test_it_imports_from_the_workdir_and_writes_outputs(start_worker, peer, make_folder):
    line = start_worker(workdir=peer.share(make_folder({"mine.py": "NAME = 'pool'"}))).line
    text = """
    def work():
        import os, mine
        open(os.environ["WARMFLEET_OUTPUTS"] + "/file", "w").close()
        return mine.NAME, open("mine.py").read()[-5:]
    """
    own = peer.share(make_folder({"mine.py": "NAME = 'job'"}))
    assert value(line, text) == ["pool", "pool'"]
    assert value(line, text, workdir=own) == value(line, text, workdir=own) == ["job", "'job'"]
    assert call(line, text).outputs in peer.files


def test_a_traceback_shows_the_dag_file_and_the_process_stays_warm(worker):
    before = pid(worker.line)
    text = "def work():\n    import os\n    raise ValueError('bad ' + os.environ['POOL_KEY'])"
    ending = call(worker.line, text, first_line=40)
    expected = "File \"/dags/my.py\", line 42, in work\n    raise ValueError('bad ' + os.environ['POOL_KEY'])\n"
    assert (ending.outcome, ending.exit_code) == ("failed", 1)
    assert ending.reason.startswith("The function raised ValueError: bad ***")
    for shown in (ending.reason, worker.line.log(ending.key)):
        assert expected in shown
        assert "warmfleet_runtime" not in shown
    assert pid(worker.line) == before


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("return {'a': [1, object()]}", "result['a'][1] is of type object"),
        ("return {print: 3}", "result has a key that is of type builtin_function_or_method"),
        ("x = []; x.append(x); return x", "result contains itself"),
        ("return OUTER", "name 'OUTER' is not defined"),
        ("return (", "SyntaxError"),
        ("raise SystemExit(3)", "exit code 3"),
        ("raise ValueError('\\ud800\\0' + 'x' * 50_000)", "ValueError"),
    ],
)
def test_a_failure_names_its_cause(worker, body, words):
    ending = call(worker.line, f"def work():\n    {body}")
    assert ending.outcome == "failed"
    assert words in ending.reason


def test_a_result_that_is_too_large_goes_to_the_outputs(worker):
    ending = call(worker.line, "def work():\n    return 'x' * 2**21")
    assert (ending.outcome, ending.encoded) == ("succeeded", True)
    assert json.loads(ending.result)["digest"] == ending.outputs


def test_a_loader_that_fails_is_named_and_tried_again(worker):
    options = {"key": "flaky", "loader": "def load():\n    return open('model').read()"}
    ending = call(worker.line, "def work(state):\n    return state", **options)
    assert "The warm loader of 'state' raised FileNotFoundError" in ending.reason
    assert "line 101, in load" in ending.reason
    assert "flaky" not in worker.line.state.warm
    (worker.workdir / "model").write_text("weights")
    assert value(worker.line, "def work(state):\n    return state", **options) == "weights"


@pytest.mark.parametrize("how", ["crash", "timeout", "cancel"])
def test_a_crash_timeout_or_cancel_ends_only_that_process(worker, how):
    line = worker.line
    bystander, victim = pid(line), pid(line, key="victim")
    body = "os.kill(os.getpid(), 9)" if how == "crash" else "print('up'); time.sleep(600)"
    key = start(
        line, f"def work():\n    import os, time; {body}", key="victim", timeout=0.1 if how == "timeout" else None
    )
    if how == "cancel":
        line.printed("up", key)
        line.stop(key)
    ending = line.ending(key)
    expected = {"crash": ("failed", "SIGKILL"), "timeout": ("timed_out", None), "cancel": ("stopped", None)}
    assert (ending.outcome, ending.signal) == expected[how]
    assert not psutil.pid_exists(victim)
    assert "victim" not in line.state.warm
    assert pid(line, key="victim") != victim
    assert pid(line) == bystander


def test_what_a_call_starts_ends_with_it_and_what_a_loader_starts_stays(worker):
    loader = "def load():\n    import subprocess\n    return subprocess.Popen(['sleep', '600'])"
    text = """
    def work(state):
        import subprocess
        return state.pid, subprocess.Popen(["sleep", "600"], start_new_session=True).pid
    """
    loaders, calls = value(worker.line, text, key="parent", loader=loader)
    assert psutil.Process(calls).status() == psutil.STATUS_ZOMBIE
    assert psutil.Process(loaders).status() != psutil.STATUS_ZOMBIE
    psutil.Process(loaders).parent().kill()
    wait_until(lambda: not psutil.pid_exists(loaders))
    worker.line.until(lambda: "parent" not in worker.line.state.warm, "the dead process to be forgotten")


def test_a_secret_that_a_loader_kept_is_masked_in_later_calls_and_between_them(worker):
    loader = """
    def load():
        import os, signal
        key = os.environ["KEY"]
        signal.signal(signal.SIGUSR1, lambda *_: print("idle", key))
        return key
    """
    options = {"key": "keeper", "loader": loader}
    resident = pid(worker.line, secrets={"KEY": "kept-secret"}, **options)
    assert worker.line.log(call(worker.line, "def work(state):\n    print(state)", **options).key) == "***\n"
    psutil.Process(resident).send_signal(signal.SIGUSR1)
    worker.line.printed("idle ***")


def test_calls_at_the_same_time_get_a_process_each(worker):
    busy = start(worker.line, "def work():\n    import os, time\n    print(os.getpid(), 'up')\n    time.sleep(600)")
    worker.line.printed("up", busy)
    assert pid(worker.line) != int(worker.line.log(busy).split()[0])
    worker.line.stop(busy)
    worker.line.ending(busy)


def test_residents_are_bounded_in_number_and_the_longest_unused_goes(start_worker):
    line = start_worker(envs={"WARMFLEET_MAX_RESIDENTS": "2"}).line
    first, second, _, _ = (pid(line, key=key) for key in "abac")
    assert psutil.pid_exists(first)
    assert not psutil.pid_exists(second)
    assert line.state.warm == ("a", "c")


def test_a_resident_ends_when_long_unused(start_worker):
    line = start_worker(envs={"WARMFLEET_RESIDENT_IDLE_SECONDS": "0.1"}).line
    resident = pid(line)
    line.until(lambda: not line.state.warm, "the resident to end")
    assert not psutil.pid_exists(resident)


def test_the_interpreter_can_be_chosen(worker):
    assert "WARMFLEET_PYTHON" in call(worker.line, "def work(): pass", envs={"WARMFLEET_PYTHON": "~/none"}).reason
    worker.line.run("ln -s $(command -v python3) ~/chosen")
    text = "def work():\n    import sys\n    return sys.executable"
    assert value(worker.line, text, envs={"WARMFLEET_PYTHON": "~/chosen"}) == f"{worker.home}/chosen"
