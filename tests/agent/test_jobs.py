import io
import json
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.support.waiting import wait_until
from warmfleet.agent import config
from warmfleet.agent.files import results
from warmfleet.agent.processes import shell
from warmfleet.model import base, limits, views
from warmfleet.system import archive


def test_the_agent_s_copies_of_shared_constants_agree():
    assert (shell.SETUP_BEGINS, shell.SETUP_ENDS) == (views.SETUP_BEGINS, views.SETUP_ENDS)
    assert results.MAX_RESULT_BYTES == limits.MAX_RESULT_BYTES
    assert config.API_VERSION == base.API_VERSION


@pytest.mark.parametrize(
    ("script", "outcome", "code", "signal", "reason"),
    [
        ("true", "succeeded", 0, None, ""),
        ("false\ntrue", "succeeded", 0, None, ""),
        ("exit 7", "failed", 7, None, "exit code 7"),
        ("-x", "failed", 127, None, "exit code 127"),
        ("kill -KILL $$", "failed", 137, "SIGKILL", "SIGKILL"),
        ("kill -TERM 0", "failed", 143, "SIGTERM", "SIGTERM"),
        ("true\nsh -c 'kill -USR2 $$; sleep 9' || exit", "failed", None, None, "SIGUSR2"),
        ("yes | head -1; exit ${PIPESTATUS[0]}", "failed", 141, None, "SIGPIPE"),
    ],
)
def test_a_job_ends_with_its_true_code_or_signal(worker, script, outcome, code, signal, reason):
    ending = worker.line.run(script)
    assert (ending.outcome, ending.signal) == (outcome, signal)
    assert code is None or ending.exit_code == code
    assert reason in (ending.reason or "")


def test_the_whole_log_is_there_when_the_ending_is(worker):
    key = worker.line.run(r"echo out; echo err > /dev/stderr; printf 'bad \377 byte'; exit 1").key
    assert worker.line.log_when_ended[key] == "out\nerr\nbad \ufffd byte"


def test_a_job_s_variables_go_on_top_of_the_replica_s_and_arrive_as_text(worker):
    value = "$(touch made) 'é' \"\n"
    script = 'printf "%s|" "$POOL" "$OWN" "$CUDA_VISIBLE_DEVICES" "$PWD" "${!WARMFLEET_AGENT@}"; cat; ls'
    ending = worker.line.run(script, envs={"OWN": value}, gpus=("2", "3"))
    assert worker.line.log(ending.key) == f"pool value|{value}|2,3|{worker.workdir}|"
    ending = worker.line.run('echo "$POOL|$OWN"', envs={"POOL": "mine"})
    assert worker.line.log(ending.key) == "mine|\n"


@pytest.mark.parametrize("value", ["x" * 3_000_000, "a\0b"], ids=["huge", "nul"])
def test_a_variable_that_no_process_can_take_is_named(worker, value):
    ending = worker.line.run("true", envs={"AWKWARD": value})
    assert ending.outcome == "error"
    assert "AWKWARD" in ending.reason


@pytest.mark.parametrize("filler", ["x" * 3_000_000, "own-secret-value"], ids=["big", "secret"])
def test_a_big_or_secret_script_stays_off_the_command_line(worker, filler):
    key = worker.line.start(f": {filler}; echo $$ > ~/pid; echo up; sleep 600; :", secrets={"KEY": "own-secret-value"})
    worker.line.printed("up", key)
    assert filler[:16] not in " ".join(worker.pid_in("pid").cmdline())
    worker.line.stop(key)
    assert worker.line.ending(key).outcome == "stopped"


def test_secrets_are_masked_even_when_written_in_pieces(worker):
    script = 'echo "$POOL_KEY"; printf %s "${KEY:0:6}"; sleep 0.15; echo "${KEY:6}"; printf own-'
    ending = worker.line.run(script, secrets={"KEY": "own-secret-value"})
    assert worker.line.log(ending.key) == "***\n***\nown-"


