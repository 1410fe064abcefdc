"""What it means for jobs when a pool or one of its workers changes."""

from dataclasses import dataclass

from warmfleet.controller.jobs.allocator import Allocator
from warmfleet.controller.jobs.attempts import Attempts
from warmfleet.controller.jobs.kind import too_large_for_pool
from warmfleet.controller.jobs.lifecycle import Jobs
from warmfleet.controller.jobs.queues import Queues
from warmfleet.controller.state.entities import Fleet, Job, Replica
from warmfleet.controller.state.events import (
    PoolArranged,
    PoolRefusesJobs,
    ReplicaChanged,
    ReplicaLost,
    ReplicaStopFailed,
    ReplicaStopped,
)
from warmfleet.controller.state.memory import State
from warmfleet.model.records import Shape
from warmfleet.model.statuses import JobStatus
from warmfleet.policy.workers import Worker


@dataclass(eq=False)
class PoolChanges:
    _state: State
    _queues: Queues
    _allocator: Allocator
    _jobs: Jobs
    _attempts: Attempts

    def on_replica_changed(self, event: ReplicaChanged) -> None:
        if event.replica.fleet.kind == "pool":
            self._update_worker(event.replica)

    def on_pool_arranged(self, event: PoolArranged) -> None:
        fleet, pool = event.fleet, self._queues.pool(event.fleet)
        self._refuse_what_cannot_fit(fleet)
        for replica in fleet.replicas.values():
            self._update_worker(replica)
        if pool.announced != (pool.queued, pool.running):
            pool.announced = (pool.queued, pool.running)
            self._state.announce(fleet)

    def on_pool_refuses_jobs(self, event: PoolRefusesJobs) -> None:
        for job in list(self._queues.pool(event.fleet).jobs.values()):
            if not event.only_waiting or _has_no_worker(job):
                self._jobs.stop(job, event.verdict)

    def on_replica_lost(self, event: ReplicaLost) -> None:
        if event.out_of_memory:
            _suspect_jobs(event.replica)
        self._stop_attempts(event.replica, event.reason)

    def on_replica_stop_failed(self, event: ReplicaStopFailed) -> None:
        for allocation in event.replica.allocations.values():
            if allocation.job.runs_on_agent:
                self._allocator.explain_wait(allocation.job, event.replica)

    def on_replica_stopped(self, event: ReplicaStopped) -> None:
        replica = event.replica
        self._stop_attempts(replica, replica.reason or "It was stopped.")
        # A reservation lets go of the worker by itself, when the last of its jobs has ended.
        while running := [each for each in replica.allocations.values() if each.job.runs_on_agent]:
            self._attempts.end_node(running[0], "lost")

    def _stop_attempts(self, replica: Replica, reason: str) -> None:
        for allocation in list(replica.allocations.values()):
            if not allocation.node.ended:
                if allocation.attempt.held:
                    self._attempts.begin_held(allocation.job)  # nobody can tell any more whether it has run
                self._jobs.kind_of(allocation.job).worker_lost(allocation, reason)

    def _update_worker(self, replica: Replica) -> None:
        """Offer the worker to its pool's queue, or take it away."""
        fleet = replica.fleet
        if replica.shape is None:
            return
        if replica.worker is None:
            replica.worker = Worker(replica.id, replica.shape, outdated=replica.outdated)
            _remember_shape(replica, replica.shape)
        accepting = (
            replica.ready
            and replica.reporting
            and replica.template == fleet.wanted_version.template
            and replica.id not in fleet.cordoned
        )
        if accepting != replica.worker.accepting:
            replica.worker.accepting = accepting
            self._queues.worker_changed(self._queues.pool(fleet).schedule, replica.worker)

    def _refuse_what_cannot_fit(self, fleet: Fleet) -> None:
        """Fail the waiting jobs that a new version, or a first look at a real worker, has shown to be too large."""
        pool = self._queues.pool(fleet)
        limits = [(version.number, fleet.worker_shapes(version)) for version in fleet.possible_versions()]
        if limits == pool.checked_against:
            return
        pool.checked_against = limits
        verdicts = {demand: too_large_for_pool(demand, fleet) for demand in {job.demand for job in pool.jobs.values()}}
        for job in list(pool.jobs.values()):
            if (verdict := verdicts[job.demand]) and job.attempt is None and job.reservation is None:
                self._jobs.stop(job, verdict)


def _suspect_jobs(replica: Replica) -> None:
    """Mark the attempts on a worker that ran out of memory."""
    suspects = [each for each in replica.allocations.values() if each.job.runs_on_agent]
    for each in suspects:
        # A job that was never seen to run may have been sent to a worker that was already dead, but hardly twice.
        ran = each.job.status is JobStatus.RUNNING or each.job.must_run_alone
        each.attempt.out_of_memory = "alone" if ran and len(suspects) == 1 else each.attempt.out_of_memory or "shared"


def _remember_shape(replica: Replica, shape: Shape) -> None:
    # A backend that chose among alternatives does not say which it took.
    if len(replica.choices) == 1:
        shapes, key = replica.fleet.measured_shapes, (replica.template, replica.choices[0])
        shapes[key] = max(shapes.get(key, shape), shape, key=lambda each: (each.devices, each.cpus, each.memory_gib))


def _has_no_worker(job: Job) -> bool:
    """Whether neither the job nor any item of it runs. A job that another holds ends with its holder."""
    items = (job.dependents or {}).values()
    return job.attempt is None and job.holder is None and not any(item.attempt for item in items)
