"""The asynchronous client, which triggers use. It reads, waits and cancels, and never blocks the event loop."""

import contextlib
from collections.abc import AsyncGenerator, Callable, Iterable
from typing import Any

from warmfleet.client.aio.base import AsyncBase
from warmfleet.client.deadline import Deadline
from warmfleet.client.handles import FleetHandle, FleetRef, JobRef, job_id, missing_fleet, pool_filter, require_kind
from warmfleet.client.http import calls
from warmfleet.client.http.calls import LogSource
from warmfleet.client.waiting.log_cursor import LogCursor, Next
from warmfleet.client.waiting.waiters import (
    FleetWaiter,
    JobWaiter,
    job_feed_timeout,
    version_to_await,
)
from warmfleet.model.base import FleetKind
from warmfleet.model.errors import NotFoundError
from warmfleet.model.identity import Owner, Work
from warmfleet.model.views import ControllerInfo, Fleet, Job, JobList, LogPage, ResultPage

# Small enough that handling a page does not hold up the loop.
_LOG_PAGE_BYTES = 64 * 1024


class AsyncClient(AsyncBase):
    """An asynchronous client of one controller, for `async with`. Each method does what its namesake in `Client` does.

    It is cheap to make one for each trigger: all waits on one controller in one event loop share one long poll.
    """

    async def info(self) -> ControllerInfo:
        return await self._send(calls.info())

    async def fleets(self, *, pattern: str | None = None, kind: FleetKind | None = None) -> list[Fleet]:
        return await self._send(calls.fleets(None, pattern, kind))

    async def find(self, fleet: FleetRef, *, kind: FleetKind | None = None) -> Fleet | None:
        found = None
        if isinstance(fleet, str):
            named = await self._send(calls.fleets(fleet, None, None))
            found = next((each for each in named if each.name == fleet), None)
        else:
            with contextlib.suppress(NotFoundError):
                found = await self._send(calls.fleet(FleetHandle.of(fleet)))
        if found:
            require_kind(found, kind)
        return found

    async def status(self, fleet: FleetRef, *, kind: FleetKind | None = None) -> Fleet:
        if found := await self.find(fleet, kind=kind):
            return found
        raise await self._explain(missing_fleet(fleet, kind))

    async def wait_found(
        self, name: str, timeout: float | None = None, *, kind: FleetKind | None = None
    ) -> Fleet | None:
        """Wait until someone has applied a fleet of this name. Return None if the time passes first."""
        deadline = Deadline(timeout)
        with self.subscribe(any_fleet=True) as subscription:
            while not (found := await self.find(name, kind=kind)) and not deadline.passed:
                await subscription.wait(deadline.remaining)
        return found

    async def wait_registered(
        self, fleet: FleetRef, timeout: float | None = None, *, kind: FleetKind | None = None
    ) -> Fleet:
        deadline = Deadline(timeout)
        return await self._reach(FleetWaiter(await self._handle(fleet, kind), "registered", deadline))

    async def wait_ready(
        self,
        fleet: FleetRef,
        timeout: float | None = None,
        *,
        version: int | None = None,
        kind: FleetKind | None = None,
        on_change: Callable[[Fleet], object] | None = None,
        keepalive_seconds: float | None = None,
    ) -> Fleet:
        """Return the fleet once a version is ready, by the rule of `Client.wait_ready`.

        This client applies nothing, so the default `version` is the handle's, else whichever is wanted.
        """
        deadline = Deadline(timeout)
        handle = await self._handle(fleet, kind)
        waiter = FleetWaiter(handle, "ready", deadline, version=version_to_await(fleet, version), on_change=on_change)
        return await self._reach(waiter, keepalive_seconds)

    async def wait_gone(self, fleet: FleetRef, timeout: float | None = None) -> None:
        deadline = Deadline(timeout)
        if found := await self.find(fleet):
            await self.wait_for(FleetWaiter(FleetHandle.of(found), "gone", deadline))

    async def fleet_log_page(
        self,
        fleet: FleetRef,
        replica: int | None = None,
        *,
        source: LogSource = "replica",
        offset: int | None = None,
        tail: int | None = None,
        limit: int | None = None,
        wait: float = 0,
    ) -> LogPage:
        query = {"source": source, "replica": replica, "offset": offset, "tail": tail, "limit": limit}
        handle = await self._handle(fleet)
        try:
            return await self._send(calls.fleet_log_page(handle, wait, **query))
        except NotFoundError:
            return await self._send(calls.fleet_log_page(handle, wait, removed=True, **query))

    async def job(self, job: JobRef) -> Job:
        return await self._send(calls.job(job))

    async def jobs(self, pool: FleetRef | None = None, **filters: Any) -> JobList:
        named, controller_id = pool_filter(pool)
        return await self._send(calls.search_jobs(controller_id, **named, **filters))

    async def wait(
        self,
        job: JobRef,
        timeout: float | None = None,
        *,
        on_change: Callable[[Job], object] | None = None,
        keepalive_seconds: float | None = None,
    ) -> Job:
        waiter = JobWaiter(job, "ended", Deadline(timeout), on_change=on_change)
        return await self._reach(waiter, keepalive_seconds, retry_until=waiter.deadline)

    async def watch_job(self, job: JobRef, work: Work | None = None) -> Job:
        return await self._send(calls.watch_job(job, work))

    async def cancel(
        self, job: JobRef, reason: str | None = None, *, epoch: int | None = None, work: Work | None = None
    ) -> Job:
        return await self._send(calls.cancel(job, reason, epoch, work))

    async def log_page(
        self,
        job: JobRef,
        *,
        attempt: int | None = None,
        rank: int | None = None,
        offset: int | None = None,
        tail: int | None = None,
        limit: int | None = None,
    ) -> LogPage:
        call = calls.log_page(job, 0, attempt=attempt, rank=rank, offset=offset, tail=tail, limit=limit)
        return await self._send(call)

    async def follow_logs(
        self,
        job: JobRef,
        *,
        attempt: int = 1,
        offset: int = 0,
        rank: int | None = None,
        follow: bool = True,
        timeout: float | None = None,
        keepalive_seconds: float | None = None,
    ) -> AsyncGenerator[LogPage, None]:
        """Yield a job's log page by page. To leave the loop early, wrap the generator in `contextlib.aclosing`."""
        cursor, deadline = LogCursor(attempt, offset), Deadline(timeout)
        with self.subscribe(jobs=[job], logs=[job], keepalive_seconds=keepalive_seconds) as subscription:
            while True:
                page = await self.log_page(
                    job, attempt=cursor.attempt, rank=rank, offset=cursor.offset, limit=_LOG_PAGE_BYTES
                )
                step = cursor.advance(page)
                if page.text:
                    yield page
                if step is Next.STOP or deadline.passed or (step is not Next.READ and not follow):
                    return
                if step is not Next.READ:
                    job = job if isinstance(job, Job) else await self.job(job)
                    await subscription.wait(job_feed_timeout(job, deadline))

    async def result_page(
        self, batch: JobRef, offset: int = 0, limit: int | None = None, *, failed: bool = False
    ) -> ResultPage:
        return await self._send(calls.result_page(batch, offset, limit, failed))

    async def keepalive(self, *, fleets: Iterable[FleetRef] = (), jobs: Iterable[JobRef] = ()) -> None:
        fleet_ids = [(await self._handle(fleet)).id for fleet in fleets]
        await self._send(calls.keepalive(fleet_ids, [job_id(job) for job in jobs]))

    async def owners(self, deployment: str | None = None) -> list[Owner]:
        return await self._send(calls.owners(deployment))

    async def end_owner(self, owner: Owner, reason: str | None = None) -> None:
        await self._send(calls.end_owner(owner, reason))

    async def _handle(self, fleet: FleetRef, kind: FleetKind | None = None) -> FleetHandle:
        handle = FleetHandle.of(await self.status(fleet) if isinstance(fleet, str) else fleet)
        require_kind(handle, kind)
        return handle
