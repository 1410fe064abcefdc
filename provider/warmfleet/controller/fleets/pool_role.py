"""A fleet as a pool: sized by its queue, and never taking a worker from under a job."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from warmfleet.controller.entities import Fleet, Job, Replica, Schedule
from warmfleet.controller.fleets.role import Role, is_ready
from warmfleet.model.records import Shape, Verdict
from warmfleet.model.statuses import JobStatus
from warmfleet.model.views import Sample
from warmfleet.policy.autoscaling import POOL_UPSCALE_SECONDS, workers_wanted
from warmfleet.policy.demand import Demand, ceiling_of, fits, shortfall
from warmfleet.policy.rollout import resize
from warmfleet.policy.workers import Worker

if TYPE_CHECKING:
    from warmfleet.controller.core import Core

# Beyond the agent's own grace, for the last of a cancelled job's log to arrive.
_FAREWELL_SECONDS = 3


def pool_of(fleet: Fleet) -> PoolRole:
    assert isinstance(fleet.role, PoolRole)
    return fleet.role


class PoolRole(Role):
    upscale_seconds = POOL_UPSCALE_SECONDS
    noun = "worker"

    def __init__(self, core: Core, fleet: Fleet) -> None:
        super().__init__(core, fleet)
        self.schedule = Schedule()
        self.jobs: dict[int, Job] = {}  # unfinished, by rising id
        self.batches: dict[int, Job] = {}
        self.running = 0
        self._cordoned: set[int] = set()  # one too many, but still busy
        self._seen: dict[tuple[str, int], Shape] = {}  # by template and alternative
        self._checked: object = None
        self._announced = (0, 0)

    @property
    def queued(self) -> int:
        return len(self.jobs) - self.running - len(self.batches)

    def shapes(self) -> dict[int, Shape]:
        """What a worker of each usable alternative has, or may have."""
        version = self.fleet.wanted_version
        return {
            index: self._seen.get((version.template, index)) or ceiling_of(resources)
            for index, resources in enumerate(version.spec.resources)
            if index not in version.unusable
        }

    def shortfall(self, demand: Demand) -> str | None:
        if not demand.needs and demand.nodes == 1:
            return None
        # A pool that has been resized to nothing is paused, and its jobs wait.
        most = self.fleet.wanted_version.section.max_replicas or demand.nodes
        gap = shortfall(demand, list(self.shapes().values()), most)
        return gap and f"It can never run on {self.fleet}: {gap}. Ask for less, or give the pool more."

    def in_use(self) -> bool:
        return bool(self.jobs)

    def has_work_at_stake(self) -> bool:
        return self.running > 0

    def desired(self, target: int) -> int:
        version = self.fleet.wanted_version
        assert version.spec.pool is not None
        waiting = Counter(self.schedule.demands)
        for batch in self.batches.values():
            if batch.reservation is None:
                waiting[batch.demand] += self.core.batches.backlog(batch)
        busy = sum(bool(each.seats) and each.template == version.template for each in self.fleet.alive())
        return workers_wanted(version.spec.pool, target, busy, +waiting, next(iter(self.shapes().values())))

    def trial_size(self) -> int:
        return min(1, self.fleet.target)

    def arrange(self) -> None:
        fleet, replicas = self.fleet, self.core.replicas
        version = fleet.wanted_version
        current = []
        for replica in fleet.alive():
            if replica.template == version.template:
                current.append(replica)
            elif not replica.seats:
                replicas.retire(replica, f"Version {version.number} replaces it.")
        steps = resize(self.members(current), self.mix(version, fleet.target, current))
        self._cordoned = {each for each in steps.retire if fleet.replicas[each].seats}
        for replica_id in steps.retire:
            if replica_id not in self._cordoned:
                replicas.retire(fleet.replicas[replica_id], f"The pool needs only {fleet.target}.")
        suitable = self._make_room_for_misfit(current, may_launch=steps.launch.total > 0)
        self.core.launcher.add(fleet, version, steps.launch, suitable)
        self._refuse_what_cannot_fit()

    def publish(self) -> None:
        for replica in self.fleet.replicas.values():
            self.replica_changed(replica)
        if self._announced != (self.queued, self.running):
            self._announced = (self.queued, self.running)
            self.core.state.announce(self.fleet)

    def replica_changed(self, replica: Replica) -> None:
        if replica.shape is None:
            return
        if replica.worker is None:
            replica.worker = Worker(replica.id, replica.shape)
            self._learn(replica, replica.shape)
        accepting = (
            is_ready(replica)
            and replica.heard
            and replica.template == self.fleet.wanted_version.template
            and replica.id not in self._cordoned
        )
        if accepting != replica.worker.accepting:
            replica.worker.accepting = accepting
            self.core.dispatcher.worker_changed(self.schedule, replica.worker)

    def drain_seconds(self) -> float | None:
        return self.core.settings.stop_grace_seconds + _FAREWELL_SECONDS if self.fleet.removing else None

    def drained(self, replica: Replica) -> bool:
        return not replica.seats

    def turn_away(self, verdict: Verdict, *, only_waiting: bool = False) -> None:
        for job in list(self.jobs.values()):
            if not only_waiting or (job.attempt is None and job.holder is None and not _has_running_items(job)):
                self.core.jobs.stop(job, verdict)

    def close(self) -> bool:
        return not self.jobs

    def sample(self, now: float, ready: int) -> Sample:
        busy = sum(bool(replica.seats) for replica in self.fleet.replicas.values())
        queued = self.queued + sum(map(self.core.batches.backlog, self.batches.values()))
        return Sample(at=now, target=self.fleet.target, ready=ready, busy=busy, queued=queued)

    def _make_room_for_misfit(self, workers: list[Replica], *, may_launch: bool) -> set[int] | None:
        """If a waiting job fits only other alternatives than the workers there are, return those."""
        shapes = self.shapes()
        for demand in self.schedule.demands if len(shapes) > 1 else ():
            suitable = {index for index, shape in shapes.items() if fits(demand, shape)}
            unfit = [each for each in workers if not fits(demand, each.shape or shapes[each.choices[0]])]
            if not 0 < len(suitable) < len(shapes) or len(workers) - len(unfit) >= demand.nodes:
                continue
            full = self.fleet.target >= self.fleet.wanted_version.section.max_replicas
            spare = [each for each in unfit if is_ready(each) and each.ending is None and (full or not each.seats)]
            if spare and not may_launch:
                least_busy = min(spare, key=lambda each: len(each.seats))
                self.core.replicas.retire(least_busy, f"It makes room for a worker that has {demand}.")
            return suitable
        return None

    def _learn(self, replica: Replica, shape: Shape) -> None:
        # A backend that chose among alternatives does not say which it took.
        if len(replica.choices) == 1:
            key = (replica.template, replica.choices[0])
            known = self._seen.get(key, shape)
            self._seen[key] = max(known, shape, key=lambda each: (each.devices, each.cpus, each.memory_gib))

    def _refuse_what_cannot_fit(self) -> None:
        limits = (self.fleet.wanted, self.shapes())
        if limits != self._checked:
            self._checked = limits
            gaps = {demand: self.shortfall(demand) for demand in {job.demand for job in self.jobs.values()}}
            for job in list(self.jobs.values()):
                if (gap := gaps[job.demand]) and job.attempt is None and job.reservation is None:
                    self.core.jobs.stop(job, Verdict(JobStatus.FAILED_NO_RESOURCE, gap))


def _has_running_items(job: Job) -> bool:
    return any(item.attempt for item in (job.dependents or {}).values())
