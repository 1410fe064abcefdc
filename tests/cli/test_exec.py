"""`jobs exec`, `pool exec` and `serve exec`, as real processes with real pipes and terminals."""

import fcntl
import io
import os
import random
import select
import signal
import struct
import subprocess
import sys
import termios

import pytest

from tests.support.board import Board
from tests.support.processes import is_running
from tests.support.waiting import wait_until
from warmfleet.home import write_private
from warmfleet.model.errors import ConflictError, WarmfleetError

LEAVES_A_DAEMON = ["bash", "-c", "(setsid sleep 600 & echo $!); echo $$; exec sleep 600"]


@pytest.fixture
def start(controller):
    env = {**os.environ, "WARMFLEET_URL": controller.url, "WARMFLEET_TOKEN": controller.token}
    started = []

    def start(*words, wrapper=(), **streams):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
        command = [*wrapper, sys.executable, "-m", "warmfleet.cli", *map(str, words)]
        started.append(subprocess.Popen(command, env=env, **streams))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def board(tmp_path):
    return Board(tmp_path)


@pytest.fixture
def job(client, board, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/note").write_text("of the job\n")
    client.apply_pool("pool", {"pool": {}, "envs": {"WHOSE": "pool"}})
    spec = {"run": board.hold("job"), "workdir": str(tmp_path / "work"), "envs": {"WHOSE": "job"}}
    job = client.submit(spec, pool="pool")
    board.wait_for("job")
    return job


def processes_of(caller):
    return [int(caller.stdout.readline()) for _ in range(2)]


def test_a_command_runs_in_the_place_of_its_job_or_worker_and_the_job_goes_on(start, client, board, job):
    script = 'cat note; echo "$WHOSE" "$1" >&2; exit 7'
    caller = start("jobs", "exec", job.id, "--", "bash", "-c", script, "bash", "$(hunter2) --json")
    assert (*caller.communicate(timeout=60), caller.returncode) == (b"of the job\n", b"job $(hunter2) --json\n", 7)
    caller = start("pool", "exec", "pool", 1, "--", "printenv", "WHOSE")
    assert (*caller.communicate(timeout=60), caller.returncode) == (b"pool\n", b"", 0)
    events = "\n".join(event.message for event in client.events("pool"))
    assert f"A caller runs 'bash' on replica 1, beside job {job.id}." in events
    assert "hunter2" not in events
    board.open("job")
    assert (client.wait(job, timeout=60).status, client.logs(job)) == ("SUCCEEDED", "")
    with pytest.raises(ConflictError, match="is SUCCEEDED"):
        client.job_session(job)


def test_bytes_pass_both_ways_unchanged(start, job):
    data = random.Random(0).randbytes(3_000_000)
    assert start("jobs", "exec", job.id, "--", "cat").communicate(data, timeout=120) == (data, b"")


def test_input_that_does_not_block_is_waited_for_and_what_comes_after_the_end_is_left(client, job):
    reading, writing = os.pipe()
    os.set_blocking(reading, False)

    class Answering(io.BytesIO):
        def write(self, data):
            if not self.tell():
                os.write(writing, b"late\n")
            return super().write(data)

    output = Answering()
    assert client.job_session(job, ["bash", "-c", "echo ready; head -n 1"]).run(output, output, reading) == 0
    os.write(writing, b"ours\n")
    assert (output.getvalue(), os.read(reading, 100)) == (b"ready\nlate\n", b"ours\n")
    os.close(reading)
    os.close(writing)


def test_a_command_with_options_of_its_own_needs_the_dashes(run):
    assert "Put -- before the command" in run("jobs", "exec", 1, "ls", "-l", status=2).err


def test_a_read_only_token_is_refused(run, connected, controller, client, job, monkeypatch):
    write_private(controller.home.read_only_token, "for-reading\n")
    monkeypatch.setenv("WARMFLEET_TOKEN", "for-reading")
    run("jobs", "show", job.id)
    for place in (("jobs", "exec", job.id), ("pool", "exec", "pool", 1)):
        assert "read" in run(*place, "--", "true", status=1).err
    assert not [event for event in client.events("pool") if "A caller runs" in event.message]


def test_a_shell_has_a_terminal_that_follows_ours(start, job):
    ours, theirs = os.openpty()
    screen = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        return text in screen

    def resize(rows, columns):
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    resize(31, 101)
    modes = termios.tcgetattr(theirs)
    caller = start("jobs", "exec", job.id, stdin=theirs, stdout=theirs, stderr=theirs)
    wait_until(lambda: termios.tcgetattr(theirs) != modes)
    os.write(ours, b"""bash -c 'trap "exit 3" INT; while :; do stty size; sleep 0.1; done'; exit\n""")
    wait_until(lambda: shows(b"31 101"))
    resize(42, 120)
    caller.send_signal(signal.SIGWINCH)
    wait_until(lambda: shows(b"42 120"))
    os.write(ours, b"\x03")
    assert (caller.wait(60), termios.tcgetattr(theirs)) == (3, modes)
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("how", [signal.SIGTERM, pytest.param(signal.SIGKILL, marks=pytest.mark.slow)])
def test_nothing_is_left_when_the_caller_goes(start, client, job, how):
    # With no input and deaf to SIGHUP, as under nohup.
    detached = ["bash", "-c", 'trap "" HUP; exec "$@" <&-', "bash"]
    caller = start("jobs", "exec", job.id, "--", *LEAVES_A_DAEMON, wrapper=detached)
    processes = processes_of(caller)
    caller.send_signal(signal.SIGHUP)
    caller.send_signal(how)
    assert caller.wait(60) == (143 if how is signal.SIGTERM else -how)
    wait_until(lambda: not any(map(is_running, processes)))
    assert client.job(job).status == "RUNNING"


def test_a_command_ends_with_its_job(start, board, job):
    caller = start("jobs", "exec", job.id, "--", *LEAVES_A_DAEMON)
    processes = processes_of(caller)
    board.open("job")
    assert (caller.wait(60), f"Job {job.id} has ended" in caller.stderr.read().decode()) == (1, True)
    wait_until(lambda: not any(map(is_running, processes)))


def test_a_replica_can_be_entered_while_its_setup_hangs(start, client, board):
    client.apply_service("web", {"service": {}, "resources": {"ports": 8080}, "setup": board.hold("setup"), "run": ":"})
    board.wait_for("setup")
    assert (
        start("serve", "exec", "web", 1, "--", "printenv", "WARMFLEET_REPLICA_ID").communicate(timeout=60)[0] == b"1\n"
    )
    errors = io.BytesIO()
    assert client.replica_session("web", 1, ["no-such-program"]).run(io.BytesIO(), errors) == 127
    assert b"no-such-program" in errors.getvalue()
    with pytest.raises(WarmfleetError, match="has no replica 9"):
        client.replica_session("web", 9)
