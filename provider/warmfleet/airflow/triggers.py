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
from warmfleet.airflow.log_bookmark import Bookmark
from warmfleet.airflow.log_relay import LogRelay
from warmfleet.airflow.progress import KEEPALIVE_SECONDS, Progress
from warmfleet.airflow.waits import FleetWait, JobWait, Wait
from warmfleet.client import FleetHandle
from warmfleet.model.errors import AuthenticationError, StaleError, WaitTimeoutError, WarmfleetError

if TYPE_CHECKING:
    from warmfleet.client import AsyncClient

W = TypeVar("W", bound=Wait)

_CONNECTION_CACHE_SECONDS = 10
_ITEM_POLL_SECONDS = 1.0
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
_cancels: set[asyncio.Task[None]] = set()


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
        await asyncio.sleep(started + config.min_deferral_seconds() - time.monotonic())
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
        job, progress = await client.job(wait.job_id), self.progress_class(self._write)
        # The change feed leaves out the items of a batch.
        poll_seconds = None if job.parent_id is None else _ITEM_POLL_SECONDS
        async with self._copying_log(client, poll_seconds):
            with client.subscribe(jobs=[job], keepalive_seconds=KEEPALIVE_SECONDS) as changes:
                while not wait.reached(job := await client.job(job)):
                    progress(job)
                    if wait.seconds_left == 0:
                        raise WaitTimeoutError(wait.overdue(job))
                    limits = [limit for limit in (wait.seconds_left, poll_seconds) if limit is not None]
                    await changes.wait(min(limits, default=None))
        return {}

    @contextlib.asynccontextmanager
    async def _copying_log(self, client: "AsyncClient", poll_seconds: float | None) -> AsyncIterator[None]:
        """Afterwards, `self.wait.log` is where the resumed task must go on from."""
        if self.wait.log is None:
            yield
            return
        bookmark = Bookmark(self.task_instance, self.wait.job_id)
        relay = LogRelay(self.wait.job_id, await bookmark.load(self.wait.log), bookmark, self._write)
        copying = asyncio.create_task(relay.run(client, poll_seconds))
        try:
            yield
        finally:
            copying.cancel()
            await asyncio.wait([copying])
            self.wait = self.wait.model_copy(update={"log": await relay.hand_over()})

    async def on_kill(self) -> None:
        # Airflow repeats its cancel every second until the trigger has ended, which would cut a slow call short.
        cancelling = asyncio.create_task(self._cancel_job())
        _cancels.add(cancelling)
        cancelling.add_done_callback(_cancels.discard)
        await asyncio.shield(cancelling)

    async def _cancel_job(self) -> None:
        """Airflow also asks for this in a stalled triggerer whose trigger has since moved to another."""
        wait = self.wait
        if wait.work is None or (state := await self._task_state()) == "deferred":
            return
        # Once the task has ended, no newer watcher of the same try has a claim to the job.
        epoch = None if state in _ENDED_STATES else wait.epoch
        async with _client(await self._options()) as client:
            with contextlib.suppress(StaleError):
                reason = "Its Airflow task was stopped."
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
