"""The triggers. All of those in one triggerer share one watch on each controller."""

import asyncio
import contextlib
import time
import weakref
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from airflow.triggers.base import BaseTrigger, TriggerEvent

from warmfleet.airflow import config
from warmfleet.airflow.hook import ClientOptions, WarmfleetHook
from warmfleet.airflow.job_log import PAGE_BYTES, JobLog
from warmfleet.airflow.log_bookmark import Bookmark
from warmfleet.airflow.progress import KEEPALIVE_SECONDS, Progress
from warmfleet.airflow.waits import FleetWait, JobWait, Wait
from warmfleet.client import FleetHandle
from warmfleet.model.errors import AuthenticationError, StaleError, WaitTimeoutError, WarmfleetError

if TYPE_CHECKING:
    from warmfleet.client import AsyncClient

W = TypeVar("W", bound=Wait)

_CONNECTION_CACHE_SECONDS = 10
# Between two pages of one log, so that a flood leaves the loop and the triggerer's log pipe to the others.
_PAGE_PAUSE_SECONDS = 0.05
_ENDED_STATES = ("failed", "success", "skipped", "upstream_failed", "removed")


class _Connections:
    """A thousand triggers that start together look their connection up once."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._known: dict[str | None, tuple[float, ClientOptions]] = {}

    async def options(self, conn_id: str | None, max_age: float = _CONNECTION_CACHE_SECONDS) -> ClientOptions:
        oldest = time.monotonic() - max_age
        async with self._lock:
            if conn_id not in self._known or self._known[conn_id][0] < oldest:
                options = await WarmfleetHook(conn_id).aoptions()
                self._known[conn_id] = time.monotonic(), options
            return self._known[conn_id][1]


_connections: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Connections] = weakref.WeakKeyDictionary()


class WarmfleetTrigger(BaseTrigger, Generic[W]):
    """Fires once, with what `_wait` returned or with `error` and `message`, and the `wait` that it was given."""

    wait_class: type[W]

    def __init__(self, wait: dict[str, Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.wait = self.wait_class.model_validate(wait)

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{type(self).__module__}.{type(self).__qualname__}", {"wait": self.wait.model_dump(mode="json")}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        started = time.monotonic()
        try:
            outcome = await self._wait_through_token_changes()
        except WarmfleetError as error:
            outcome = {"error": error.code, "message": str(error)}
        # A task that resumes before the scheduler has seen it defer is failed with "state mismatch".
        await asyncio.sleep(started + config.number("min_deferral_seconds") - time.monotonic())
        yield TriggerEvent({**outcome, "wait": self.wait.model_dump(mode="json")})  # type: ignore[no-untyped-call]

    async def _wait(self, client: "AsyncClient") -> dict[str, Any]:
        raise NotImplementedError

    async def _wait_through_token_changes(self) -> dict[str, Any]:
        options = await self._options()
        while True:
            try:
                async with _client(options) as client:
                    return await self._wait(client)
            except AuthenticationError:
                refused, options = options, await self._options(max_age=0)
                if options == refused:
                    raise

    async def _options(self, **freshness: float) -> ClientOptions:
        connections = _connections.setdefault(asyncio.get_running_loop(), _Connections())
        return await connections.options(self.wait.conn_id, **freshness)

    def _write(self, text: str) -> None:
        self.log.info("%s", text)


class FleetTrigger(WarmfleetTrigger[FleetWait]):
    """Waits for a fleet to be registered or ready, or for fleets to be gone."""

    wait_class = FleetWait

    async def _wait(self, client: "AsyncClient") -> dict[str, Any]:
        wait = self.wait
        try:
            if wait.goal == "gone":
                for each in wait.fleets:
                    await client.wait_gone(each, wait.seconds_left)
                return {}
            target: Any = wait.fleets[0]
            if isinstance(target, str):
                target = await client.wait_found(target, wait.seconds_left, kind=wait.kind)
            if target is None:
                fleet = None
            elif wait.goal == "registered":
                fleet = await client.wait_registered(target, wait.seconds_left)
            else:
                fleet = await client.wait_ready(
                    target, wait.seconds_left, on_change=Progress(self._write), keepalive_seconds=KEEPALIVE_SECONDS
                )
        except WaitTimeoutError as error:
            raise wait.overdue(error) from None
        if fleet is None:
            raise wait.never_appeared()
        return {"fleet": FleetHandle.of(fleet).to_json()}


class JobTrigger(WarmfleetTrigger[JobWait]):
    """Waits for a job and copies its log. The event leaves out the result, since Airflow logs events."""

    wait_class = JobWait
    progress_class: ClassVar[type[Progress]] = Progress

    async def _wait(self, client: "AsyncClient") -> dict[str, Any]:
        client, wait = client.pinned(self.wait.controller_id), self.wait
        if wait.work:
            watched = await client.watch_job(wait.job_id, wait.work)
            self.wait = wait = wait.model_copy(update={"epoch": watched.epoch})
        progress, bookmark = self.progress_class(self._write), Bookmark(self.task_instance, wait.job_id)
        log = None
        if wait.log:
            log = JobLog(wait.job_id, await bookmark.load(wait.log), config.number("max_task_log_mb"), self._write)

        while True:
            logs = [wait.job_id] if log and not log.capped else []
            with client.subscribe(jobs=[wait.job_id], logs=logs, keepalive_seconds=KEEPALIVE_SECONDS) as changes:
                while not (logs and log and log.capped):
                    job = await client.job(wait.job_id)
                    if not job.status.ended:
                        progress(job)
                    if log and await self._copy_page(client, log, bookmark) and wait.seconds_left != 0:
                        continue
                    if wait.reached(job):
                        if log:
                            log.close()
                        return {}
                    if wait.seconds_left == 0:
                        raise WaitTimeoutError(wait.overdue(job))
                    limits = [limit for limit in (wait.seconds_left, bookmark.due_in) if limit is not None]
                    await changes.wait(min(limits, default=None))

    async def _copy_page(self, client: "AsyncClient", log: JobLog, bookmark: Bookmark) -> bool:
        more = False
        if not log.capped:
            page = await client.log_page(self.wait.job_id, attempt=log.attempt, offset=log.offset, limit=PAGE_BYTES)
            more = log.feed(page)
            if page.text:
                await asyncio.sleep(_PAGE_PAUSE_SECONDS)
        await bookmark.move(log.position)
        return more

    async def on_kill(self) -> None:
        """Airflow also calls this in a stalled triggerer whose trigger has since moved to another."""
        wait = self.wait
        if wait.work is None or (state := await self._task_state()) == "deferred":
            return
        # Once the task has ended, no newer watcher of the same try has a claim to the job.
        epoch = None if state in _ENDED_STATES else wait.epoch
        async with _client(await self._options()) as client:
            with contextlib.suppress(StaleError):
                reason = "its Airflow task was stopped"
                await client.pinned(wait.controller_id).cancel(wait.job_id, reason, epoch=epoch, work=wait.work)
                self._write(f"Cancelled job {wait.job_id}.")

    async def _task_state(self) -> str | None:
        from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

        task: Any = self.task_instance
        try:
            runs = await asyncio.to_thread(
                RuntimeTaskInstance.get_task_states, task.dag_id, task.map_index, [task.task_id], run_ids=[task.run_id]
            )
            return next(iter(runs[task.run_id].values()))  # type: ignore[no-any-return]
        except Exception:
            self.log.debug("Could not read the task's state", exc_info=True)
            return None


def _client(options: ClientOptions) -> "AsyncClient":
    # Not at the top: DAG files import this module, and only a triggerer needs that one.
    from warmfleet.client import AsyncClient

    return AsyncClient(**options)
