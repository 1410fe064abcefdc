"""What the controller knows. Memory is the authority; every change is staged in the journal as it is made."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import SQLAlchemyError

from warmfleet.controller.entities import Fleet, Job, Replica, Version
from warmfleet.controller.feed import Feed
from warmfleet.model.errors import NotFoundError, UnavailableError
from warmfleet.model.limits import MIB
from warmfleet.model.records import EndedRunRecord, JobRecord
from warmfleet.store import queries, tables
from warmfleet.store.database import explain
from warmfleet.store.journal import Journal

P = ParamSpec("P")
T = TypeVar("T")

# Jobs that have just ended are about to be asked for, so some stay in memory.
_RECENT_JOBS = 4000
_RECENT_BYTES = 16 * MIB


class State:
    def __init__(self, engine: Engine, journal: Journal, feed: Feed) -> None:
        self._engine = engine
        self._journal = journal
        self._feed = feed
        self.fleets: dict[str, Fleet] = {}
        self.fleets_by_name: dict[str, Fleet] = {}
        self.replicas: dict[str, Replica] = {}  # by name, until confirmed gone
        self.jobs: dict[int, Job] = {}  # unfinished
        self.ended_runs: dict[str, EndedRunRecord] = {}
        self.recent: OrderedDict[int, Job] = OrderedDict()
        self._recent_bytes = 0

    def fleet(self, fleet_id: str) -> Fleet:
        if fleet_id not in self.fleets:
            raise NotFoundError(f"There is no fleet with the id {fleet_id!r}. It may have been taken down.")
        return self.fleets[fleet_id]

    def add_fleet(self, fleet: Fleet) -> None:
        self.fleets[fleet.id] = self.fleets_by_name[fleet.name] = fleet

    def save_fleet(self, fleet: Fleet) -> None:
        if not fleet.gone:
            self._journal.write(fleet)
            self.announce(fleet)

    def announce(self, fleet: Fleet) -> None:
        fleet.revision = self._feed.publish("fleet", fleet.id)

    def save_version(self, fleet: Fleet, version: Version) -> None:
        self._journal.write(version)
        self.announce(fleet)

    def save_replica(self, replica: Replica) -> None:
        if not replica.fleet.gone:
            self._journal.write(replica)
            self.announce(replica.fleet)

    def save_job(self, job: Job) -> None:
        self._journal.write(job)
        job.revision = self._feed.publish("job", job.id, listed=job.parent_id is None)
        self._feed.notify(("job_log", job.id))

    def drop_version(self, fleet: Fleet, version: Version) -> None:
        del fleet.versions[version.number]
        self._journal.delete(tables.versions, (fleet.id, version.number), version)

    def drop_past_replica(self, fleet: Fleet) -> Replica:
        replica = fleet.past.popleft()
        self._journal.delete(tables.replicas, (fleet.id, replica.id), replica)
        return replica

    def drop_fleet(self, fleet: Fleet) -> None:
        while fleet.past:
            self.drop_past_replica(fleet)
        for version in fleet.versions.values():
            self._journal.delete(tables.versions, (fleet.id, version.number), version)
        self._journal.delete(tables.fleets, (fleet.id,), fleet)
        del self.fleets[fleet.id], self.fleets_by_name[fleet.name]
        fleet.gone = True
        self.announce(fleet)

    def retire_job(self, job: Job) -> None:
        del self.jobs[job.id]
        self.recent[job.id] = job
        self._recent_bytes += _weight(job)
        while len(self.recent) > _RECENT_JOBS or self._recent_bytes > _RECENT_BYTES:
            self.forget_job(next(iter(self.recent)))
        self._feed.notify(("job_end", job.id))

    def forget_job(self, job_id: int) -> None:
        if job := self.recent.pop(job_id, None):
            self._recent_bytes -= _weight(job)

    def in_memory(self, job_id: int) -> Job | None:
        return self.jobs.get(job_id) or self.recent.get(job_id)

    async def job(self, job_id: int) -> JobRecord:
        return self.in_memory(job_id) or (await self.find_jobs([job_id]))[0]

    async def find_jobs(self, ids: Iterable[int]) -> list[JobRecord]:
        """In the order asked. An unfinished one is the live object."""
        wanted = list(ids)
        found: dict[int, JobRecord] = {job_id: job for job_id in wanted if (job := self.in_memory(job_id))}
        if missing := list(set(wanted) - found.keys()):
            for stored in await self.read(queries.jobs_by_id, missing):
                found[stored.id] = self.in_memory(stored.id) or stored
        for job_id in wanted:
            if job_id not in found:
                raise NotFoundError(
                    f"There is no job {job_id}. `warmfleet jobs queue --all` lists those that are kept."
                )
        return [found[job_id] for job_id in wanted]

    async def read(self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a query in a thread, once the database has caught up with memory."""

        def run() -> T:
            try:
                with self._engine.connect() as connection:
                    return query(connection, *args, **kwargs)
            except SQLAlchemyError as error:
                raise UnavailableError(f"The controller cannot read its database: {explain(error)}.") from None

        await self._journal.settled()
        return await asyncio.to_thread(run)


def _weight(job: Job) -> int:
    return len(job.result or "") + len(job.definition.text)
