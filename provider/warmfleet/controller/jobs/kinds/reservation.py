"""A reservation holds one whole worker, on which only the jobs that name it may run."""

from dataclasses import dataclass

from warmfleet.controller.jobs.attempts import Attempts
from warmfleet.controller.jobs.kind import Kind, describe_time_limit, too_large_for_reservation
from warmfleet.controller.jobs.lifecycle import Jobs
from warmfleet.controller.jobs.queues import Schedule
from warmfleet.controller.state.entities import Allocation, Job
from warmfleet.model.records import Verdict
from warmfleet.model.statuses import JobStatus
from warmfleet.policy.workers import Worker


@dataclass(eq=False)
class ReservationKind(Kind):
    _jobs: Jobs
    _attempts: Attempts

    placed_status = JobStatus.RUNNING
    cancel_reason = "The worker was released."

    def registered(self, job: Job) -> None:
        job.dependents = {}
        self._queues.reserved[job.id] = Schedule()

    def booked(self, job: Job) -> None:
        # To the pool the worker is now full. The reservation's own queue gets an empty copy of it.
        schedule = self._queues.reserved[job.id]
        for allocation in job.allocations:
            worker = allocation.worker
            schedule.reserved = Worker(worker.id, worker.shape, outdated=worker.outdated)
            schedule.reserved.accepting = job.verdict is None
            self._queues.worker_changed(schedule, schedule.reserved)
        for waiting in list((job.dependents or {}).values()):
            if verdict := too_large_for_reservation(waiting.demand, schedule):
                self._jobs.stop(waiting, verdict)
        if (limit := job.definition.timeout) is not None:
            overdue = Verdict(JobStatus.FAILED, describe_time_limit(job), timed_out=True)
            job.timer = self._clock.call_at(job.history[-1].started_at + limit, self._jobs.stop, job, overdue)

    def stop_attempt(self, job: Job) -> None:
        # It has no process, and its jobs have ended by now, so there is no proof to wait for.
        job.history[-1].stopping = True
        for allocation in job.allocations:
            self._attempts.end_node(allocation, "stopped")

    def worker_lost(self, allocation: Allocation, reason: str) -> None:
        verdict = Verdict(JobStatus.FAILED, f"The reserved worker {allocation.replica.id} was lost: {reason}")
        self._jobs.stop(allocation.job, verdict)

    def ended(self, job: Job) -> None:
        del self._queues.reserved[job.id]

    def status_for_dependents(self, verdict: Verdict) -> JobStatus:
        return verdict.status
