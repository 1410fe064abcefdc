"""Restart the controller when it crashes. It is fit to be PID 1: it passes on a stop and reaps orphans.

Usage: python -m warmfleet.controller.supervisor [--detach LOCK_FILE] [the controller's arguments]

With `--detach` it leaves its caller's process tree, is the only one to hold LOCK_FILE, and keeps the controller's log
in the state folder, bounded. As it ends, it writes its exit status and the end of that log to standard output.
"""

import contextlib
import fcntl
import json
import os
import select
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from warmfleet.backoff import Backoff
from warmfleet.home import Home

EXIT_DONE, EXIT_BAD_SETTINGS, EXIT_LOCKED = 0, 2, 3
MAX_LOG_BYTES = 16 * 1024**2

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_STOP_GRACE_SECONDS = 30
_LOG_CHECK_SECONDS = 5
_RESTART_BACKOFF = Backoff(first=0.05, longest=10)
_STEADY_SECONDS = 30
_MOST_FAILED_STARTS = 3
_LAST_OUTPUT_BYTES = 4000


class BoundedLog:
    """A log file of limited size. The controller writes to it directly, so that it can outlive its supervisor."""

    def __init__(self, path: Path, max_bytes: int = MAX_LOG_BYTES) -> None:
        self.descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        self._earlier = path.with_name(f"{path.name}.1")
        self._max_bytes = max_bytes
        self._mark = 0

    def trim(self) -> None:
        """If the file is too long, move its end to `NAME.1` and empty it."""
        size = os.fstat(self.descriptor).st_size
        if size > self._max_bytes:
            # On a full disk the copy fails, and emptying it matters all the more.
            with contextlib.suppress(OSError):
                self._earlier.touch(0o600)
                self._earlier.write_bytes(os.pread(self.descriptor, 2 * self._max_bytes, size - self._max_bytes))
            os.ftruncate(self.descriptor, 0)
            self._mark = 0

    def mark(self) -> None:
        self._mark = os.fstat(self.descriptor).st_size

    def since_mark(self) -> bytes:
        start = max(self._mark, os.fstat(self.descriptor).st_size - _LAST_OUTPUT_BYTES)
        return os.pread(self.descriptor, _LAST_OUTPUT_BYTES, start)


class Supervisor:
    def __init__(self, command: Sequence[str], home: Home, log: BoundedLog | None = None) -> None:
        self._command = list(command)
        self._home = home
        self._log = log
        self._stopping = False
        self._wakeups, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in _STOP_SIGNALS:
            # `nohup` must still work.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._stop)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def run(self) -> int:
        """Return once the controller has ended on purpose, was told to, or cannot start at all."""
        crashes, failed_starts, ever_listened = 1, 0, False
        while not self._stopping:
            if self._log:
                self._log.mark()
            started = time.monotonic()
            pid = os.posix_spawn(self._command[0], self._command, os.environ)
            status = self._wait(pid)
            if self._stopping:
                break
            listened = self._has_listened(pid)
            ever_listened |= listened
            failed_starts += status > 0 and not ever_listened
            # Once it has served, giving up over an edited setting would end the replicas in its container too.
            hopeless = status == EXIT_BAD_SETTINGS and not ever_listened
            if status in (EXIT_DONE, EXIT_LOCKED) or hopeless or failed_starts == _MOST_FAILED_STARTS:
                return status
            was_sound = listened and (status < 0 or time.monotonic() - started > _STEADY_SECONDS)
            crashes = 1 if was_sound else crashes + 1
            pause = _RESTART_BACKOFF.pause(crashes)
            how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
            _write(2, f"{time.strftime('%F %T')} The controller {how}. It starts again in {pause:g} s.\n".encode())
            resume = time.monotonic() + pause
            while not self._stopping and time.monotonic() < resume:
                self._sleep(resume - time.monotonic())
        return EXIT_DONE

    def _stop(self, *_: object) -> None:
        self._stopping = True

    def _wait(self, controller: int) -> int:
        kill_at = None
        while True:
            # Any child, for as PID 1 this is the parent of every orphan.
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == controller:
                return os.waitstatus_to_exitcode(status)
            if pid:
                continue
            if self._stopping and kill_at is None:
                os.kill(controller, signal.SIGTERM)
                kill_at = time.monotonic() + _STOP_GRACE_SECONDS
            elif kill_at and time.monotonic() > kill_at:
                os.kill(controller, signal.SIGKILL)
            self._sleep(_LOG_CHECK_SECONDS)

    def _sleep(self, seconds: float) -> None:
        """Sleep for this long, or until any signal arrives."""
        if self._log:
            self._log.trim()
        if select.select([self._wakeups], [], [], max(0, seconds))[0]:
            os.read(self._wakeups, 4096)

    def _has_listened(self, pid: int) -> bool:
        try:
            return bool(json.loads(self._home.address.read_bytes())["pid"] == pid)
        except (OSError, ValueError, LookupError, TypeError):
            return False


def run_detached(command: Sequence[str], home: Home, lock_file: str) -> int:
    # Airflow ends a task's descendants, whatever their session; an orphan is not among them.
    if os.fork():
        os._exit(EXIT_DONE)
    os.setsid()
    lock = os.open(lock_file, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        _write(1, b"%d\n" % EXIT_LOCKED)
        return EXIT_LOCKED
    os.ftruncate(lock, 0)
    _write(lock, b"%d\n" % os.getpid())
    log, caller = BoundedLog(home.controller_log), os.dup(1)
    for descriptor in (1, 2):
        os.dup2(log.descriptor, descriptor)
    status = Supervisor(command, home, log).run()
    _write(caller, b"%d\n%s" % (status, log.since_mark()))
    return status


def _write(descriptor: int, text: bytes) -> None:
    """Write if possible: the reader may be long gone, or the disk full."""
    with contextlib.suppress(OSError):
        os.write(descriptor, text)


def main(arguments: Sequence[str]) -> int:
    controller = [sys.executable, "-m", "warmfleet.controller"]
    if len(arguments) > 1 and arguments[0] == "--detach":
        return run_detached([*controller, *arguments[2:]], Home.locate(), arguments[1])
    return Supervisor([*controller, *arguments], Home.locate()).run()
