"""A job from its acceptance to its end: what it waits for, and how it is stopped."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from warmfleet.controller.entities import Job, Schedule
from warmfleet.controller.events import describe_error
from warmfleet.controller.fleets.pool_role import PoolRole, pool_of
from warmfleet.model.records import Verdict
from warmfleet.model.statuses import JOB_CHANGES, JobStatus, legal_change
from warmfleet.policy.demand import shortfall

if TYPE_CHECKING:
    from warmfleet.controller.core import Core

logger = logging.getLogger(__name__)


class Jobs:
    def __init__(self, core: Core) -> None:
        self._core = core
        # The unfinished jobs of each key, oldest first. Only the first may run.
        self.by_key: dict[str, list[Job]] = {}
        self.by_run: dict[str, dict[int, Job]] = {}
        self.reserved: dict[int, Schedule] = {}

    def pool(self, job: Job) -> PoolRole | None:
        fleet = self._core.state.fleets.get(job.pool_id)
        return None if fleet is None else pool_of(fleet)

    def set_status(self, job: Job, status: JobStatus, reason: str | None = None) -> None:
        job.status, job.reason = legal_change(JOB_CHANGES, job.status, status), reason
        self._core.state.save_job(job)

    def register(self, job: Job) -> None:
        """Enter an unfinished job, new or restored, in every index."""
        core = self._core
        core.state.jobs[job.id] = job
        if job.key is not None:
            self.by_key.setdefault(job.key, []).append(job)
        if job.lane and job.parent_id is None:
            self.by_run.setdefault(job.lane, {})[job.id] = job
        if job.kind in ("batch", "reservation"):
            job.dependents = {}
        if job.kind == "reservation":
            self.reserved[job.id] = Schedule()
        if (holder_id := job.parent_id or job.reservation) is not None:
            job.holder = core.state.jobs[holder_id]
            assert job.holder.dependents is not None
            job.holder.dependents[job.id] = job
        if pool := self.pool(job):
            pool.jobs[job.id] = job
            if job.kind == "batch":
                pool.batches[job.id] = job
            core.reconciler.jobs_changed(pool.fleet)
        self.watch_deadline(job)

    def watch_deadline(self, job: Job) -> None:
        if job.deadline_timer is not None:
            job.deadline_timer.cancel()
            job.deadline_timer = None
        if job.deadline_at is not None:
            verdict = Verdict(JobStatus.FAILED, "It was not done by its deadline.", timed_out=True)
            job.deadline_timer = self._core.clock.call_at(job.deadline_at, self.stop, job, verdict)

    def proceed(self, job: Job) -> None:
        """Put a job that is not running wherever it must wait next."""
        if job.verdict is not None or job.status.ended:
            return
        try:
            self._route(job)
        except Exception as error:
            # It is already stored, so an error here would return at every start.
            logger.exception("Job %d cannot be scheduled", job.id)
            self.stop(job, Verdict(JobStatus.FAILED_PRECHECKS, f"It cannot be scheduled: {describe_error(error)}"))

    def refuse_if_too_large(self, job: Job, schedule: Schedule) -> bool:
        gap = schedule.reserved and shortfall(job.demand, [schedule.reserved.shape], 1)
        if gap:
            self.stop(job, Verdict(JobStatus.FAILED_NO_RESOURCE, f"It can never run on its reserved worker: {gap}."))
        return bool(gap)

    def _route(self, job: Job) -> None:
        core = self._core
        if job.key is not None and (first := self.by_key[job.key][0]) is not job:
            self.set_status(job, job.status, f"It waits until job {first.id}, which it replaces, has stopped.")
        elif core.clock.now() < job.not_before:
            job.timer = core.clock.call_at(job.not_before, self.proceed, job)
        elif job.kind == "batch":
            core.batches.start(job)
        elif (pool := self.pool(job)) is None:
            core.one_off.request(job)
        elif pool.fleet.failed:
            self.stop(job, core.versions.verdict(pool.fleet))
        elif job.reservation is not None:
            if not self.refuse_if_too_large(job, self.reserved[job.reservation]):
                core.dispatcher.enqueue(job, self.reserved[job.reservation])
        elif gap := pool.shortfall(job.demand):
            self.stop(job, Verdict(JobStatus.FAILED_NO_RESOURCE, gap))
        else:
            core.dispatcher.enqueue(job, pool.schedule)
            # The pool may have shrunk to nothing while the job waited elsewhere.
            core.reconciler.jobs_changed(pool.fleet)

    def stop(self, job: Job, verdict: Verdict) -> None:
        """End the job as soon as nothing of it runs. The first verdict stands."""
        if job.status.ended or job.verdict is not None:
            return
        job.verdict = verdict
        self._core.dispatcher.withdraw(job)
        if job.dependents or job.attempt:
            self.set_status(job, JobStatus.CANCELLING, verdict.reason)
        if job.dependents:
            status = verdict.status if job.kind == "reservation" else JobStatus.CANCELLED
            passed_on = Verdict(status, f"Its {job.kind} {job.id} ended: {verdict.reason}")
            for dependent in list(job.dependents.values()):
                self.stop(dependent, passed_on)
        else:
            self.wind_up(job)

    def wind_up(self, job: Job) -> None:
        """Go on with stopping a job that has no dependents left."""
        assert job.verdict is not None
        if job.attempt is None:
            self.finish_as_told(job)
        else:
            self._core.attempts.stop(job)

    def finish_as_told(self, job: Job) -> None:
        assert job.verdict is not None
        job.timed_out = job.verdict.timed_out
        self.finish(job, job.verdict.status, job.verdict.reason)

    def finish(self, job: Job, status: JobStatus, reason: str | None = None) -> None:
        core = self._core
        job.ended_at = core.clock.now()
        self.set_status(job, status, reason)
        for timer in (job.timer, job.deadline_timer):
            if timer is not None:
                timer.cancel()
        core.state.retire_job(job)
        core.metrics.job_ended(job)
        self.reserved.pop(job.id, None)
        if job.lane and job.parent_id is None:
            del self.by_run[job.lane][job.id]
            if not self.by_run[job.lane]:
                del self.by_run[job.lane]
        if pool := self.pool(job):
            del pool.jobs[job.id]
            pool.batches.pop(job.id, None)
            core.reconciler.jobs_changed(pool.fleet)
        if job.kind == "batch":
            core.batches.forget(job)
        if job.pool is None:
            core.one_off.release(job)
        self._leave_holder(job)
        self._make_way(job)

    def _leave_holder(self, job: Job) -> None:
        holder, job.holder = job.holder, None
        if holder is None or holder.dependents is None:
            return
        del holder.dependents[job.id]
        if holder.kind == "batch":
            self._core.batches.item_ended(holder, job)
        if holder.verdict is not None and not holder.dependents and not holder.status.ended:
            self.wind_up(holder)

    def _make_way(self, job: Job) -> None:
        if job.key is None:
            return
        line = self.by_key[job.key]
        was_first = line[0] is job
        line.remove(job)
        if not line:
            del self.by_key[job.key]
        elif was_first:
            if line[0].status is JobStatus.PENDING:
                self.set_status(line[0], JobStatus.PENDING)
            self.proceed(line[0])
