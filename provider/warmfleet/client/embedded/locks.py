"""File locks, which show that a process lives because the kernel releases them when it dies."""

import fcntl
import os
from pathlib import Path

from warmfleet.home import Home


def supervisor_lock(home: Home) -> Path:
    """Return the file that the supervisor keeps locked, and in which it writes its pid."""
    return home.path / "supervisor.lock"


def is_locked(path: Path) -> bool:
    """Return whether some process holds an exclusive lock on a file."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return False
    try:
        return not try_lock(descriptor, fcntl.LOCK_SH)
    finally:
        release(descriptor)


def try_lock(descriptor: int, mode: int) -> bool:
    """Take a lock without waiting for it, and return whether that worked."""
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def release(descriptor: int) -> None:
    """Unlock a file and close it."""
    # Closing alone would leave the lock with a child that another thread has forked meanwhile.
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)
