"""The client for triggers: it reads, waits and cancels, and never blocks the event loop."""

import contextlib
import functools
from collections.abc import AsyncGenerator, Callable, Iterable
from typing import Any

from warmfleet.client import calls
from warmfleet.client.async_base import AsyncBase
from warmfleet.client.fleets import LogSource, OnChange
from warmfleet.client.handles import FleetHandle, FleetRef, JobRef, job_id, missing_fleet, pool_filter, require_kind
from warmfleet.client.judging import is_gone, is_ready, is_registered, timed_out
from warmfleet.client.log_cursor import LogCursor, Next
from warmfleet.client.pacing import Deadline
from warmfleet.client.wire import Call
from warmfleet.model.base import FleetKind
from warmfleet.model.errors import FleetFailedError, NotFoundError, WarmfleetError
from warmfleet.model.identity import Owner, Work
from warmfleet.model.views import ControllerInfo, Fleet, Job, JobList, LogPage, ResultPage

# Small enough that handling a page does not hold up the loop.
_LOG_PAGE_BYTES = 64 * 1024
_ITEM_POLL_SECONDS = 1


class AsyncClient(AsyncBase):
    """Use it in `async with`. A method does what that of the same name in `Client` does.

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
        """Wait until someone has applied a fleet of this name. None if the time passes first."""
        deadline = Deadline(timeout)
        with self.subscribe(any_fleet=True) as subscription:
            while not (found := await self.find(name, kind=kind)) and not deadline.passed:
                await subscription.wait(deadline.remaining)
        return found

    async def wait_registered(
        self, fleet: FleetRef, timeout: float | None = None, *, kind: FleetKind | None = None
    ) -> Fleet:
        deadline = Deadline(timeout)
        return await self._wait_for(await self._handle(fleet, kind), is_registered, "registered", deadline, None, None)

    async def wait_ready(
        self,
        fleet: FleetRef,
        timeout: float | None = None,
        *,
        version: int | None = None,
        kind: FleetKind | None = None,
        on_change: OnChange | None = None,
        keepalive_seconds: float | None = None,
    ) -> Fleet:
        deadline = Deadline(timeout)
        handle = await self._handle(fleet, kind)
        judge = functools.partial(is_ready, version=handle.version if version is None else version)
        return await self._wait_for(handle, judge, "ready", deadline, on_change, keepalive_seconds)

    async def wait_gone(self, fleet: FleetRef, timeout: float | None = None) -> None:
        deadline = Deadline(timeout)
        if (found := await self.find(fleet)) is None:
            return
        handle = FleetHandle.of(found)
        with self.subscribe(fleets=[handle]) as subscription:
            while not is_gone(found := await self.find(handle)):
                if found and deadline.passed:
                    raise timed_out(found, "gone", timeout)
                await subscription.wait(deadline.remaining)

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
        return await self._send(calls.fleet_log_page(await self._handle(fleet), wait, **query))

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
        deadline, reported = Deadline(timeout), None
        with self.subscribe(jobs=[job], keepalive_seconds=keepalive_seconds) as subscription:
            while True:
                current = job = await self._send(calls.job(job), deadline)
                if on_change and current.revision != reported:
                    on_change(current)
                    reported = current.revision
                if current.status.ended:
                    return current
                if deadline.passed:
                    log_tail = await self._tail(calls.job_log_tail(current))
                    raise timed_out(current, "ended", timeout, log_tail)
                await subscription.wait(_patience(current, deadline))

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
        """To leave it early, wrap it in `contextlib.aclosing`."""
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
                    await subscription.wait(_patience(job, deadline))

    async def result_page(self, batch: JobRef, offset: int = 0, limit: int | None = None) -> ResultPage:
        return await self._send(calls.result_page(batch, offset, limit))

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

    async def _wait_for(
        self,
        handle: FleetHandle,
        judge: Callable[[Fleet], bool],
        goal: str,
        deadline: Deadline,
        on_change: OnChange | None,
        keepalive_seconds: float | None,
    ) -> Fleet:
        reported = None
        with self.subscribe(fleets=[handle], keepalive_seconds=keepalive_seconds) as subscription:
            while fleet := await self.find(handle):
                if on_change and fleet.revision != reported:
                    on_change(fleet)
                    reported = fleet.revision
                if judge(fleet):
                    return fleet
                if deadline.passed:
                    log_tail = fleet.log_tail or await self._tail(calls.fleet_log_tail(fleet))
                    raise timed_out(fleet, goal, deadline.seconds, log_tail)
                await subscription.wait(deadline.remaining)
        raise FleetFailedError(str(missing_fleet(handle, None)))

    async def _tail(self, call: Call[LogPage]) -> str:
        with contextlib.suppress(WarmfleetError):
            return (await self._send(call, Deadline(0))).text
        return ""


def _patience(job: Job, deadline: Deadline) -> float | None:
    """How long to rely on the change feed, which leaves out the items of a batch."""
    return deadline.remaining if job.parent_id is None else deadline.poll(_ITEM_POLL_SECONDS)
