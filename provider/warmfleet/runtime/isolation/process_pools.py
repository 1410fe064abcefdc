"""Ends the worker processes that joblib and multiprocessing keep for later, as they would when Python exits.

The agent ends whatever a call leaves, but a library whose workers are killed behind its back prints tracebacks and
leaves files in /dev/shm. Keeping the workers is no answer, as they have the variables of the call that started them.
"""

from __future__ import annotations

import os
import signal
import sys
from typing import Any

_LOKY_PACKAGES = ("joblib.externals.loky", "loky")
_TRACKER_MODULES = (
    "multiprocessing.resource_tracker",
    *(f"{each}.backend.resource_tracker" for each in _LOKY_PACKAGES),
)


def running() -> list[Any]:
    """Return loky's reusable executors and the pid of multiprocessing's fork server, as far as they exist."""
    if "multiprocessing" not in sys.modules:
        return []
    executors = [getattr(module, "_executor", None) for module in _executor_modules()]
    return [each for each in (*executors, getattr(_fork_server(), "_forkserver_pid", None)) if each is not None]


def stop(kept: list[Any]) -> None:
    """Stop what `running` returns, except for what is in `kept`."""
    for module in _executor_modules():
        if (executor := module._executor) is not None and executor not in kept:
            # joblib's subclass also deletes its folder of shared arrays. Dropping the executor frees its semaphores.
            getattr(executor, "terminate", executor.shutdown)(kill_workers=bool(executor._pending_work_items))
            module._executor = None
    server = _fork_server()
    if server is not None and server._forkserver_pid not in (None, *kept):
        os.kill(server._forkserver_pid, signal.SIGTERM)
        server._stop()


def resource_trackers() -> list[int]:
    """Return the pids of the processes that clean /dev/shm once this one has exited. They must outlive the call."""
    trackers = (getattr(sys.modules.get(name), "_resource_tracker", None) for name in _TRACKER_MODULES)
    return [tracker._pid for tracker in trackers if tracker is not None and tracker._pid]


def _executor_modules() -> list[Any]:
    return list(filter(None, (sys.modules.get(f"{package}.reusable_executor") for package in _LOKY_PACKAGES)))


def _fork_server() -> Any:
    return getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
