"""Pages of the logs of jobs, replicas, balancers and the controller, with a wait for more."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Fleet
from warmfleet.controller.state.feed import Feed
from warmfleet.controller.workflows.history import History
from warmfleet.controller.workflows.teardown import list_replica_ids
from warmfleet.model.base import Count, FleetKind, Frozen
from warmfleet.model.errors import InvalidInputError, NotFoundError
from warmfleet.model.limits import MAX_LOG_PAGE_BYTES, MAX_REPLICAS, MAX_WAIT_SECONDS, MIB
from warmfleet.model.records import JobRecord
from warmfleet.model.views import LogPage
from warmfleet.policy.snapshot import REPLICA_NOUNS
from warmfleet.store.logs import LogStore, fleet_log, job_log, replica_log

_LONGEST_TAIL_BYTES = 16 * MIB


class LogQuery(Frozen):
    offset: Count | None = None
    tail: Count | None = None
    limit: Annotated[int, Field(ge=1, le=2**53)] = MAX_LOG_PAGE_BYTES
    wait: Annotated[float, Field(ge=0, le=MAX_WAIT_SECONDS)] = 0


class JobLogQuery(LogQuery):
    attempt: Annotated[int, Field(ge=1, le=2**31)] | None = None
    rank: Annotated[int, Field(ge=0, le=MAX_REPLICAS)] = 0


class FleetLogQuery(LogQuery):
    source: Literal["replica", "controller", "balancer"] = "replica"
    replica: Count | None = None
    removed: bool = False


@dataclass(eq=False)
class LogPages:
    _feed: Feed
    _clock: Clock
    _logs: LogStore
    _history: History

    async def of_job(self, job: JobRecord, query: JobLogQuery) -> LogPage:
        number = query.attempt or max(1, len(job.history))
        if number > max(1, len(job.history) + (not job.status.ended)):
            raise NotFoundError(f"Job {job.id} has no attempt {number}. It has made {len(job.history)}.")
        if job.history and query.rank >= len(job.history[0].nodes):
            raise NotFoundError(f"Job {job.id} has no rank {query.rank}. It has {len(job.history[0].nodes)}, from 0.")

        def final() -> bool:
            return job.status.ended or (number <= len(job.history) and job.history[number - 1].ended_at is not None)

        page = await self._read(job_log(job.id, number, query.rank), query, final, ("job_log", job.id))
        return page.model_copy(update={"attempt": number, "attempts": len(job.history), "job_ended": job.status.ended})

    async def of_fleet(self, fleet: Fleet, query: FleetLogQuery) -> LogPage:
        replicas = {replica.id: replica for replica in (*fleet.past, *fleet.replicas.values())}
        log = await self._choose_log(fleet.id, fleet.kind, fleet.name, replicas, query)
        subject = replicas.get(query.replica or 0) if query.source == "replica" else fleet
        return await self._read(log, query, lambda: subject is None or subject.gone, ("log", log))

    async def of_removed_fleet(self, fleet_id: str, query: FleetLogQuery) -> LogPage:
        fleet = await self._history.summary(fleet_id)
        log = await self._choose_log(fleet.id, fleet.kind, fleet.name, (), query)
        return await self._read(log, query, lambda: True, ("log", log))

    async def _choose_log(
        self, fleet_id: str, kind: FleetKind, name: str, in_memory: Collection[int], query: FleetLogQuery
    ) -> str:
        """Return the log that the query names. A replica that is not `in_memory` is looked for in the history."""
        title, noun = f"{kind} {name!r}", REPLICA_NOUNS[kind]
        if query.source == "balancer" and kind == "pool":
            raise InvalidInputError(f"The {title} has no balancer. Read a worker's log or the controller's.")
        if query.source != "replica":
            return fleet_log(fleet_id, query.source)
        known = in_memory if query.replica in in_memory else {*in_memory, *await self._history.replica_ids(fleet_id)}
        if query.replica is None:
            raise InvalidInputError(f"Say which {noun}'s log to read. {list_replica_ids(known)}")
        if query.replica not in known:
            raise NotFoundError(f"The {title} has no {noun} {query.replica}. {list_replica_ids(known)}")
        return replica_log(fleet_id, query.replica)

    async def _read(self, log: str, query: LogQuery, final: Callable[[], bool], change: Hashable) -> LogPage:
        """Return a page, waiting on the feed's key `change` while it would be empty and the log is not `final`."""
        offset = query.offset or 0
        if query.offset is None and query.tail is not None:
            offset = self._logs.tail_offset(log, query.tail, _LONGEST_TAIL_BYTES)
        deadline = self._clock.now() + query.wait
        while True:
            excerpt = self._logs.read(log, offset, min(query.limit, MAX_LOG_PAGE_BYTES), final=final())
            if excerpt.text or final() or (seconds := deadline - self._clock.now()) <= 0:
                complete = final() and excerpt.next_offset >= excerpt.size
                return LogPage(
                    text=excerpt.text,
                    offset=excerpt.offset,
                    next_offset=excerpt.next_offset,
                    size=excerpt.size,
                    complete=complete,
                )
            await self._feed.wait(change, seconds)
