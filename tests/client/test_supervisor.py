"""The supervisor, over a child that does what each test scripts. `test_embedded` has it over the real controller."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.waiting import wait_until
from warmfleet.controller.process.supervisor import BoundedLog
from warmfleet.home import Home

SUPERVISE = """
import sys
from warmfleet.controller.process.supervisor import Home, Supervisor
sys.exit(Supervisor(["/bin/sh", "-c", sys.argv[1]], Home.locate()).run())
"""
LISTEN = """echo "{\\"pid\\": $$}" > controller.json"""


@pytest.fixture
def supervise():
    home, started = Home.locate(), []
    home.create()

    def start(script, *prefix):
        command = [*prefix, sys.executable, "-c", SUPERVISE, f"echo $$ >> starts; {script}"]
        started.append(subprocess.Popen(command, cwd=home.path, start_new_session=True))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def starts():
    path = Home.locate().path / "starts"
    return [int(pid) for pid in path.read_text().split()] if path.exists() else []


@pytest.mark.parametrize(("status", "tries"), [(0, 1), (2, 1), (3, 1), (1, 3)])
def test_it_ends_with_a_controller_that_ends_on_purpose_or_can_never_start(supervise, status, tries):
    assert supervise(f"exit {status}").wait(60) == status
    assert len(starts()) == tries


@pytest.mark.parametrize(
    "crash", [f"{LISTEN}; exit 1", "kill -9 $$", f"[ -e controller.json ] && exit 2; {LISTEN}; exit 1"]
)
def test_it_goes_on_restarting_one_that_has_listened_or_was_killed(supervise, crash):
    supervisor = supervise(crash)
    wait_until(lambda: len(starts()) > 3)
    supervisor.terminate()
    assert supervisor.wait(60) == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_is_passed_on_and_waited_for(supervise, number):
    home = Home.locate().path
    supervisor = supervise("trap 'touch stopped; exit 0' TERM; touch ready; while :; do sleep 0.05; done")
    wait_until((home / "ready").exists)
    supervisor.send_signal(number)
    assert supervisor.wait(60) == 0
    assert (home / "stopped").exists()
    assert len(starts()) == 1


def test_as_pid_1_it_reaps_orphans_and_stops_on_sigterm(supervise):
    namespace = ["unshare", "--user", "--pid", "--fork"]
    if not shutil.which("unshare") or subprocess.run([*namespace, "true"], capture_output=True).returncode:
        pytest.skip("needs a PID namespace")
    home = Home.locate().path
    outer = supervise("(sh -c 'until [ -e go ]; do sleep 0.05; done' &); touch ready; exec sleep 600", *namespace)
    wait_until((home / "ready").exists)
    (init,) = psutil.Process(outer.pid).children()
    assert len(init.children()) == 2
    (home / "go").touch()
    wait_until(lambda: len(init.children()) == 1, what="the orphan to be reaped")
    init.terminate()
    assert outer.wait(60) == 0


def test_the_log_is_bounded_and_keeps_its_end(tmp_path):
    log = BoundedLog(tmp_path / "controller.log", max_bytes=100)
    for number in range(1000):
        os.write(log.descriptor, b"line %d\n" % number)
        log.trim()
    os.close(log.descriptor)
    kept = (tmp_path / "controller.log.1").read_text() + (tmp_path / "controller.log").read_text()
    assert 100 <= len(kept) <= 200
    assert kept.endswith("".join(f"line {number}\n" for number in range(990, 1000)))
