"""The event loop of `async def` functions. All calls share it, since a client that a loader made is bound to its loop.

This module is imported only when the first coroutine needs it, as asyncio is slow to import.
"""

from __future__ import annotations

import asyncio
import weakref
from typing import Any

from .ownership import SpoiledError, in_call

_CANCEL_SECONDS = 1


class SharedLoop(asyncio.SelectorEventLoop):
    """Records the tasks and timers of the running call, in order to cancel them when it ends, as `asyncio.run` does."""

    def __init__(self) -> None:
        super().__init__()
        self._call_tasks: weakref.WeakSet[asyncio.Task[Any]] = weakref.WeakSet()
        self._call_timers: weakref.WeakValueDictionary[int, asyncio.Handle] = weakref.WeakValueDictionary()

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any] = super().create_task(coro, **options)
        if in_call.get(False):
            self._call_tasks.add(task)
        return task

    def call_at(self, when: float, callback: Any, *args: Any, **options: Any) -> asyncio.TimerHandle:  # type: ignore[override]
        timer = super().call_at(when, callback, *args, **options)
        # A library's timer, such as the one that closes a warm session's idle connections, is part of its state.
        if in_call.get(False) and not _is_installed(callback):
            self._call_timers[id(timer)] = timer
        return timer

    def end_call(self, has_warm_values: bool) -> None:
        """Cancel what the call has left on the loop, or raise `SpoiledError`."""
        left = self._unfinished()
        # A warm client may have started this task on first use, and would wait for it in vain from now on.
        needed = [task for task in left if has_warm_values and _is_installed(task.get_coro())]
        if left:
            for task in left:
                task.cancel()
            self.run_until_complete(asyncio.wait(left, timeout=_CANCEL_SECONDS))
        for timer in list(self._call_timers.values()):
            timer.cancel()
        if stuck := needed or self._unfinished():
            raise SpoiledError(f"left the asyncio task {getattr(stuck[0].get_coro(), '__qualname__', '')!r} running")

    def _unfinished(self) -> list[asyncio.Task[Any]]:
        return [task for task in self._call_tasks if not task.done()]


def _is_installed(function_or_coroutine: Any) -> bool:
    """Return whether the code belongs to an installed package, and so neither to the user nor to Python itself."""
    code = getattr(function_or_coroutine, "cr_code", None) or getattr(function_or_coroutine, "__code__", None)
    return code is not None and ("/site-packages/" in code.co_filename or "/dist-packages/" in code.co_filename)
