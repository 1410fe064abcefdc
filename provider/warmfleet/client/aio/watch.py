"""The watch: one long poll on the change feed, which wakes the waiters on one controller in one event loop."""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Iterator
from typing import Literal

from warmfleet.client.deadline import POLL_SECONDS
from warmfleet.client.http import calls
from warmfleet.client.http.async_transport import AsyncTransport
from warmfleet.client.http.retries import (
    BACKOFF,
    DEFAULT_REQUEST_TIMEOUT,
    TryFailedError,
)
from warmfleet.client.http.target import Locator
from warmfleet.model.errors import UnavailableError, WarmfleetError
from warmfleet.model.limits import MAX_JOBS_PER_REQUEST
from warmfleet.model.views import Changes

Topic = tuple[Literal["fleet"], str] | tuple[Literal["job", "log"], int] | tuple[Literal["any fleet"], None]

# Changes gather for this long between polls, so that a busy controller is not asked once for each change.
_GATHER_SECONDS = 0.05
_KEEPALIVE_GATHER_SECONDS = 1.0


def topics_of(
    fleets: Iterable[str], jobs: Iterable[int], logs: Iterable[int] = (), any_fleet: bool = False
) -> list[Topic]:
    """Return the topics for the fleets, the jobs and the jobs' logs with these ids."""
    topics: list[Topic] = [("fleet", fleet) for fleet in fleets]
    topics += [("job", job) for job in jobs]
    topics += [("log", job) for job in logs]
    if any_fleet:
        topics.append(("any fleet", None))
    return topics


class Subscription:
    """One waiter's interest in some topics of the change feed.

    Subscribe, read, `wait`, and read again: then no change is missed. `wait` may also return when nothing has changed.
    """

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
        """End the current or the next `wait`, which raises `outage` if that is given."""
        self._outage = outage
        self._woken.set()

    async def wait(self, timeout: float | None = None) -> bool:
        """Sleep until a topic changes, and return False if the time passed first.

        It raises `UnavailableError` once an outage has outlasted `retry_seconds`.
        """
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
    """Polls the change feed and sends keepalives for all subscriptions, but only while there is a subscription."""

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
            self._polling = self._track(asyncio.create_task(self._poll(), name="warmfleet watch"))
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

    def _track(self, task: "asyncio.Task[None]") -> "asyncio.Task[None]":
        """Keep a reference to a background task until it is done, so that `_stop` can cancel it."""
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _poll(self) -> None:
        """Follow the change feed until cancelled. After any failure, start again from a fresh revision."""
        revision: int | None = None
        failing_since: float | None = None
        failures = 0
        while True:
            try:
                call = calls.changes(revision, POLL_SECONDS)
                changes = await self._transport.try_once(call, self._locator, None, DEFAULT_REQUEST_TIMEOUT)
            except Exception as failure:
                # The controller that answers next may have restarted, or be another one.
                revision = None
                failing_since = failing_since or time.monotonic()
                self._wake_failed(failure, time.monotonic() - failing_since)
                failures += 1
                await asyncio.sleep(BACKOFF.jittered(failures))
                continue
            self._wake_changed(changes, resync=changes.resync or revision is None)
            # Only a real long poll ends the back-off. Else a proxy that drops just those would cause a busy loop.
            if revision is not None:
                failures = 0
            revision, failing_since = changes.revision, None
            await asyncio.sleep(_GATHER_SECONDS)

    def _wake_changed(self, changes: Changes, resync: bool) -> None:
        """Wake the subscriptions whose topics have changed, or all of them if changes may have been missed."""
        topics = topics_of(changes.fleets, changes.jobs, changes.job_logs, any_fleet=bool(changes.fleets))
        changed = (subscription for topic in topics for subscription in self._by_topic.get(topic, ()))
        for subscription in self._subscriptions if resync else changed:
            subscription.wake()

    def _wake_failed(self, failure: Exception, seconds: float) -> None:
        """Wake the subscriptions that must hear of a poll that has been failing for `seconds`.

        The rest sleep through an outage, so that there is one retry loop and not a thousand.
        """
        for subscription in self._subscriptions:
            if not (isinstance(failure, TryFailedError) and isinstance(failure.error, UnavailableError)):
                subscription.wake()  # its own read will meet the error, and word it for its own connection
            elif seconds >= subscription.retry_seconds and not failure.stale:
                subscription.wake(failure.error)

    def _keep_alive_within(self, seconds: float) -> None:
        """Bring the next keepalive forward, unless it is already due within `seconds`."""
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
            self._track(asyncio.create_task(self._send_keepalive(topics)))
            self._keep_alive_within(min(intervals.values()))

    async def _send_keepalive(self, topics: list[Topic]) -> None:
        for start in range(0, len(topics), MAX_JOBS_PER_REQUEST):
            group = [subject for _, subject in topics[start : start + MAX_JOBS_PER_REQUEST]]
            fleet_ids = [each for each in group if isinstance(each, str)]
            call = calls.keepalive(fleet_ids, list({each for each in group if isinstance(each, int)}))
            # The next round makes up for a lost keepalive, and the poll reports an outage.
            with contextlib.suppress(TryFailedError, WarmfleetError):
                await self._transport.try_once(call, self._locator, None, DEFAULT_REQUEST_TIMEOUT)
