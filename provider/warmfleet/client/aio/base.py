"""The part of `AsyncClient` that shares connections and the watch between clients, retries calls and drives waits."""

import asyncio
import contextlib
import copy
import os
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tenacity import AsyncRetrying

from warmfleet.client.aio.watch import Subscription, Topic, Watch, topics_of
from warmfleet.client.deadline import Deadline
from warmfleet.client.handles import FleetHandle, JobRef, job_id
from warmfleet.client.http.async_transport import AsyncTransport
from warmfleet.client.http.retries import (
    DEFAULT_REQUEST_TIMEOUT,
    DEFAULT_RETRY_SECONDS,
    RetryPolicy,
    TryFailedError,
)
from warmfleet.client.http.target import Locator
from warmfleet.client.http.wire import Call, T
from warmfleet.client.waiting.waiters import (
    View,
    Waiter,
    WaitState,
)
from warmfleet.model.errors import NotFoundError, WaitTimeoutError, WarmfleetError

Self = TypeVar("Self", bound="AsyncBase")


class _SharedTransport:
    """The transport and the watch that the open clients of one controller in one event loop share."""

    def __init__(self, locator: Locator) -> None:
        self.transport = AsyncTransport()
        self.watch = Watch(self.transport, locator)
        self.users: set[Locator] = set()


_shared_transports: dict[tuple[asyncio.AbstractEventLoop, tuple[object, ...]], _SharedTransport] = {}


class AsyncBase:
    """The base of `AsyncClient`, which holds its settings and sends its calls."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        ca_file: str | os.PathLike[str] | None = None,
        retry_seconds: float = DEFAULT_RETRY_SECONDS,
        request_timeout: float = DEFAULT_REQUEST_TIMEOUT,
        allow_embedded: bool = True,
        start_embedded: bool = True,
        label: str | None = None,
        controller_id: str | None = None,
        use_proxy: bool = False,
    ) -> None:
        """Make a client without contacting anything. The arguments are those of `Client`."""
        self._locator = Locator(url, token, ca_file, allow_embedded, start_embedded, label, use_proxy)
        self._retry_seconds = retry_seconds
        self._request_timeout = request_timeout
        self._controller_id = controller_id

    async def __aenter__(self: Self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<AsyncClient of {self._locator.who}>"

    async def close(self) -> None:
        """Close this client, and the shared connections if it was their last user. A later call opens them again."""
        key = (asyncio.get_running_loop(), self._locator.key)
        if shared := _shared_transports.get(key):
            shared.users.discard(self._locator)
            if not shared.users:
                del _shared_transports[key]
                try:
                    await shared.watch.close()
                finally:
                    await shared.transport.close()

    def pinned(self: Self, controller_id: str | None) -> Self:
        """Return a copy that gets `WrongControllerError` from any other controller. Closing either closes both."""
        pinned = copy.copy(self)
        pinned._controller_id = controller_id
        return pinned

    @contextlib.contextmanager
    def subscribe(
        self,
        *,
        fleets: Iterable[FleetHandle] = (),
        jobs: Iterable[JobRef] = (),
        logs: Iterable[JobRef] = (),
        any_fleet: bool = False,
        keepalive_seconds: float | None = None,
    ) -> Iterator[Subscription]:
        """Subscribe for a wait of your own: in the block, read, `await subscription.wait()`, and read again."""
        topics = topics_of([fleet.id for fleet in fleets], map(job_id, jobs), map(job_id, logs), any_fleet)
        with self._subscribed(topics, keepalive_seconds) as subscription:
            yield subscription

    async def wait_for(
        self, waiter: Waiter[View], *, keepalive_seconds: float | None = None, retry_until: Deadline | None = None
    ) -> View | None:
        """Drive a waiter from the change feed, and return what reached its goal, or None for a fleet that is gone.

        :param keepalive_seconds: how often to push the default lifetime of the fleet or the job's pool back meanwhile.
        :param retry_until: when to stop retrying a failed read, if that comes before the end of `retry_seconds`.
        """
        with self._subscribed(topics_of(*waiter.topics), keepalive_seconds) as subscription:
            while True:
                try:
                    view = await self._send(waiter.read(), retry_until)
                except NotFoundError as error:
                    waiter.observe_missing(error)
                    return None
                match waiter.observe(view):
                    case WaitState.REACHED:
                        return view
                    case WaitState.OVERDUE:
                        raise await self._timeout_error(waiter, view)
                    case WaitState.WAITING:
                        await subscription.wait(waiter.feed_timeout(view))

    async def _reach(
        self, waiter: Waiter[View], keepalive_seconds: float | None = None, retry_until: Deadline | None = None
    ) -> View:
        """Call `wait_for` with any goal but "gone", so that there is always something to return."""
        view = await self.wait_for(waiter, keepalive_seconds=keepalive_seconds, retry_until=retry_until)
        assert view is not None
        return view

    async def _timeout_error(self, waiter: Waiter[View], view: View) -> WaitTimeoutError:
        tail = waiter.log_tail(view)
        try:
            text = tail if isinstance(tail, str) else (await self._send(tail, Deadline(0))).text
        except WarmfleetError:
            text = ""  # a failure to fetch the log must not hide the timeout
        return waiter.timeout_error(view, text)

    def _subscribed(
        self, topics: list[Topic], keepalive_seconds: float | None
    ) -> contextlib.AbstractContextManager[Subscription]:
        subscription = Subscription(topics, self._locator, self._retry_seconds, keepalive_seconds)
        return self._shared().watch.subscribed(subscription)

    def _shared(self) -> _SharedTransport:
        key = (asyncio.get_running_loop(), self._locator.key)
        if key not in _shared_transports:
            _shared_transports[key] = _SharedTransport(self._locator)
        _shared_transports[key].users.add(self._locator)
        return _shared_transports[key]

    async def _send(self, call: Call[T], deadline: Deadline | None = None) -> T:
        tries = call.tries()

        async def try_once() -> T:
            transport = self._shared().transport
            return await transport.try_once(next(tries), self._locator, self._controller_id, self._request_timeout)

        try:
            return await AsyncRetrying(**RetryPolicy(self._retry_seconds, deadline).for_tenacity())(try_once)
        except TryFailedError as failure:
            raise await self._explain(failure.error) from None

    async def _explain(self, error: WarmfleetError) -> WarmfleetError:
        """Add context to an error, off the event loop if that needs the state folder's database."""
        if isinstance(error, NotFoundError):
            return await asyncio.to_thread(self._locator.explain, error)
        return self._locator.explain(error)
