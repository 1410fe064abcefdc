"""The versions that requirements have been resolved to.

A worker resolves, since only it knows its Python and can reach the user's indexes. The controller keeps the first lock
that it is offered for each platform, and gives that to every worker that asks later. A fleet's version or a job names
its resolution, and keeps it for good. A new version or job takes the latest resolution of the same requirements, for as
long as that is fresh.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.definitions import uploads_of
from warmfleet.controller.state.entities import Job, Replica
from warmfleet.controller.state.events import ReplicaFailed
from warmfleet.controller.state.memory import State
from warmfleet.model.agent_protocol import LockAnswer, LockQuestion
from warmfleet.model.errors import ForbiddenError
from warmfleet.model.records import ResolutionRecord
from warmfleet.model.spec import Spec
from warmfleet.policy.resolutions import is_fresh, pins_everything, question_of
from warmfleet.store import tables
from warmfleet.store.sealing import Sealer
from warmfleet.system.locked_packages import packages_in


@dataclass(eq=False)
class Resolutions:
    _state: State
    _clock: Clock
    _sealer: Sealer
    _all: dict[str, ResolutionRecord] = field(default_factory=dict, init=False)
    _latest: dict[str, ResolutionRecord] = field(default_factory=dict, init=False)  # by question

    def restore(self, records: Iterable[ResolutionRecord]) -> None:
        for record in sorted(records, key=lambda record: record.created_at):
            self._all[record.id] = self._latest[record.question] = record

    def choose(self, spec: Spec, held: str | None = None) -> str | None:
        """Return the id of the resolution for a new version or job, which is `held` if that is still good for it."""
        if spec.requirements is None:
            return None
        now, question = self._clock.now(), self._sealer.digest("requirements", question_of(spec, uploads_of(spec)))
        for record in (self._all.get(held or ""), self._latest.get(question)):
            if record is not None and record.question == question and is_fresh(record, spec, now):
                return record.id
        record = ResolutionRecord(id=self._state.random_id() + question[:12], question=question, created_at=now)
        self._all[record.id] = self._latest[question] = record
        self._state.journal.write(record)
        return record.id

    def choose_for_job(self, spec: Spec, pool: Spec) -> str | None:
        """A job's requirements are resolved with its pool's variables and files too, which may name an index."""
        merged = {name: getattr(pool, name) | getattr(spec, name) for name in ("envs", "secrets", "file_mounts")}
        return self.choose(spec.model_copy(update={**merged, "workdir": spec.workdir or pool.workdir}))

    def is_stale(self, resolution: str | None, spec: Spec) -> bool:
        return resolution is not None and not is_fresh(self._all[resolution], spec, self._clock.now())

    def of_job(self, job: Job, spec: Spec, pool: Spec) -> str | None:
        """Return the id of the job's resolution. All its attempts, and all the items of a batch, get the same one."""
        if spec.requirements is None:
            return None
        owner = _owner(job)
        if owner.resolution is None:
            owner.resolution = self.choose_for_job(spec, pool)
            self._state.save_job(owner)
        return owner.resolution

    def answer(self, replica: Replica | None, question: LockQuestion) -> LockAnswer:
        """Keep the lock that a worker offers if it is the first for its platform, and return the lock that counts."""
        spec = None if replica is None else _spec_using(replica, question.resolution)
        if replica is None or spec is None or spec.read_requirements is None:
            raise ForbiddenError("Neither this replica nor any of its jobs has those requirements.")
        record = self._all[question.resolution]
        if question.lock is not None and question.platform not in record.locks:
            record.locks[question.platform] = question.lock
            if record.resolved_at is None:
                record.resolved_at = self._clock.now()
                record.pinned = pins_everything(spec, packages_in(question.lock))
            self._state.journal.write(record)
            self._state.announce(replica.fleet)
        lock = record.locks.get(question.platform)
        preferred = next(iter(record.locks.values()), "") if lock is None else ""
        return LockAnswer(requirements=spec.read_requirements, lock=lock, preferred=preferred)

    def packages(self, resolution: str | None) -> dict[str, tuple[str, ...]]:
        """Return the packages and their versions, for each platform that has been resolved."""
        locks = {} if resolution is None else self._all[resolution].locks
        return {platform: packages_in(lock) for platform, lock in locks.items()}

    def withdraw_all(self) -> int:
        """Have every new version and job resolve afresh. Return how many sets of requirements that concerns."""
        records = [record for record in self._all.values() if record.locks and not record.withdrawn]
        for record in records:
            self._withdraw(record.id)
        return len({record.question for record in records})

    def on_replica_failed(self, event: ReplicaFailed) -> None:
        if event.replica.has_bad_requirements:
            self._withdraw(event.replica.fleet.versions[event.replica.version].resolution)

    def on_bad_requirements(self, job: Job) -> None:
        self._withdraw(_owner(job).resolution)

    def prune(self, before: float) -> None:
        """Forget the resolutions that no version and no unfinished job names, if they are old or withdrawn."""
        used = {version.resolution for fleet in self._state.fleets.values() for version in fleet.versions.values()}
        used.update(job.resolution for job in self._state.jobs.values())
        for record in list(self._all.values()):
            latest = self._latest.get(record.question) is record
            if record.id not in used and (record.created_at < before or record.withdrawn or not latest):
                del self._all[record.id]
                if latest:
                    del self._latest[record.question]
                self._state.journal.delete(tables.resolutions, (record.id,), record)

    def _withdraw(self, resolution: str | None) -> None:
        """Keep a resolution from new versions and jobs, as when a file that it names has left its index."""
        if resolution is not None:
            self._all[resolution].withdrawn = True
            self._state.journal.write(self._all[resolution])


def _owner(job: Job) -> Job:
    return job.holder if job.holder is not None and job.holder.batch else job


def _spec_using(replica: Replica, resolution: str) -> Spec | None:
    if replica.fleet.versions[replica.version].resolution == resolution:
        return replica.spec
    jobs = (allocation.job for allocation in replica.allocations.values())
    return next((job.definition.task().spec for job in jobs if _owner(job).resolution == resolution), None)
