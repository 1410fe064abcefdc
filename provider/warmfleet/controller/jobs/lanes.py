"""Keep a worker supplied with short jobs, so that it never waits for an exchange and a commit between two of them.

A lane is a share of a worker in which jobs run one after another. It opens when the dispatcher starts a job whose like
have been short, and closes with its last job. Each job in it has an attempt and an allocation as usual, so everything
that keeps a job from running in two places applies. The attempt is only marked as `held` until the agent starts it.
"""

from dataclasses import dataclass
from itertools import islice

from warmfleet.controller.jobs.allocator import Allocator
from warmfleet.controller.jobs.attempts import Attempts
from warmfleet.controller.jobs.queues import Queues
from warmfleet.controller.state.entities import Job, Lane
from warmfleet.controller.state.memory import State
from warmfleet.model.limits import MIB
from warmfleet.policy.placement import BACKFILL_DEPTH
from warmfleet.policy.queue import JobQueue

# Of the items that are added to a lane at once, which all travel in one answer.
_RUN_BYTES = 2 * MIB


@dataclass(eq=False)
class Lanes:
    _state: State
    _queues: Queues
    _allocator: Allocator
    _attempts: Attempts

    def open(self, job: Job) -> None:
        """Put a run of like jobs behind one that has just been placed. Together they are its DAG run's turn."""
        if job.definition.pace.run_length() == 1 or not job.allocations or not may_be_held(job):
            return
        if len(job.history) > 1:
            return  # it may have brought its last worker down, and must not take a run with it
        queue, allocation = self._queues.schedule_of(job).queue, job.allocations[0]
        if allocation.worker.outdated or queue.outranks(job.priority):
            return
        length = job.definition.pace.run_length(queue.rivals(job.priority, job.run_key))
        if length > 1 and self._next_like(job, queue, in_turn=True):
            self._fill(self._allocator.open_lane(allocation), length, in_turn=True)

    def top_up(self, lane: Lane) -> None:
        """Replace the jobs that have ended in a lane, unless another job should have the lane's share first."""
        if not (lane.allocations and lane.worker.accepting) or lane.replica.lost:
            return
        job = lane.first
        queue = self._queues.schedule_of(job).queue
        if not (queue.outranks(job.priority) or queue.rivals(job.priority, job.run_key)):
            self._fill(lane, job.definition.pace.run_length(), in_turn=False)

    def must_yield(self, lane: Lane) -> bool:
        """Whether a job of a higher priority is waiting, so that the lane's held jobs must be given back at once."""
        return self._queues.schedule_of(lane.first).queue.outranks(lane.first.priority)

    def _fill(self, lane: Lane, length: int, *, in_turn: bool) -> None:
        model, room = lane.first, _RUN_BYTES
        queue = self._queues.schedule_of(model).queue
        while len(lane.allocations) < length and room > 0 and (job := self._next_like(model, queue, in_turn=in_turn)):
            room -= job.span[1] - job.span[0] if job.span else 0
            self._queues.withdraw(job)
            self._attempts.hold(job, lane)

    def _next_like(self, model: Job, queue: JobQueue, *, in_turn: bool) -> Job | None:
        """Return the next job of the model's DAG run, if that may follow the model.

        The items of one run's batches are mixed in the queue, so a batch's turn passes over those of the others.
        """
        for job_id in islice(queue.of_run(model.priority, model.run_key), BACKFILL_DEPTH):
            job = self._state.jobs[job_id]
            if job.definition is model.definition and job.parent_id == model.parent_id:
                # A job that has been tried before runs alone, since it may be what brought its worker down.
                return None if job.history else job
            if not (in_turn and job.parent_id and model.parent_id):
                break
        return None


def may_be_held(job: Job) -> bool:
    """Whether jobs like this one lose nothing by waiting on a worker.

    If the worker is lost, nobody can tell which of its held jobs have run, so each must be allowed to run again.
    """
    rules, batch = job.definition.rules, job.definition.batch
    return (
        job.variant in ("command", "function")
        and job.demand.nodes == 1
        and rules.recovers
        # Held items would use up the allowance, and leave other workers idle.
        and (batch is None or batch.max_concurrency is None)
    )
