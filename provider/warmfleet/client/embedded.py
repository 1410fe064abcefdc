"""Find, start and stop the controller of this machine's state folder."""

import contextlib
import fcntl
import json
import os
import select
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from warmfleet.client.environment import controller_environment
from warmfleet.client.pacing import Deadline
from warmfleet.home import Home
from warmfleet.model.errors import InvalidInputError, UnavailableError
from warmfleet.settings import Settings

START_SECONDS = 120
STOP_SECONDS = 60

_CHECK_SECONDS = 0.02
_RELAUNCH_SECONDS = 1
_EXIT_DONE, _EXIT_BAD_SETTINGS, _EXIT_LOCKED = 0, 2, 3


@dataclass(frozen=True)
class Address:
    id: str
    url: str
    pid: int


def last_address(home: Home) -> Address | None:
    try:
        written = json.loads(home.address.read_bytes())
        return Address(str(written["id"]), str(written["url"]), int(written["pid"]))
    except (OSError, ValueError, LookupError, TypeError):
        return None


def running(home: Home) -> Address | None:
    """The lock shows that a controller lives, and the pid that the address is not that of an earlier one."""
    address = last_address(home)
    return address if address and _exists(address.pid) and _is_locked(home.controller_lock) else None


def ensure_running(home: Home) -> Address:
    if address := running(home):
        return address
    deadline = Deadline(START_SECONDS)
    try:
        home.create()
        with _turn_to_start(home, deadline):
            while not (address := running(home)):
                _launch(home, deadline)
            return address
    except OSError as error:
        raise InvalidInputError(
            f"Cannot start the embedded controller in {home.path}: {error.strerror or error}. "
            "Set WARMFLEET_HOME to a folder that this user can write."
        ) from None


def stop(home: Home) -> bool:
    """Stop the controller and its supervisor, and say whether there was one. Replicas run on."""
    import psutil

    address = running(home)
    pids = {address.pid} if address else set()
    if _is_locked(_supervisor_lock(home)):
        pids |= {int(word) for word in _supervisor_lock(home).read_text().split()}
    stopping = []
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            if any(word.startswith("warmfleet.controller") for word in process.cmdline()):
                process.terminate()
                stopping.append(process)

    def lives(process: psutil.Process) -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    deadline = Deadline(STOP_SECONDS)
    while alive := [process.pid for process in stopping if lives(process)]:
        if deadline.passed:
            raise UnavailableError(f"The controller did not stop in {STOP_SECONDS} s. Run `kill -9 {alive[0]}`.")
        time.sleep(_CHECK_SECONDS)
    return bool(stopping)


def token(home: Home) -> str:
    with contextlib.suppress(OSError, ValueError, IndexError):
        return home.token.read_text().split()[0]
    return Settings.load(home).token or ""


def ca_file(home: Home) -> str | None:
    return Settings.load(home).ca_file


def stored_fleets(home: Home) -> int:
    """For a hint only, so state that cannot be read counts as none."""
    if not os.path.exists(home.database):
        return 0
    import sqlite3

    try:
        with contextlib.closing(sqlite3.connect(f"{home.database.as_uri()}?mode=ro", uri=True, timeout=1)) as database:
            return int(database.execute("SELECT count(*) FROM warmfleet_fleets").fetchone()[0])
    except sqlite3.Error:
        return 0


def _launch(home: Home, deadline: Deadline) -> None:
    """Return once a controller listens, or when it is time to launch again."""
    command = [sys.executable, "-m", "warmfleet.controller.supervisor", "--detach", str(_supervisor_lock(home))]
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
        ending = select.poll()
        ending.register(launcher.stdout, select.POLLIN)
        while not ending.poll(_CHECK_SECONDS * 1000):
            if running(home):
                return
            _check(home, deadline)
        report = launcher.stdout.read().decode(errors="replace")
    status, _, log_tail = report.partition("\n")
    if status == str(_EXIT_BAD_SETTINGS):
        raise InvalidInputError(f"The embedded controller in {home.path} refuses to start:\n{log_tail.strip()}")
    if status not in (str(_EXIT_DONE), str(_EXIT_LOCKED)):
        cause = log_tail if status.lstrip("-").isdecimal() else report
        raise UnavailableError(f"The embedded controller did not start. See {home.controller_log}.\n{cause.strip()}")
    # Another one holds the lock: it is starting, or on its way out.
    pause = Deadline(_RELAUNCH_SECONDS)
    while not (running(home) or pause.passed):
        _check(home, deadline)
        time.sleep(_CHECK_SECONDS)


@contextlib.contextmanager
def _turn_to_start(home: Home, deadline: Deadline) -> Iterator[None]:
    """Held by one caller at a time, until a controller runs."""
    descriptor = os.open(home.path / "start.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        while not (_try_lock(descriptor, fcntl.LOCK_EX) or running(home)):
            _check(home, deadline)
            time.sleep(_CHECK_SECONDS * 2)
        yield
    finally:
        _release(descriptor)


def _check(home: Home, deadline: Deadline) -> None:
    if deadline.passed:
        raise UnavailableError(
            f"The embedded controller did not start in {START_SECONDS} s. See {home.controller_log}."
        )


def _supervisor_lock(home: Home) -> Path:
    return home.path / "supervisor.lock"


def _is_locked(path: Path) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return False
    try:
        return not _try_lock(descriptor, fcntl.LOCK_SH)
    finally:
        _release(descriptor)


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _release(descriptor: int) -> None:
    # Closing alone would leave the lock with a child that another thread has forked meanwhile.
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True
