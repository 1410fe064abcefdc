"""The triggers, which wait for a deferred task. Airflow stores their class paths, so they must stay in this module.

All the triggers of one triggerer share one watch on each controller.
"""

import asyncio
import contextlib
import time
import weakref
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from airflow.triggers.base import BaseTrigger, TriggerEvent

from warmfleet.airflow import compat, config
from warmfleet.airflow.hook import ClientOptions, WarmfleetHook
from warmfleet.airflow.logs.checkpoint import LogCheckpoint
from warmfleet.airflow.logs.progress import ProgressLog
from warmfleet.airflow.logs.relay import LogRelay
from warmfleet.airflow.waits import KEEPALIVE_SECONDS, FleetWait, JobWait, Wait
from warmfleet.client import FleetHandle
from warmfleet.client.deadline import Deadline
from warmfleet.model.errors import AuthenticationError, StaleError, WarmfleetError
from warmfleet.model.views import Job

if TYPE_CHECKING:
    from warmfleet.client import AsyncClient

W = TypeVar("W", bound=Wait)

_CONNECTION_CACHE_SECONDS = 10
_ENDED_STATES = ("failed", "success", "skipped", "upstream_failed", "removed")


class _ConnectionCache:
    """Remembers connections briefly, so that a thousand triggers that start together cause one lookup."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._known: dict[str | None, tuple[float, ClientOptions]] = {}

    async def options(self, conn_id: str | None, max_age: float) -> ClientOptions:
        oldest = time.monotonic() - max_age
        async with self._lock:
            if conn_id not in self._known or self._known[conn_id][0] < oldest:
                options = await WarmfleetHook(conn_id).aoptions()
                self._known[conn_id] = time.monotonic(), options
            return self._known[conn_id][1]


_caches: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _ConnectionCache] = weakref.WeakKeyDictionary()
# An event loop holds its tasks only weakly.
_cancels: set[asyncio.Task[None]] = set()


class WarmfleetTrigger(BaseTrigger, Generic[W]):
    """The base of the triggers. It fires exactly once, and no sooner than `[warmfleet] min_deferral_seconds`.

    The event holds `wait`, and either what `_wait` returned or the `error` code and `message` of a failure.

    :param wait: a `wait_class` as JSON
    """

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
        """Wait until the goal is reached, and return what the event should say about it."""
        raise NotImplementedError

    async def _wait_through_token_changes(self) -> dict[str, Any]:
        """Run `_wait`, and start it again if the token is refused and the connection has changed since it was read."""
        options = await self._options()
        while True:
            try:
                async with _client(options) as client:
                    return await self._wait(client)
            except AuthenticationError:
                refused, options = options, await self._options(max_age=0)
                if options == refused:
                    raise

    async def _options(self, max_age: float = _CONNECTION_CACHE_SECONDS) -> ClientOptions:
        cache = _caches.setdefault(asyncio.get_running_loop(), _ConnectionCache())
        return await cache.options(self.wait.conn_id, max_age)

    def _write(self, text: str) -> None:
        self.log.info("%s", text)


class FleetTrigger(WarmfleetTrigger[FleetWait]):
    """Waits for a fleet to be registered or ready, or for fleets to be gone."""

    wait_class = FleetWait

    async def _wait(self, client: "AsyncClient") -> dict[str, Any]:
        wait, deadline, fleet = self.wait, Deadline(self.wait.seconds_left), None
        for each in wait.fleets:
            target = (
                wait.require_found(await client.wait_found(each, deadline.remaining, kind=wait.kind))
                if isinstance(each, str)
                else each
            )
            waiter = wait.waiter(target, deadline, self._write)
            fleet = await client.wait_for(waiter, keepalive_seconds=wait.keepalive_seconds)
        return {} if fleet is None else {"fleet": FleetHandle.of(fleet).to_json()}


class JobTrigger(WarmfleetTrigger[JobWait]):
    """Waits for a job and copies its log. The event leaves out the result, since Airflow logs events."""

    wait_class = JobWait
    progress_class: ClassVar[type[ProgressLog]] = ProgressLog

    async def _wait(self, client: "AsyncClient") -> dict[str, Any]:
        client, wait = client.pinned(self.wait.controller_id), self.wait
        if wait.work:
            watched = await client.watch_job(wait.job_id, wait.work)
            self.wait = wait = wait.model_copy(update={"epoch": watched.epoch})
        progress = self.progress_class(self._write)

        def report(job: Job) -> None:
            if not waiter.reached(job):  # the resumed task reports the end
                progress(job)

        waiter = wait.waiter(Deadline(wait.seconds_left), report)
        async with self._copying_log(client, await client.job(wait.job_id)):
            await client.wait_for(waiter, keepalive_seconds=KEEPALIVE_SECONDS)
        return {}

    @contextlib.asynccontextmanager
    async def _copying_log(self, client: "AsyncClient", job: Job) -> AsyncIterator[None]:
        """Copy the job's log during the block. Afterwards, `self.wait.log` is where the resumed task must go on."""
        if self.wait.log is None:
            yield
            return
        checkpoint = LogCheckpoint(self.task_instance, self.wait.job_id)
        relay = LogRelay(job, await checkpoint.load(self.wait.log), checkpoint, self._write)
        copying = asyncio.create_task(relay.run(client))
        try:
            yield
        finally:
            copying.cancel()
            await asyncio.wait([copying])
            self.wait = self.wait.model_copy(update={"log": await relay.drain()})

    async def on_kill(self) -> None:
        """Cancel the job of a task that was marked, cleared or timed out."""
        # Airflow repeats its cancel every second until the trigger has ended, which would cut a slow call short.
        cancelling = asyncio.create_task(self._cancel_job())
        _cancels.add(cancelling)
        cancelling.add_done_callback(_cancels.discard)
        await asyncio.shield(cancelling)

    async def _cancel_job(self) -> None:
        """Cancel the task's own job, unless another trigger now watches it.

        Airflow also calls `on_kill` in a stalled triggerer whose trigger has since moved to another triggerer.
        """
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
        """Return the task's state in Airflow, or None if that cannot be read."""
        # Outside the `try`, so that an incompatible Airflow is reported.
        get_states = compat.RuntimeTaskInstance.get_task_states
        task: Any = self.task_instance
        try:
            runs = await asyncio.to_thread(
                get_states, task.dag_id, task.map_index, [task.task_id], run_ids=[task.run_id]
            )
            return next(iter(runs[task.run_id].values()))  # type: ignore[no-any-return]
        except Exception:
            self.log.debug("Could not read the task's state", exc_info=True)
            return None


def _client(options: ClientOptions) -> "AsyncClient":
    # Imported here because DAG files import this module, and only a triggerer needs the asynchronous client.
    from warmfleet.client import AsyncClient

    return AsyncClient(**options)
