"""One start of a job: beginning it on its workers, hearing how each node ends, and deciding what follows."""

from dataclasses import dataclass

from warmfleet.controller.jobs.allocator import Allocator
from warmfleet.controller.jobs.kind import describe_time_limit
from warmfleet.controller.jobs.lifecycle import Jobs
from warmfleet.controller.jobs.queues import Queues
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Allocation, Job, Lane
from warmfleet.controller.state.memory import State
from warmfleet.controller.state.metrics import Metrics
from warmfleet.model.records import AttemptRecord, NodeRecord, Outcome
from warmfleet.model.statuses import JobStatus
from warmfleet.policy.placement import Shares
from warmfleet.policy.retries import back_off, next_try
from warmfleet.settings import Settings
from warmfleet.store.logs import LogStore, job_log

_FAILURES = {"failed_setup": JobStatus.FAILED_SETUP, "bad_requirements": JobStatus.FAILED_PRECHECKS}


@dataclass(eq=False)
class Attempts:
    _state: State
    _clock: Clock
    _settings: Settings
    _logs: LogStore
    _metrics: Metrics
    _queues: Queues
    _allocator: Allocator
    _jobs: Jobs

    def start(self, job: Job, shares: Shares) -> None:
        """Begin a new attempt, with one node on each of these workers."""
        kind, now = self._jobs.kind_of(job), self._clock.now()
        nodes = [NodeRecord(replica_id=worker.id, share=share) for worker, share in shares]
        job.history += (AttemptRecord(started_at=now, nodes=nodes),)
        job.result = job.outputs = None
        job.overtaken = 0
        nodes[0].log_base = kind.output_offset(job)
        if job.started_at is None:
            job.started_at = now
            self._metrics.wait_seconds.observe(now - job.submitted_at)
        self._state.set_job_status(job, kind.placed_status)
        self.book(job)
        if job.holder is not None:
            self._jobs.kind_of(job.holder).dependent_started(job.holder, job)

    def book(self, job: Job) -> None:
        """Book the attempt under way, which is new or has been restored."""
        self._allocator.book(job)
        if not job.is_held:
            self._jobs.kind_of(job).booked(job)
        if all(allocation.is_alone for allocation in job.allocations):
            self._queues.count_attempt(job, 1)

    def hold(self, job: Job, lane: Lane) -> None:
        """Put a job's first attempt at the end of a lane. The job stays pending until `begin_held` or `take_back`."""
        node = NodeRecord(replica_id=lane.worker.id, share=lane.first.allocations[0].node.share, lane=lane.name)
        job.history = (AttemptRecord(started_at=self._clock.now(), nodes=[node], held=True),)
        self._state.save_job(job)
        self._allocator.book(job)
        job.allocations[0].unsent = True
        if job.holder is not None:
            self._jobs.kind_of(job.holder).dependent_started(job.holder, job)

    def begin_held(self, job: Job, ended_after: float | None = None) -> None:
        """Record that a held attempt has started, or may have. If it has also ended, give its length in seconds."""
        attempt = job.history[-1]
        attempt.held = False
        attempt.started_at = job.started_at = max(attempt.started_at, self._clock.now() - (ended_after or 0))
        self._metrics.wait_seconds.observe(job.started_at - job.submitted_at)
        if job.verdict is None:
            self._state.set_job_status(job, JobStatus.STARTING)
        else:
            self._state.save_job(job)
        if ended_after is None:
            self._jobs.kind_of(job).booked(job)

    def take_back(self, allocation: Allocation) -> None:
        """Undo a held attempt. Call this only with proof that it has not started, and never will."""
        job = allocation.job
        self._release(allocation)
        job.history = ()
        self._state.save_job(job)
        if job.holder is not None:
            self._jobs.kind_of(job.holder).dependent_returned(job.holder, job)
        if job.verdict is None:
            self._jobs.proceed(job)
        else:
            self._jobs.finish_with_verdict(job)

    def end_node(
        self,
        allocation: Allocation,
        outcome: Outcome,
        reason: str | None = None,
        exit_code: int | None = None,
        signal: str | None = None,
    ) -> None:
        """Record how a node has ended. Call this only with proof that nothing of the node runs."""
        job, attempt = allocation.job, allocation.attempt
        self._release(allocation)
        # The other ranks often fail because of a lost rank before its loss is noticed, so the loss counts as the cause.
        if outcome != "succeeded" and (attempt.outcome is None or outcome == "lost"):
            attempt.outcome, attempt.exit_code, attempt.signal = outcome, exit_code, signal
            if outcome not in ("lost", "stopped") or attempt.reason is None:
                where = f"Rank {allocation.rank}: " if len(attempt.nodes) > 1 else ""
                attempt.reason = where + (reason or _describe(outcome, exit_code, signal))
        if not job.allocations:
            self._conclude(job, attempt)
        elif attempt.outcome is not None:
            self._allocator.request_stop(job)
        else:
            self._state.save_job(job)

    def _release(self, allocation: Allocation) -> None:
        self._allocator.release(allocation)
        if not allocation.job.allocations and allocation.is_alone:
            self._queues.count_attempt(allocation.job, -1)

    def _conclude(self, job: Job, attempt: AttemptRecord) -> None:
        attempt.ended_at = now = self._clock.now()
        if job.timer is not None:
            job.timer.cancel()
            job.timer = None
        if job.runs_on_agent:
            self._metrics.run_seconds.observe(now - attempt.started_at)
        self._logs.forget(job_log(job.id, len(job.history)))
        if attempt.outcome in ("stopped", "lost") and attempt.overdue:
            attempt.outcome = "timed_out"
        elif attempt.outcome in ("stopped", "lost") and attempt.out_of_memory == "alone":
            attempt.outcome = "failed"
            attempt.reason = f"{attempt.reason} No other job was on that worker."
        if attempt.outcome == "timed_out":
            attempt.reason = describe_time_limit(job)
        if attempt.outcome is None:
            attempt.exit_code, attempt.reason = 0, None
            self._jobs.finish(job, JobStatus.SUCCEEDED)
        elif job.verdict is not None:
            attempt.reason = job.verdict.reason
            self._jobs.finish_with_verdict(job)
        else:
            self._retry_or_fail(job, attempt, attempt.outcome)

    def _retry_or_fail(self, job: Job, attempt: AttemptRecord, outcome: Outcome) -> None:
        rules = job.definition.rules
        step = next_try(outcome, attempt.exit_code, rules, job.recoveries, job.restarts)
        lost = outcome in ("lost", "stopped")
        if step is None:
            job.timed_out = outcome == "timed_out"
            note = f" That was the last of {len(job.history)} attempts." if len(job.history) > 1 else ""
            if lost and rules.recovery.strategy == "none":
                note = " It is not started again, as its job_recovery is none."
            status = _FAILURES.get(outcome, JobStatus.FAILED)
            self._jobs.finish(job, status, f"{attempt.reason}{note}")
            return
        job.recoveries += step == "recover"
        job.restarts += step == "restart"
        pause = 0 if lost else back_off(self._settings.retry_delay_seconds, job.restarts + job.recoveries)
        job.not_before = self._clock.now() + pause
        job.demand = job.demand._replace(alone=job.must_run_alone)
        after = f" after a back-off of {pause:g} s" if pause else ""
        where = ", with a worker to itself" if job.must_run_alone else ""
        self._state.set_job_status(job, JobStatus.RECOVERING, f"{attempt.reason} It starts again{after}{where}.")
        self._jobs.proceed(job)
        if job.holder is not None:
            self._jobs.kind_of(job.holder).dependent_recovering(job.holder, job)


def _describe(outcome: Outcome, exit_code: int | None, signal: str | None) -> str:
    if outcome in ("lost", "stopped"):
        return "Its worker stopped it."
    subject = "Its setup" if outcome == "failed_setup" else "It"
    return f"{subject} was killed by {signal}." if signal else f"{subject} exited with code {exit_code}."
