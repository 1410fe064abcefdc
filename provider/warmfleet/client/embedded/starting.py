"""Start the embedded controller once, however many processes race to do so."""

import contextlib
import fcntl
import os
import select
import subprocess
import sys
import time
from collections.abc import Iterator

from warmfleet.client.deadline import Deadline
from warmfleet.client.embedded.discovery import Address, running
from warmfleet.client.embedded.environment import controller_environment
from warmfleet.client.embedded.locks import release, supervisor_lock, try_lock
from warmfleet.home import Home
from warmfleet.model.errors import InvalidInputError, UnavailableError

START_SECONDS = 120

_CHECK_SECONDS = 0.02
_RELAUNCH_SECONDS = 1
_EXIT_DONE, _EXIT_BAD_SETTINGS, _EXIT_LOCKED = 0, 2, 3


def ensure_running(home: Home) -> Address:
    """Return the address of the folder's controller, after starting it if it was not running."""
    if address := running(home):
        return address
    deadline = Deadline(START_SECONDS)
    try:
        home.create()
        with _start_lock(home, deadline):
            while not (address := running(home)):
                _launch(home, deadline)
            return address
    except OSError as error:
        raise InvalidInputError(
            f"Cannot start the embedded controller in {home.path}: {error.strerror or error}. "
            "Set WARMFLEET_HOME to a folder that this user can write."
        ) from None


def _launch(home: Home, deadline: Deadline) -> None:
    """Start a detached supervisor. Return once a controller listens, or when it is time to launch again."""
    command = [sys.executable, "-m", "warmfleet.controller.supervisor", "--detach", str(supervisor_lock(home))]
    with subprocess.Popen(
        [*command, "--embedded"],
        cwd=home.path,
        env=controller_environment(home, os.environ),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as launcher:
        assert launcher.stdout is not None
        # The supervisor writes to this pipe only as it ends. `select` itself fails on a high descriptor.
        report_pipe = select.poll()
        report_pipe.register(launcher.stdout, select.POLLIN)
        while not report_pipe.poll(_CHECK_SECONDS * 1000):
            if running(home):
                return
            _require_time_left(home, deadline)
        report = launcher.stdout.read().decode(errors="replace")
    status, _, log_tail = report.partition("\n")
    if status == str(_EXIT_BAD_SETTINGS):
        raise InvalidInputError(f"The embedded controller in {home.path} refuses to start:\n{log_tail.strip()}")
    if status not in (str(_EXIT_DONE), str(_EXIT_LOCKED)):
        cause = log_tail if status.lstrip("-").isdecimal() else report
        raise UnavailableError(f"The embedded controller did not start. See {home.controller_log}.\n{cause.strip()}")
    # Another controller holds the lock. It is either starting, or on its way out.
    pause = Deadline(_RELAUNCH_SECONDS)
    while not (running(home) or pause.passed):
        _require_time_left(home, deadline)
        time.sleep(_CHECK_SECONDS)


@contextlib.contextmanager
def _start_lock(home: Home, deadline: Deadline) -> Iterator[None]:
    """Hold the lock that lets one caller at a time launch. Stop waiting for it once a controller runs."""
    descriptor = os.open(home.path / "start.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        while not (try_lock(descriptor, fcntl.LOCK_EX) or running(home)):
            _require_time_left(home, deadline)
            time.sleep(_CHECK_SECONDS * 2)
        yield
    finally:
        release(descriptor)


def _require_time_left(home: Home, deadline: Deadline) -> None:
    if deadline.passed:
        raise UnavailableError(
            f"The embedded controller did not start in {START_SECONDS} s. See {home.controller_log}."
        )
