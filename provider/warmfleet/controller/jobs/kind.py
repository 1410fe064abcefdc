"""The steps of a job's life that depend on its kind, as they are for a command or a function on a pool.

The classes in `kinds/` override what differs for a batch, a reservation and a one-off job.
"""

from dataclasses import dataclass
from typing import ClassVar

from warmfleet.controller.fleets.versions import job_verdict
from warmfleet.controller.jobs.allocator import Allocator
from warmfleet.controller.jobs.queues import Queues, Schedule
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Allocation, Fleet, Job
from warmfleet.controller.state.memory import State
from warmfleet.model.records import Verdict
from warmfleet.model.statuses import JobStatus
from warmfleet.policy.demand import Demand, shortfall

# The agent enforces a time limit first, from the moment that the job really starts.
_AGENT_HEAD_START_SECONDS = 2


def too_large_for_pool(demand: Demand, fleet: Fleet) -> Verdict | None:
    """Return the verdict for a job that no worker of this pool could ever run, even after a rollback."""
    if demand.one_whole_worker:
        return None
    gaps = [
        # A pool that has been resized to nothing is paused, and its jobs wait.
        shortfall(demand, list(fleet.worker_shapes(version).values()), version.section.max_replicas or demand.nodes)
        for version in fleet.possible_versions()
    ]
    if all(gaps):
        reason = f"It can never run on {fleet}: {gaps[0]}. Ask for less, or give the pool more."
        return Verdict(JobStatus.FAILED_NO_RESOURCE, reason)
    return None


def too_large_for_reservation(demand: Demand, schedule: Schedule) -> Verdict | None:
    if (worker := schedule.reserved) is None:
        return None
    if not worker.understands(demand):
        reason = (
            "It can never run on its reserved worker, whose agent is of an earlier release and lacks what it needs. "
            f"Replace the worker with `warmfleet pool down NAME --worker-id {worker.id}`, and reserve one again."
        )
        return Verdict(JobStatus.FAILED_NO_RESOURCE, reason)
    if gap := shortfall(demand, [worker.shape], 1):
        return Verdict(JobStatus.FAILED_NO_RESOURCE, f"It can never run on its reserved worker: {gap}.")
    return None


def describe_time_limit(job: Job) -> str:
    return f"It timed out: its time limit is {job.definition.timeout:g} s."


@dataclass(eq=False)
class Kind:
    _state: State
    _clock: Clock
    _queues: Queues
    _allocator: Allocator

    placed_status: ClassVar[JobStatus] = JobStatus.STARTING  # once it has its workers
    cancel_reason: ClassVar[str] = "It was cancelled on request."

    def registered(self, job: Job) -> None:
        """The job has been accepted, or restored after a restart."""

    def route(self, job: Job) -> Verdict | None:
        """Put a job that may run where it waits for a worker, or return the verdict if it never can run."""
        fleet = self._state.fleets[job.pool_id]
        if fleet.failed:
            return job_verdict(fleet)
        if job.reservation is None:
            verdict = too_large_for_pool(job.demand, fleet)
        else:
            verdict = too_large_for_reservation(job.demand, self._queues.schedule_of(job))
        if verdict is None:
            self._queues.enqueue(job)
        return verdict

    def output_offset(self, job: Job) -> int:
        """Return where the output of the attempt that is starting begins in its log."""
        return 0

    def booked(self, job: Job) -> None:
        """An attempt, new or restored, has been booked on its workers."""
        self._allocator.notify_agents(job)
        if (limit := job.definition.timeout) is not None:
            limit += job.definition.load_timeout or 0  # only the agent knows how long the loaders really took
            overdue_at = job.history[-1].started_at + limit + _AGENT_HEAD_START_SECONDS
            job.timer = self._clock.call_at(overdue_at, self._overdue, job)

    def stop_attempt(self, job: Job) -> None:
        self._allocator.request_stop(job)

    def worker_lost(self, allocation: Allocation, reason: str) -> None:
        """One of the attempt's workers is lost, though it may still be running the job."""
        attempt = allocation.attempt
        attempt.reason = attempt.reason or f"Worker {allocation.replica.id} was lost: {reason}"
        self.stop_attempt(allocation.job)

    def ended(self, job: Job) -> None:
        """The job has reached its final status."""

    def dependent_started(self, job: Job, dependent: Job) -> None:
        """An attempt has begun of a job that this one holds."""

    def dependent_returned(self, job: Job, dependent: Job) -> None:
        """The attempt of a job that this one holds has been taken back from its worker, before it started."""

    def dependent_recovering(self, job: Job, dependent: Job) -> None:
        """An attempt has failed of a job that this one holds, and another will follow."""

    def dependent_ended(self, job: Job, dependent: Job) -> None:
        """A job that this one held has ended."""

    def status_for_dependents(self, verdict: Verdict) -> JobStatus:
        """Return the status with which the jobs that it holds end when it is stopped with this verdict."""
        return JobStatus.CANCELLED

    def _overdue(self, job: Job) -> None:
        if not (attempt := job.history[-1]).stopping:
            attempt.overdue = True
            self.stop_attempt(job)
