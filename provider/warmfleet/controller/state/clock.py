"""The controller's time."""

import asyncio
import time
from collections.abc import Callable
from typing import Any


class Clock:
    """Seconds since the epoch, read once and then advanced steadily, so setting the machine's clock expires nothing."""

    def __init__(self, steady: Callable[[], float] = time.monotonic, wall: Callable[[], float] = time.time) -> None:
        self._steady = steady
        self._offset = wall() - steady()
        self._loop = asyncio.get_running_loop()
        self.started_at = self.now()

    def now(self) -> float:
        return self._steady() + self._offset

    def call_at(self, when: float, callback: Callable[..., object], *arguments: Any) -> asyncio.Handle:
        delay = when - self.now()
        if delay <= 0:
            return self._loop.call_soon(callback, *arguments)
        # The loop counts whole milliseconds, and must not call early.
        return self._loop.call_later(delay + 0.002, callback, *arguments)
