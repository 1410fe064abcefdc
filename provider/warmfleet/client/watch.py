"""One long poll on the change feed, which wakes every waiter on one controller in one event loop."""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Iterator
from typing import Literal

from warmfleet.client import calls
from warmfleet.client.async_transport import AsyncTransport, Refused
from warmfleet.client.pacing import DEFAULT_REQUEST_TIMEOUT, POLL_SECONDS, Backoff
from warmfleet.client.target import Locator
from warmfleet.model.errors import UnavailableError, WarmfleetError
from warmfleet.model.limits import MAX_JOBS_PER_REQUEST
from warmfleet.model.views import Changes

Topic = tuple[Literal["fleet"], str] | tuple[Literal["job", "log"], int] | tuple[Literal["any fleet"], None]
ANY_FLEET: Topic = ("any fleet", None)

# Changes gather for this long between polls, so that a busy controller is not asked for each.
_GATHER_SECONDS = 0.05
_KEEPALIVE_GATHER_SECONDS = 1.0


class Subscription:
    """Subscribe, read, `wait`, read again: then no change is missed. It may also wake when nothing has changed."""

    def __init__(
        self, topics: Iterable[Topic], locator: Locator, retry_seconds: float, keepalive_seconds: float | None
    ) -> None:
        self.topics = frozenset(topics)
        self.locator = locator
        self.retry_seconds = retry_seconds
        self.keepalive_seconds = keepalive_seconds
        self._woken = asyncio.Event()
        self._outage: WarmfleetError | None = None

    def wake(self, outage: WarmfleetError | None = None) -> None:
        self._outage = outage
        self._woken.set()

    async def wait(self, timeout: float | None = None) -> bool:
        """False if the time passed first. Raises `UnavailableError` once an outage outlasts `retry_seconds`."""
        timed_out = False

        def expire() -> None:
            nonlocal timed_out
            timed_out = not self._woken.is_set()
            self._woken.set()

        # Not `asyncio.wait_for`, which before Python 3.12 can swallow a cancellation.
        timer = None if timeout is None else asyncio.get_running_loop().call_later(timeout, expire)
        try:
            await self._woken.wait()
        finally:
            if timer:
                timer.cancel()
        self._woken.clear()
        if outage := self._outage:
            self._outage = None
            raise self.locator.explain(outage)
        return not timed_out


class Watch:
    """It polls only while someone is subscribed."""

    def __init__(self, transport: AsyncTransport, locator: Locator) -> None:
        self._transport = transport
        self._locator = locator
        self._subscriptions: set[Subscription] = set()
        self._by_topic: dict[Topic, set[Subscription]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._polling: asyncio.Task[None] | None = None
        self._keepalive: asyncio.TimerHandle | None = None

    @contextlib.contextmanager
    def subscribed(self, subscription: Subscription) -> Iterator[Subscription]:
        self._subscriptions.add(subscription)
        for topic in subscription.topics:
            self._by_topic.setdefault(topic, set()).add(subscription)
        if self._polling is None:
            self._polling = self._own(asyncio.create_task(self._poll(), name="warmfleet watch"))
        if subscription.keepalive_seconds:
            self._keep_alive_within(min(subscription.keepalive_seconds, _KEEPALIVE_GATHER_SECONDS))
        try:
            yield subscription
        finally:
            self._subscriptions.remove(subscription)
            for topic in subscription.topics:
                self._by_topic[topic].remove(subscription)
                if not self._by_topic[topic]:
                    del self._by_topic[topic]
            if not self._subscriptions:
                self._stop()

    async def close(self) -> None:
        self._stop()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._keepalive:
            self._keepalive.cancel()
        self._polling = self._keepalive = None

    def _own(self, task: "asyncio.Task[None]") -> "asyncio.Task[None]":
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _poll(self) -> None:
        revision: int | None = None
        failing_since: float | None = None
        backoff = Backoff(None)
        while True:
            try:
                call = calls.changes(revision, POLL_SECONDS)
                changes = await self._transport.try_once(call, self._locator, None, DEFAULT_REQUEST_TIMEOUT)
            except Exception as failure:
                # The controller that answers next may have restarted, or be another one.
                revision = None
                failing_since = failing_since or time.monotonic()
                self._report(failure, time.monotonic() - failing_since)
                await asyncio.sleep(backoff.pause() or 0)
                continue
            self._announce(changes, resync=changes.resync or revision is None)
            if revision is not None:
                backoff = Backoff(None)
            revision, failing_since = changes.revision, None
            await asyncio.sleep(_GATHER_SECONDS)

    def _announce(self, changes: Changes, resync: bool) -> None:
        topics: list[Topic] = [("fleet", fleet) for fleet in changes.fleets]
        topics += [("job", job) for job in changes.jobs]
        topics += [("log", job) for job in changes.job_logs]
        topics += [ANY_FLEET] if changes.fleets else []
        changed = (subscription for topic in topics for subscription in self._by_topic.get(topic, ()))
        for subscription in self._subscriptions if resync else changed:
            subscription.wake()

    def _report(self, failure: Exception, seconds: float) -> None:
        """Waiters sleep through an outage, so that it is one retry loop and not a thousand."""
        for subscription in self._subscriptions:
            if not (isinstance(failure, Refused) and isinstance(failure.error, UnavailableError)):
                subscription.wake()  # its own read will meet the error, and word it for its own connection
            elif seconds >= subscription.retry_seconds and not failure.outdated:
                subscription.wake(failure.error)

    def _keep_alive_within(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        if self._keepalive and self._keepalive.when() <= loop.time() + seconds:
            return
        if self._keepalive:
            self._keepalive.cancel()
        self._keepalive = loop.call_later(seconds, self._keep_alive)

    def _keep_alive(self) -> None:
        self._keepalive = None
        intervals = {each: each.keepalive_seconds for each in self._subscriptions if each.keepalive_seconds}
        if intervals:
            topics = list({topic for subscription in intervals for topic in subscription.topics})
            self._own(asyncio.create_task(self._send_keepalive(topics)))
            self._keep_alive_within(min(intervals.values()))

    async def _send_keepalive(self, topics: list[Topic]) -> None:
        for start in range(0, len(topics), MAX_JOBS_PER_REQUEST):
            group = [subject for _, subject in topics[start : start + MAX_JOBS_PER_REQUEST]]
            fleet_ids = [each for each in group if isinstance(each, str)]
            call = calls.keepalive(fleet_ids, list({each for each in group if isinstance(each, int)}))
            # The next round makes up for a lost one, and the poll reports an outage.
            with contextlib.suppress(Refused, WarmfleetError):
                await self._transport.try_once(call, self._locator, None, DEFAULT_REQUEST_TIMEOUT)
