"""A job from its acceptance to its end: what it waits for, and how it is stopped."""

import logging
from dataclasses import dataclass, field

from warmfleet.controller.jobs.kind import Kind
from warmfleet.controller.jobs.queues import Queues
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Job, JobVariant
from warmfleet.controller.state.event_log import describe_error
from warmfleet.controller.state.events import EventBus, JobEnded
from warmfleet.controller.state.memory import State
from warmfleet.model.records import Verdict
from warmfleet.model.statuses import JobStatus

logger = logging.getLogger(__name__)

_PAST_DEADLINE = Verdict(JobStatus.FAILED, "It was not done by its deadline.", timed_out=True)


def unschedulable(job: Job, error: Exception) -> Verdict:
    """Log an unforeseen error, and return the verdict that fails this job alone.

    The job is already stored, so an error that got out would return at every start of the controller.
    """
    logger.error("Job %d cannot be scheduled", job.id, exc_info=error)
    return Verdict(JobStatus.FAILED_PRECHECKS, f"It cannot be scheduled: {describe_error(error)}")


def _ends_with_run(job: Job) -> bool:
    """An item ends with its batch. A workload is Airflow's to stop, and may run callbacks after its run's end."""
    return bool(job.run_key) and job.parent_id is None and not job.workload


@dataclass(eq=False)
class Jobs:
    _state: State
    _events: EventBus
    _clock: Clock
    _queues: Queues
    kinds: dict[JobVariant, Kind] = field(default_factory=dict, init=False)
    # The unfinished jobs of each key, oldest first. Only the first may run.
    by_key: dict[str, list[Job]] = field(default_factory=dict, init=False)
    # The unfinished jobs of each DAG run that must end with it.
    by_run: dict[str, dict[int, Job]] = field(default_factory=dict, init=False)

    def kind_of(self, job: Job) -> Kind:
        return self.kinds[job.variant]

    def accept(self, job: Job) -> None:
        """Store a new job, and put it where it waits."""
        self.register(job)
        self._state.save_job(job)
        self.proceed(job)

    def accept_as_done(self, job: Job, reason: str) -> None:
        """Store a new job that has nothing to run. Its pool never hears of it, and so may sleep on."""
        job.status, job.reason = JobStatus.SUCCEEDED, reason
        job.started_at = job.ended_at = self._clock.now()
        self._state.jobs[job.id] = job
        self._state.save_job(job)
        self._state.retire_job(job)
        self._events.publish(JobEnded(job))

    def register(self, job: Job) -> None:
        """Enter an unfinished job, new or restored, in every index."""
        self._state.jobs[job.id] = job
        if job.key is not None:
            self.by_key.setdefault(job.key, []).append(job)
        if _ends_with_run(job):
            self.by_run.setdefault(job.run_key, {})[job.id] = job
        if (holder_id := job.parent_id or job.reservation) is not None:
            job.holder = self._state.jobs[holder_id]
            assert job.holder.dependents is not None
            job.holder.dependents[job.id] = job
        self._queues.add(job)
        self.kind_of(job).registered(job)
        self.watch_deadline(job)

    def watch_deadline(self, job: Job) -> None:
        if job.deadline_timer is not None:
            job.deadline_timer.cancel()
            job.deadline_timer = None
        if job.deadline_at is not None:
            job.deadline_timer = self._clock.call_at(job.deadline_at, self.stop, job, _PAST_DEADLINE)

    def proceed(self, job: Job) -> None:
        """Put a job that is not running wherever it must wait next."""
        if job.verdict is not None or job.status.ended:
            return
        if job.key is not None and (first := self.by_key[job.key][0]) is not job:
            reason = f"It waits until job {first.id}, which it replaces, has stopped."
            self._state.set_job_status(job, job.status, reason)
        elif job.not_before and self._clock.now() < job.not_before:
            job.timer = self._clock.call_at(job.not_before, self._resume, job)
        elif verdict := self._route(job):
            self.stop(job, verdict)

    def stop(self, job: Job, verdict: Verdict) -> None:
        """End the job as soon as nothing of it runs. The first verdict stands."""
        if job.status.ended or job.verdict is not None:
            return
        job.verdict = verdict
        self._queues.withdraw(job)
        if job.dependents or job.attempt:
            self._state.set_job_status(job, JobStatus.CANCELLING, verdict.reason)
        if job.dependents:
            status = self.kind_of(job).status_for_dependents(verdict)
            passed_on = Verdict(status, f"Its {job.kind} {job.id} ended: {verdict.reason}")
            for dependent in list(job.dependents.values()):
                self.stop(dependent, passed_on)
        else:
            self._continue_stop(job)

    def finish_with_verdict(self, job: Job) -> None:
        assert job.verdict is not None
        job.timed_out = job.verdict.timed_out
        self.finish(job, job.verdict.status, job.verdict.reason)

    def finish(self, job: Job, status: JobStatus, reason: str | None = None) -> None:
        """Give a job of which nothing runs its final status, and let whatever waited for it go on."""
        job.ended_at, job.sealed_workload = self._clock.now(), None
        self._state.set_job_status(job, status, reason)
        for timer in (job.timer, job.deadline_timer):
            if timer is not None:
                timer.cancel()
        self._state.retire_job(job)
        if _ends_with_run(job):
            del self.by_run[job.run_key][job.id]
            if not self.by_run[job.run_key]:
                del self.by_run[job.run_key]
        self._queues.remove(job)
        self.kind_of(job).ended(job)
        self._events.publish(JobEnded(job))
        self._leave_holder(job)
        self._pass_key_on(job)

    def _route(self, job: Job) -> Verdict | None:
        try:
            return self.kind_of(job).route(job)
        except Exception as error:
            return unschedulable(job, error)

    def _resume(self, job: Job) -> None:
        """Proceed with a job that has waited outside the queue, during which its pool may have shrunk to nothing."""
        self.proceed(job)
        if job.queued and job.reservation is None:
            self._queues.note_activity(self._state.fleets[job.pool_id])

    def _continue_stop(self, job: Job) -> None:
        """Go on with stopping a job that holds no other job."""
        if job.attempt is None:
            self.finish_with_verdict(job)
        else:
            self.kind_of(job).stop_attempt(job)

    def _leave_holder(self, job: Job) -> None:
        holder, job.holder = job.holder, None
        if holder is None or holder.dependents is None:
            return
        del holder.dependents[job.id]
        self.kind_of(holder).dependent_ended(holder, job)
        if holder.verdict is not None and not holder.dependents and not holder.status.ended:
            self._continue_stop(holder)

    def _pass_key_on(self, job: Job) -> None:
        """Let the job that replaces this one run."""
        if job.key is None:
            return
        line = self.by_key[job.key]
        was_first = line[0] is job
        line.remove(job)
        if not line:
            del self.by_key[job.key]
        elif was_first:
            if line[0].status is JobStatus.PENDING:
                self._state.set_job_status(line[0], JobStatus.PENDING)
            self._resume(line[0])
