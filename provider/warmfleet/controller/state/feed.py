"""The change feed: a rising revision for every change, and a way to wait for the next."""

import asyncio
from collections import deque
from collections.abc import Hashable
from typing import Literal

from warmfleet.model.views import Changes

Topic = Literal["fleet", "job", "job_log"]

ANYTHING = "anything"
_REVISIONS_PER_BOOT = 10**10
_REMEMBERED = 20_000


class Feed:
    def __init__(self, boot: int) -> None:
        # Revisions rise across restarts without being stored.
        self.first = self.revision = self._complete_after = boot * _REVISIONS_PER_BOOT
        self._recent: deque[tuple[int, Topic, str | int]] = deque()
        self._waiters: dict[Hashable, dict[asyncio.Future[None], None]] = {}
        self._loop = asyncio.get_running_loop()

    def publish(self, topic: Topic, subject: str | int, *, listed: bool = True) -> int:
        """Record a change and return its revision. Unless `listed`, it wakes only the waiters on this very subject."""
        self.revision += 1
        self.notify((topic, subject))
        if listed:
            self._recent.append((self.revision, topic, subject))
            if len(self._recent) > _REMEMBERED:
                self._complete_after = self._recent.popleft()[0]
            self.notify(ANYTHING)
        return self.revision

    def since(self, after: int | None) -> Changes:
        """Return what has changed after a revision. A caller that is too far behind is told to read afresh."""
        if after is None or not self._complete_after <= after <= self.revision:
            return Changes(revision=self.revision, resync=True)
        subjects: dict[Topic, dict[str | int, None]] = {"fleet": {}, "job": {}, "job_log": {}}
        for revision, topic, subject in reversed(self._recent):
            if revision <= after:
                break
            subjects[topic][subject] = None
        return Changes(
            revision=self.revision,
            fleets=tuple(map(str, subjects["fleet"])),
            jobs=tuple(map(int, subjects["job"])),
            job_logs=tuple(map(int, subjects["job_log"])),
        )

    def notify(self, key: Hashable) -> None:
        """Wake everyone who waits on `key`."""
        for future in self._waiters.pop(key, ()):
            _resolve(future)

    async def wait(self, key: Hashable, seconds: float) -> None:
        """Return at the next change of `key`, or after `seconds`."""
        future = self._loop.create_future()
        waiters = self._waiters.setdefault(key, {})
        waiters[future] = None
        timer = self._loop.call_later(seconds + 0.002, _resolve, future)
        try:
            await future
        finally:
            timer.cancel()
            del waiters[future]
            if not waiters and self._waiters.get(key) is waiters:
                del self._waiters[key]


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
