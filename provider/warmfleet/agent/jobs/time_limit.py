"""A job's time limit, which stands still while the job's warm values load."""

from __future__ import annotations

import asyncio
from collections.abc import Callable


class TimeLimit:
    """Calls `on_passed` after `seconds` of the job's own time. None is no limit."""

    def __init__(self, seconds: float | None, on_passed: Callable[[], None]) -> None:
        self._left = seconds
        self._on_passed = on_passed
        self._timer: asyncio.TimerHandle | None = None
        self._loop = asyncio.get_running_loop()

    def run(self) -> None:
        """Start counting, or go on after a pause."""
        self._set_timer(self._left, self._on_passed)

    def pause(self, at_most: float | None, on_overrun: Callable[[], None]) -> None:
        """Stop counting until `run`. Call `on_overrun` if the pause lasts longer than `at_most` seconds."""
        if self._timer is not None:
            self._left = self._timer.when() - self._loop.time()
        self._set_timer(at_most, on_overrun)

    def cancel(self) -> None:
        self._left = None
        self.run()

    def _set_timer(self, seconds: float | None, callback: Callable[[], None]) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = None if seconds is None else self._loop.call_later(seconds, callback)
