"""One start of a job: seating it on workers, hearing how each node ends, and deciding what follows.

A seat is given up only on proof that nothing of it runs: the agent's word, or the backend's that the worker is gone.
A job starts again only when all its seats are, which is why it never runs in two places.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from warmfleet.controller.entities import Job, Replica, Schedule, Seat
from warmfleet.controller.fleets.pool_role import pool_of
from warmfleet.model.records import AttemptRecord, NodeRecord, Outcome, Verdict
from warmfleet.model.statuses import JobStatus
from warmfleet.policy.placement import Seats
from warmfleet.policy.retries import back_off, next_try
from warmfleet.policy.workers import Worker
from warmfleet.store.logs import job_log

if TYPE_CHECKING:
    from warmfleet.controller.core import Core

# The agent enforces a time limit first, from the moment that the job really starts.
_AGENT_HEAD_START_SECONDS = 2


class Attempts:
    def __init__(self, core: Core) -> None:
        self._core = core

    def start(self, job: Job, schedule: Schedule, seats: Seats) -> None:
        core, now = self._core, self._core.clock.now()
        nodes = [NodeRecord(replica_id=worker.id, share=share) for worker, share in seats]
        job.history += (AttemptRecord(started_at=now, nodes=nodes),)
        job.result = job.outputs = None
        job.overtaken = 0
        if job.parent_id is None:
            nodes[0].log_base = core.one_off.close_preamble(job)
        if job.started_at is None:
            job.started_at = now
            core.metrics.wait_seconds.observe(now - job.submitted_at)
        core.jobs.set_status(job, JobStatus.RUNNING if job.kind == "reservation" else JobStatus.STARTING)
        self.seat(job, schedule)
        if job.holder is not None and job.holder.kind == "batch":
            core.batches.item_started(job.holder, job)

    def seat(self, job: Job, schedule: Schedule) -> None:
        """Book the attempt under way, which is new or has been restored."""
        core, attempt = self._core, job.history[-1]
        fleet = core.state.fleets[job.pool_id]
        for rank, node in enumerate(attempt.nodes):
            if node.ended:
                continue
            replica = fleet.replicas[node.replica_id]
            worker = schedule.reserved or replica.worker
            assert worker is not None
            worker.take(node.share)
            core.dispatcher.worker_changed(schedule, worker)
            key = f"{job.id}.{len(job.history)}.{rank}"
            replica.seats[key] = Seat(key, job, attempt, rank, replica, worker, schedule)
            if job.kind == "reservation":
                own = core.jobs.reserved[job.id]
                own.reserved = Worker(worker.id, worker.shape)
                own.reserved.accepting = job.verdict is None
                core.dispatcher.worker_changed(own, own.reserved)
                for waiting in list((job.dependents or {}).values()):
                    core.jobs.refuse_if_too_large(waiting, own)
            else:
                core.feed.notify(replica)
        pool_of(fleet).running += 1
        core.dispatcher.running += job.kind != "reservation"
        core.reconciler.jobs_changed(fleet)
        if (limit := job.definition.timeout) is not None:
            job.timer = core.clock.call_at(attempt.started_at + limit + _margin(job), self._overdue, job)

    def stop(self, job: Job) -> None:
        attempt = job.history[-1]
        attempt.stopping = True
        self._core.state.save_job(job)
        for seat in self._seats(job):
            if job.kind == "reservation":
                self.end_node(seat, "stopped")
            else:
                self._core.feed.notify(seat.replica)
        for seat in self._seats(job):
            if seat.replica.lost:
                self._explain_wait(job, seat.replica)

    def end_node(
        self,
        seat: Seat,
        outcome: Outcome,
        reason: str | None = None,
        exit_code: int | None = None,
        signal: str | None = None,
    ) -> None:
        core, job, attempt = self._core, seat.job, seat.attempt
        del seat.replica.seats[seat.key]
        seat.node.ended = True
        seat.worker.release(seat.node.share)
        core.dispatcher.worker_changed(seat.schedule, seat.worker)
        if seat.replica.ending is not None:
            core.reconciler.wake(seat.replica.fleet)
        # The other ranks often fail of a lost one before its loss is noticed, so the loss counts as the cause.
        if outcome != "succeeded" and (attempt.outcome is None or outcome == "lost"):
            attempt.outcome, attempt.exit_code, attempt.signal = outcome, exit_code, signal
            if outcome not in ("lost", "stopped") or attempt.reason is None:
                where = f"Rank {seat.rank}: " if len(attempt.nodes) > 1 else ""
                attempt.reason = where + (reason or _describe(outcome, exit_code, signal))
        if all(node.ended for node in attempt.nodes):
            self._conclude(job, attempt, seat.replica)
        elif attempt.outcome is not None:
            self.stop(job)
        else:
            core.state.save_job(job)

    def worker_lost(self, replica: Replica, reason: str) -> None:
        core, cause = self._core, f"Worker {replica.id} was lost: {reason}"
        for seat in list(replica.seats.values()):
            job = seat.job
            if job.kind == "reservation":
                core.jobs.stop(job, Verdict(JobStatus.FAILED, f"The reserved worker {replica.id} was lost: {reason}"))
            elif not seat.node.ended:
                seat.attempt.reason = seat.attempt.reason or cause
                self.stop(job)

    def worker_lingers(self, replica: Replica) -> None:
        for seat in replica.seats.values():
            if seat.job.kind != "reservation":
                self._explain_wait(seat.job, replica)

    def worker_gone(self, replica: Replica) -> None:
        self.worker_lost(replica, replica.reason or "It was stopped.")
        while running := [seat for seat in replica.seats.values() if seat.job.kind != "reservation"]:
            self.end_node(running[0], "lost")

    def _explain_wait(self, job: Job, replica: Replica) -> None:
        recovers = job.verdict is None and job.definition.rules.recovery.strategy != "none"
        cause = job.verdict.reason if job.verdict else job.history[-1].reason
        stuck = f" {replica.reason}" if replica.stopping and replica.retries else ""
        wait = f"It waits until the backend confirms that worker {replica.id} is gone.{stuck}"
        self._core.jobs.set_status(job, JobStatus.RECOVERING if recovers else job.status, f"{cause} {wait}")

    def _seats(self, job: Job) -> list[Seat]:
        attempt = job.attempt
        if attempt is None:
            return []
        replicas = self._core.state.fleets[job.pool_id].replicas
        return [
            replicas[node.replica_id].seats[f"{job.id}.{len(job.history)}.{rank}"]
            for rank, node in enumerate(attempt.nodes)
            if not node.ended
        ]

    def _overdue(self, job: Job) -> None:
        if job.kind == "reservation":
            self._core.jobs.stop(job, Verdict(JobStatus.FAILED, _over_limit(job), timed_out=True))
        elif not (attempt := job.history[-1]).stopping:
            attempt.overdue = True
            self.stop(job)

    def _conclude(self, job: Job, attempt: AttemptRecord, replica: Replica) -> None:
        core, now = self._core, self._core.clock.now()
        attempt.ended_at = now
        if job.timer is not None:
            job.timer.cancel()
            job.timer = None
        pool_of(replica.fleet).running -= 1
        core.reconciler.jobs_changed(replica.fleet)
        if job.kind != "reservation":
            core.dispatcher.attempt_ended()
            core.metrics.run_seconds.observe(now - attempt.started_at)
        core.logs.forget(job_log(job.id, len(job.history)))
        if attempt.outcome in ("stopped", "lost") and attempt.overdue:
            attempt.outcome = "timed_out"
        if attempt.outcome == "timed_out":
            attempt.reason = _over_limit(job)
        if attempt.outcome is None:
            attempt.exit_code, attempt.reason = 0, None
            core.jobs.finish(job, JobStatus.SUCCEEDED)
        elif job.verdict is not None:
            attempt.reason = job.verdict.reason
            core.jobs.finish_as_told(job)
        else:
            self._retry_or_fail(job, attempt, attempt.outcome)

    def _retry_or_fail(self, job: Job, attempt: AttemptRecord, outcome: Outcome) -> None:
        core, rules = self._core, job.definition.rules
        step = next_try(outcome, attempt.exit_code, rules, job.recoveries, job.restarts)
        lost = outcome in ("lost", "stopped")
        if step is None:
            job.timed_out = outcome == "timed_out"
            note = f" That was the last of {len(job.history)} attempts." if len(job.history) > 1 else ""
            if lost and rules.recovery.strategy == "none":
                note = " It is not started again, as its job_recovery is none."
            status = JobStatus.FAILED_SETUP if outcome == "failed_setup" else JobStatus.FAILED
            core.jobs.finish(job, status, f"{attempt.reason}{note}")
            return
        job.recoveries += step == "recover"
        job.restarts += step == "restart"
        pause = 0 if lost else back_off(core.settings.retry_delay_seconds, job.restarts + job.recoveries)
        job.not_before = core.clock.now() + pause
        after = f" after a back-off of {pause:g} s" if pause else ""
        core.jobs.set_status(job, JobStatus.RECOVERING, f"{attempt.reason} It starts again{after}.")
        core.jobs.proceed(job)


def _margin(job: Job) -> float:
    return 0 if job.kind == "reservation" else _AGENT_HEAD_START_SECONDS


def _over_limit(job: Job) -> str:
    return f"It timed out: its time limit is {job.definition.timeout:g} s."


def _describe(outcome: Outcome, exit_code: int | None, signal: str | None) -> str:
    if outcome in ("lost", "stopped"):
        return "Its worker stopped it."
    subject = "Its setup" if outcome == "failed_setup" else "It"
    return f"{subject} was killed by {signal}." if signal else f"{subject} exited with code {exit_code}."
