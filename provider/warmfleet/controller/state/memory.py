"""What the controller knows. Memory is the authority, and the database is its journal.

Saving a record stages it in the journal and announces it on the feed. Saving a fleet, a version or a replica also wakes
the fleet's reconciler. So no caller has to remember any of the three.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import SQLAlchemyError

from warmfleet.controller.state.entities import Fleet, Job, Replica, Version
from warmfleet.controller.state.events import EventBus, ReconcileWanted, ReplicaChanged
from warmfleet.controller.state.feed import Feed
from warmfleet.model.errors import NotFoundError, StaleError, UnavailableError
from warmfleet.model.identity import Owner
from warmfleet.model.limits import MIB
from warmfleet.model.records import EndedRunRecord, JobRecord
from warmfleet.model.statuses import JOB_CHANGES, JobStatus, legal_change
from warmfleet.store import queries, tables
from warmfleet.store.database import Identity, explain
from warmfleet.store.journal import Journal
from warmfleet.store.logs import LogStore

P = ParamSpec("P")
T = TypeVar("T")

# Jobs that have just ended are about to be asked for, so some stay in memory.
_RECENT_JOBS = 4000
_RECENT_BYTES = 16 * MIB


class State:
    def __init__(
        self,
        engine: Engine,
        identity: Identity,
        journal: Journal,
        events: EventBus,
        logs: LogStore,
        random_id: Callable[[], str],
    ) -> None:
        self._logs = logs
        self._engine = engine
        self._events = events
        self.identity = identity
        self.journal = journal
        self.feed = Feed(identity.boot)
        self.random_id = random_id
        self.fleets: dict[str, Fleet] = {}
        self.fleets_by_name: dict[str, Fleet] = {}
        self.replicas: dict[str, Replica] = {}  # by name, until confirmed gone
        self.jobs: dict[int, Job] = {}  # unfinished
        self.ended_runs: dict[str, EndedRunRecord] = {}
        self.recent: OrderedDict[int, Job] = OrderedDict()
        self._recent_bytes = 0

    def new_job_id(self) -> int:
        self.identity.last_job += 1
        return self.identity.last_job

    def new_fleet_id(self) -> str:
        # A removed fleet holds its id for as long as it is kept, and has logs for just that long.
        while (fleet_id := self.random_id()) in self.fleets or self._logs.has_fleet(fleet_id):
            pass
        return fleet_id

    def refuse_if_ended(self, owner: Owner | None) -> None:
        ended = None if owner is None else self.ended_runs.get(owner.key)
        if owner is not None and ended is not None and owner.generation <= ended.generation:
            raise StaleError(f"The {owner} has ended, so it can start nothing more. Clear it to run it again.")

    def fleet(self, fleet_id: str) -> Fleet:
        if fleet_id not in self.fleets:
            raise NotFoundError(f"There is no fleet with the id {fleet_id!r}. It may have been taken down.")
        return self.fleets[fleet_id]

    def add_fleet(self, fleet: Fleet) -> None:
        self.fleets[fleet.id] = self.fleets_by_name[fleet.name] = fleet

    def add_replica(self, replica: Replica) -> None:
        replica.fleet.replicas[replica.id] = self.replicas[replica.name] = replica

    def wake(self, fleet: Fleet, at: float = 0) -> None:
        """Ask for a step of the fleet's reconciler. Saving does this, so call it only for what is not stored."""
        if at < fleet.timer_at:
            self._events.publish(ReconcileWanted(fleet, at))

    def save_fleet(self, fleet: Fleet) -> None:
        self.save_fleet_status(fleet)
        self.wake(fleet)

    def save_fleet_status(self, fleet: Fleet) -> None:
        """Save without a wake-up, for the status is the result of a step and calls for no further one."""
        if not fleet.gone:
            self.journal.write(fleet)
            self.announce(fleet)

    def announce(self, fleet: Fleet) -> None:
        """Tell whoever watches the fleet that its view has changed."""
        fleet.revision = self.feed.publish("fleet", fleet.id)

    def save_version(self, fleet: Fleet, version: Version) -> None:
        self.journal.write(version)
        self.announce(fleet)
        self.wake(fleet)

    def save_replica(self, replica: Replica) -> None:
        if not replica.fleet.gone:
            self.journal.write(replica)
            self.announce(replica.fleet)
            self._events.publish(ReplicaChanged(replica))
            self.wake(replica.fleet)

    def set_job_status(self, job: Job, status: JobStatus, reason: str | None = None) -> None:
        job.status, job.reason = legal_change(JOB_CHANGES, job.status, status), reason
        self.save_job(job)

    def save_job(self, job: Job) -> None:
        self.journal.write(job)
        job.revision = self.feed.publish("job", job.id, listed=job.parent_id is None)
        self.feed.notify(("job_log", job.id))

    def drop_version(self, fleet: Fleet, version: Version) -> None:
        del fleet.versions[version.number]
        self.journal.delete(tables.versions, (fleet.id, version.number), version)

    def drop_past_replica(self, fleet: Fleet) -> Replica:
        replica = fleet.past.popleft()
        self.journal.delete(tables.replicas, (fleet.id, replica.id), replica)
        return replica

    def drop_fleet(self, fleet: Fleet) -> None:
        for replica in fleet.past:
            self.journal.delete(tables.replicas, (fleet.id, replica.id), replica)
        for version in fleet.versions.values():
            self.journal.delete(tables.versions, (fleet.id, version.number), version)
        self.journal.delete(tables.fleets, (fleet.id,), fleet)
        del self.fleets[fleet.id], self.fleets_by_name[fleet.name]
        fleet.gone = True
        self.announce(fleet)

    def retire_job(self, job: Job) -> None:
        """Move a job that has ended among the recent ones."""
        del self.jobs[job.id]
        self.recent[job.id] = job
        self._recent_bytes += _weight(job)
        while len(self.recent) > _RECENT_JOBS or self._recent_bytes > _RECENT_BYTES:
            self.forget_job(next(iter(self.recent)))
        self.feed.notify(("job_end", job.id))

    def forget_job(self, job_id: int) -> None:
        if job := self.recent.pop(job_id, None):
            self._recent_bytes -= _weight(job)

    def in_memory(self, job_id: int) -> Job | None:
        return self.jobs.get(job_id) or self.recent.get(job_id)

    async def job(self, job_id: int) -> JobRecord:
        """Return a job from memory or from the database, or raise `NotFoundError`."""
        return self.in_memory(job_id) or (await self.find_jobs([job_id]))[0]

    async def find_jobs(self, ids: Iterable[int]) -> list[JobRecord]:
        """Return these jobs in the order asked. An unfinished job is returned as the live `Job`."""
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

        await self.journal.settled()
        return await asyncio.to_thread(run)


def _weight(job: Job) -> int:
    return len(job.result or "") + len(job.definition.text)
