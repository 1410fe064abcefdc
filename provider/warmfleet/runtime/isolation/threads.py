"""Finds the threads that a call has left running. Python cannot end a thread, so one that stays spoils the process."""

from __future__ import annotations

import functools
import gc
import sys
import threading
import time
import weakref

from .ownership import SpoiledError, in_call

# A pool that has just been dropped or closed needs a moment to end its threads.
_PATIENCE_SECONDS = 0.5
_POLL_SECONDS = 0.002
# Libraries start these on first use rather than on import. They serve later calls too, and run none of the user's code.
_LIBRARY_THREADS = ("TMonitor", "tqdm_monitor", "fsspecIO", "pymongo_", "QueueFeederThread")


class CallThreads:
    """Records each thread that a call starts, itself or through another of its threads."""

    def __init__(self) -> None:
        self._started: weakref.WeakValueDictionary[int, threading.Thread] = weakref.WeakValueDictionary()
        start = threading.Thread.start

        @functools.wraps(start)
        def record(thread: threading.Thread) -> None:
            if in_call.get(id(threading.current_thread()) in self._started):
                self._started[id(thread)] = thread
            start(thread)

        threading.Thread.start = record  # type: ignore[method-assign,assignment]

    def busy(self) -> list[threading.Thread]:
        if not self._started:
            return []
        return [each for each in threading.enumerate() if id(each) in self._started and not _is_harmless(each)]

    def wait(self) -> None:
        """Return once the call's threads have ended, or raise `SpoiledError`."""
        began, collected = time.monotonic(), False
        while busy := self.busy():
            waited = time.monotonic() - began
            if waited > _PATIENCE_SECONDS:
                raise SpoiledError(f"left the thread {busy[0].name!r} running")
            if waited > _PATIENCE_SECONDS / 10 and not collected:
                gc.collect()  # a pool that is no longer referred to ends its threads when it is collected
                began, collected = time.monotonic(), True
            time.sleep(_POLL_SECONDS)


def _is_harmless(thread: threading.Thread) -> bool:
    if thread.name.startswith(_LIBRARY_THREADS) or type(thread).__name__ in _LIBRARY_THREADS:
        return True
    # A ThreadPoolExecutor, which may be a warm value, starts its threads on first use and then lets them wait for work.
    executors, frame = sys.modules.get("concurrent.futures.thread"), sys._current_frames().get(thread.ident or 0)
    if executors is None or frame is None or frame.f_code is not executors._worker.__code__:
        return False
    return bool(frame.f_locals["work_queue"].empty())