def test_a_result_may_take_a_whole_mebibyte(worker):
    ending = worker.line.run("""printf '"%01048574d"' 0 > "$WARMFLEET_RESULT" """)
    assert json.loads(ending.result) == "0" * 1048574
    assert worker.line.run("true").result is None


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("printf '\"%01048575d\"' 0 >", "limit is 1 MiB"),
        ("echo hello >", "not valid JSON"),
        ("touch", "not valid JSON"),
        ("echo NaN >", "NaN is not a finite number"),
        ("echo [1e999] >", "1e999 is not a finite number"),
        (r"""echo '"\ud800"' >""", "not valid JSON"),
        (r"""printf '"\377"' >""", "not valid JSON"),
        (f"echo {'[' * 101}{']' * 101} >", "nested"),
        ("printf '[%.0s' {1..100000} >", "nested"),
        ("mkfifo", "not a plain file"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_result_fails_the_job_and_says_why(worker, command, problem):
    ending = worker.line.run(f'{command} "$WARMFLEET_RESULT"')
    assert (ending.outcome, ending.exit_code, ending.result) == ("failed", 0, None)
    assert problem in ending.reason


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_result_is_read_in_any_encoding_of_json(encoding):
    assert results.check('["é"]'.encode(encoding)) == '["é"]'


def test_a_result_s_size_is_that_of_its_utf_8():
    with pytest.raises(results.ResultError, match="has 1200002 bytes"):
        results.check(f'"{"字" * 400_000}"'.encode("utf-16"))


def test_a_bad_result_does_not_hide_the_job_s_own_failure(worker):
    assert "exit code 3" in worker.line.run('echo { > "$WARMFLEET_RESULT"; exit 3').reason


@pytest.mark.parametrize("code", [0, 1])
def test_outputs_are_uploaded_and_nothing_of_the_job_stays_on_disk(worker, tmp_path, code):
    script = 'cd "$WARMFLEET_OUTPUTS"; mkdir a; echo 1 > a/b; echo 2 > ~/far; ln -s ~/far c; chmod 500 a'
    ending = worker.line.run(f'{script}\necho 3 > "$WARMFLEET_RESULT"; exit {code}')
    archive.unpack(io.BytesIO(worker.peer.files[ending.outputs]), tmp_path)
    assert ((tmp_path / "a/b").read_text(), (tmp_path / "c").read_text()) == ("1\n", "2\n")
    assert worker.line.run("true").outputs is None
    wait_until(lambda: not worker.job_files())


def test_a_late_write_to_an_ended_job_s_outputs_never_reaches_the_next_job(worker):
    folder = worker.line.log(worker.line.run('printf %s "$WARMFLEET_OUTPUTS"').key)
    Path(folder, "late").touch()
    assert worker.line.run('chmod 500 "$WARMFLEET_OUTPUTS"').outputs is None
    assert worker.line.log(worker.line.run('ls -ld "$WARMFLEET_OUTPUTS"').key).startswith("drwx")


def test_outputs_that_cannot_be_kept_fail_the_job(worker):
    ending = worker.line.run('ln -s ~ "$WARMFLEET_OUTPUTS/home"')
    assert ending.outcome == "error"
    assert "home is a link" in ending.reason


def test_a_job_s_setup_is_bracketed_and_its_daemon_serves_the_run(worker):
    ending = worker.line.run("kill -0 $(cat ~/pid) && echo run", setup="sleep 600 & echo $! > ~/pid; printf ready")
    assert worker.line.log(ending.key) == f"{views.SETUP_BEGINS}\nready\n{views.SETUP_ENDS}\nrun\n"
    assert not psutil.pid_exists(int((worker.home / "pid").read_text()))


def test_a_failed_setup_skips_the_run(worker):
    ending = worker.line.run("echo run", setup="echo broken; exit 4")
    assert (ending.outcome, ending.exit_code) == ("failed_setup", 4)
    assert worker.line.log(ending.key) == f"{views.SETUP_BEGINS}\nbroken\n{views.SETUP_ENDS}\n"


def test_a_time_limit_ends_the_job(worker):
    ending = worker.line.run("sleep 600", timeout=0.1)
    assert ending.outcome == "timed_out"
    assert "0.1 s" in ending.reason


def test_a_job_that_is_stopped_as_it_is_assigned_never_runs(worker):
    with worker.line.changing():
        key = worker.line.start("touch ~/ran")
        worker.line.stop(key)
    assert worker.line.ending(key).outcome == "stopped"
    assert not (worker.home / "ran").exists()


def test_a_stopped_job_gets_its_grace_and_no_more(start_worker):
    line = start_worker(stop_grace_seconds=60).line
    key = line.start("trap 'sleep 0.1; echo saved; exit 0' TERM; echo up; while :; do sleep 1; done")
    line.printed("up", key)
    line.stop(key)
    assert line.ending(key).outcome == "stopped"
    assert line.log(key).endswith("saved\n")

    line = start_worker(stop_grace_seconds=0.3).line
    key = line.start("trap '' TERM; echo up; sleep 600")
    line.printed("up", key)
    asked = time.monotonic()
    line.stop(key)
    assert line.ending(key).outcome == "stopped"
    assert time.monotonic() - asked >= 0.3


def test_a_peak_between_two_samples_is_seen_although_a_larger_process_started_the_agent(start_worker):
    large = "import os, sys; held = b'x' * (150 << 20); os.execvp(sys.argv[1], sys.argv[1:])"
    worker = start_worker(wrapper=(sys.executable, "-c", large))
    ending = worker.line.run(f"sleep 0.2; {sys.executable} -S -c 'held = b\"x\" * (80 << 20)'")
    assert 80 < ending.usage.peak_memory_mib < 110
