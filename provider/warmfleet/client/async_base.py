"""How an `AsyncClient` shares connections and the watch, and retries."""

import asyncio
import contextlib
import copy
import os
from collections.abc import Iterable, Iterator
from typing import TypeVar

from warmfleet.client.async_transport import AsyncTransport, Refused
from warmfleet.client.handles import FleetHandle, JobRef, job_id
from warmfleet.client.pacing import DEFAULT_REQUEST_TIMEOUT, DEFAULT_RETRY_SECONDS, Backoff, Deadline
from warmfleet.client.target import Locator
from warmfleet.client.watch import ANY_FLEET, Subscription, Topic, Watch
from warmfleet.client.wire import Call, T
from warmfleet.model.errors import NotFoundError, UnavailableError, WarmfleetError

Self = TypeVar("Self", bound="AsyncBase")


class _Link:
    """What the open clients of one controller in one event loop share."""

    def __init__(self, locator: Locator) -> None:
        self.transport = AsyncTransport()
        self.watch = Watch(self.transport, locator)
        self.users: set[Locator] = set()


_links: dict[tuple[asyncio.AbstractEventLoop, tuple[object, ...]], _Link] = {}


class AsyncBase:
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
    ) -> None:
        """The arguments are those of `Client`."""
        self._locator = Locator(url, token, ca_file, allow_embedded, start_embedded, label)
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
        """The last client of a controller to close closes the connections. A later call opens them again."""
        key = (asyncio.get_running_loop(), self._locator.key)
        if link := _links.get(key):
            link.users.discard(self._locator)
            if not link.users:
                del _links[key]
                try:
                    await link.watch.close()
                finally:
                    await link.transport.close()

    def pinned(self: Self, controller_id: str | None) -> Self:
        """The same client, but any other controller answers `WrongControllerError`. Closing either closes both."""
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
        """For a wait of your own: inside the block, read, `await subscription.wait()`, and read again."""
        topics: list[Topic] = [("fleet", fleet.id) for fleet in fleets]
        topics += [("job", job_id(job)) for job in jobs]
        topics += [("log", job_id(job)) for job in logs]
        topics += [ANY_FLEET] if any_fleet else []
        subscription = Subscription(topics, self._locator, self._retry_seconds, keepalive_seconds)
        with self._link().watch.subscribed(subscription):
            yield subscription

    def _link(self) -> _Link:
        key = (asyncio.get_running_loop(), self._locator.key)
        if key not in _links:
            _links[key] = _Link(self._locator)
        _links[key].users.add(self._locator)
        return _links[key]

    async def _send(self, call: Call[T], deadline: Deadline | None = None) -> T:
        backoff, first_try = None, True
        while True:
            try:
                transport = self._link().transport
                return await transport.try_once(call, self._locator, self._controller_id, self._request_timeout)
            except Refused as refused:
                error, outdated = refused.error, refused.outdated
            if not (first_try and outdated):
                backoff = backoff or Backoff(self._retry_seconds, deadline)
                if not isinstance(error, UnavailableError) or (pause := backoff.pause()) is None:
                    raise await self._explain(error)
                await asyncio.sleep(pause)
            call, first_try = call.repeated(), False

    async def _explain(self, error: WarmfleetError) -> WarmfleetError:
        if isinstance(error, NotFoundError):
            return await asyncio.to_thread(self._locator.explain, error)
        return self._locator.explain(error)
