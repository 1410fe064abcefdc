"""No state of the agent keeps it alive once it has been told to stop."""

import os
import signal
import sys

import pytest

from tests.agent.conftest import oldest_python
from tests.support.processes import is_running
from tests.support.waiting import wait_until

GAVE_UP = "could not stop in order"


def after(preparation):
    """A wrapper that runs the agent in a Python process which has first run this code."""
    return (
        oldest_python(),
        "-IS",
        "-c",
        f"{preparation}\nimport runpy, sys\nrunpy.run_path(sys.argv[-1], {{}}, '__main__')",
    )


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_that_its_parent_ignored_and_blocked_still_reaches_the_agent_and_its_jobs(start_worker, number):
    deafen = f"import signal as s; s.signal({number:d}, s.SIG_IGN); s.pthread_sigmask(s.SIG_BLOCK, [{number:d}])"
    agent = start_worker(wrapper=after(deafen))
    assert agent.line.run(f"kill -{number:d} $$; sleep 60").signal == number.name
    agent.process.send_signal(number)
    assert agent.process.wait(60) == 0
    assert f"it was sent {number.name}" in agent.output


# Each attempt to connect fails in the very step of the event loop in which the agent cancels it.
REFUSED_AS_IT_STOPS = """
import asyncio, pathlib

class Refusal(asyncio.Future):
    def done(self):
        if not super().done() and "stopping" in (pathlib.Path.home() / "../output").read_text():
            self.set_exception(ConnectionRefusedError())
        return super().done()

    def cancel(self, *arguments, **options):
        return not self.done() and super().cancel(*arguments, **options)

def create_connection(*arguments, **options):
    (pathlib.Path.home() / "connecting").touch()
    return Refusal()

asyncio.BaseEventLoop.create_connection = create_connection
"""


def test_a_connection_that_is_refused_just_as_the_agent_stops_is_not_tried_for_ever(start_agent):
    agent = start_agent(wrapper=after(REFUSED_AS_IT_STOPS))
    wait_until((agent.home / "connecting").exists)
    agent.process.terminate()
    assert agent.process.wait(60) == 0


def test_a_name_lookup_that_hangs_does_not_hold_up_the_exit(start_agent):
    hang = "import socket, time; socket.getaddrinfo = lambda *_: (print('asking', flush=True), time.sleep(600))"
    agent = start_agent(wrapper=after(hang), env={"WARMFLEET_AGENT_URL": "http://localhost"})
    wait_until(lambda: "asking" in agent.output)
    agent.process.terminate()
    assert agent.process.wait(60) == 0


def test_it_obeys_a_signal_while_its_start_is_stuck(start_agent, tmp_path):
    os.mkfifo(tmp_path / "token")
    agent = start_agent(env={"WARMFLEET_AGENT_TOKEN": "", "WARMFLEET_AGENT_TOKEN_FILE": str(tmp_path / "token")})
    with (tmp_path / "token").open("w"):
        agent.process.terminate()
        assert agent.process.wait(60) == 0


def test_it_exits_although_its_event_loop_is_stuck_in_a_call(start_worker):
    agent = start_worker(stop_grace_seconds=0.05)
    # The agent writes a function's host to this path, and blocks as on a dead mount while the pipe has no reader.
    (agent.folder / "jobs/warmfleet_runtime").mkdir()
    os.mkfifo(agent.folder / "jobs/warmfleet_runtime/host.py")
    agent.line.start(function={"function": {"name": "work", "source": "def work(): pass"}})
    wait_until(lambda: list((agent.folder / "jobs").glob("*.outputs")))
    agent.process.terminate()
    assert agent.process.wait(60) == 1
    assert GAVE_UP in agent.output


def test_it_exits_although_nothing_reads_its_output(start_worker):
    fill = """
import os
reader, writer = os.pipe()
os.set_blocking(writer, False)
os.write(writer, bytes(1 << 24))
os.set_blocking(writer, True)
os.dup2(writer, 2)
"""
    agent = start_worker(wrapper=after(fill), stop_grace_seconds=0.05)
    agent.process.terminate()
    assert agent.process.wait(60) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_it_exits_at_the_end_of_its_lifetime_although_a_process_outlives_sigkill(start_worker):
    # As for a process that waits for a dead disk, signals are accepted and have no effect.
    immune = "import os; kill = os.kill; os.kill = lambda pid, number: kill(pid, number * (pid == os.getpid()))"
    agent = start_worker(wrapper=after(immune), setup="sleep 600 & echo $! > ~/pid", stop_grace_seconds=0.05)
    survivor = agent.pid_in("pid")
    try:
        agent.line.lifetime = 0
        agent.line.start("true")
        assert agent.process.wait(60) == 1
        assert GAVE_UP in agent.output
    finally:
        survivor.kill()
        wait_until(lambda: not is_running(survivor.pid))


def test_a_job_gets_all_of_a_grace_that_is_longer_than_the_watchdog_s_margin(start_worker):
    agent = start_worker(stop_grace_seconds=60)
    key = agent.line.start("trap 'sleep 6; echo saved; exit' TERM; echo up; while :; do sleep 1; done")
    agent.line.printed("up", key)
    agent.process.terminate()
    assert agent.process.wait(60) == 0
    assert agent.line.log(key).endswith("saved\n")
