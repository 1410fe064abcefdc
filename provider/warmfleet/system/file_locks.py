"""Locks that processes share through a file. The kernel releases a lock when its holder dies."""

from __future__ import annotations

import fcntl
import os


class FileLock:
    """A lock that is held. Use `try_lock` to get one."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor: int | None = descriptor

    def touch(self) -> None:
        """Set the file's time of modification to now."""
        if self._descriptor is not None:
            os.utime(self._descriptor)

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    __del__ = release  # as when the task that a thread took it for has been cancelled

    def __enter__(self) -> FileLock:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def try_lock(path: str, *, shared: bool = False) -> FileLock | None:
    """Lock the file, and create it if needed. Return None if it is locked, or if its folder has been moved away."""
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except FileNotFoundError:
        return None
    lock = FileLock(descriptor)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        # The last holder may have moved the file away between our opening and our locking it.
        if os.path.samestat(os.fstat(descriptor), os.stat(path)):
            return lock
    except (BlockingIOError, FileNotFoundError):
        pass
    except OSError:
        lock.release()
        raise
    lock.release()
    return None
