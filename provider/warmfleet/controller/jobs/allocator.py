"""Book an attempt's nodes on workers, ask them to stop, and release them.

An allocation is released only on proof that nothing of it runs: the agent's word, or the backend's word that the worker
is gone. A job starts again only when all its allocations are released, which is why it never runs in two places.
"""

from dataclasses import dataclass

from warmfleet.controller.jobs.queues import Queues
from warmfleet.controller.replicas.metering import Metering
from warmfleet.controller.state.entities import Allocation, Job, Lane, Replica
from warmfleet.controller.state.memory import State
from warmfleet.model.statuses import JobStatus


@dataclass(eq=False)
class Allocator:
    _state: State
    _queues: Queues
    _metering: Metering

    def book(self, job: Job) -> None:
        """Take the shares of their workers that the open nodes of the job's latest attempt need."""
        attempt, schedule = job.history[-1], self._queues.schedule_of(job)
        replicas = self._state.fleets[job.pool_id].replicas
        for rank, node in enumerate(attempt.nodes):
            if node.ended:
                continue
            replica = replicas[node.replica_id]
            worker = schedule.reserved or replica.worker
            assert worker is not None
            allocation = Allocation(f"{job.id}.{len(job.history)}.{rank}", job, attempt, rank, replica, worker)
            replica.allocations[allocation.key] = allocation
            job.allocations += (allocation,)
            if node.lane is not None:
                self._join_lane(allocation, node.lane)
            if allocation.is_alone:
                worker.take(node.share)
                self._metering.take(allocation)
                self._queues.worker_changed(schedule, worker)

    def open_lane(self, allocation: Allocation) -> Lane:
        """Let other jobs line up behind this one, for its share."""
        allocation.node.lane = allocation.key
        self._state.save_job(allocation.job)
        return self._join_lane(allocation, allocation.key)

    def _join_lane(self, allocation: Allocation, name: str) -> Lane:
        replica = allocation.replica
        if (lane := replica.lanes.get(name)) is None:
            lane = replica.lanes[name] = Lane(name, replica, allocation.worker)
            self._queues.schedule_of(allocation.job).lanes[lane] = None
        lane.allocations[allocation.key], allocation.lane = allocation, lane
        return lane

    def release(self, allocation: Allocation) -> None:
        job, replica = allocation.job, allocation.replica
        del replica.allocations[allocation.key]
        job.allocations = tuple(each for each in job.allocations if each is not allocation)
        allocation.node.ended = True
        if (lane := allocation.lane) is not None:
            del lane.allocations[allocation.key]
            if lane.allocations:
                if lane.first.work is not job.work:
                    self._metering.pass_on(allocation, lane.first)
                return
            del replica.lanes[lane.name], self._queues.schedule_of(job).lanes[lane]
        allocation.worker.release(allocation.node.share)
        self._metering.release(allocation)
        self._queues.worker_changed(self._queues.schedule_of(job), allocation.worker)
        if not replica.phase.active:
            self._state.wake(replica.fleet)

    def notify_agents(self, job: Job) -> None:
        """End the long polls of the job's agents, so that they get their new orders."""
        for allocation in job.allocations:
            self._state.feed.notify(allocation.replica)

    def request_stop(self, job: Job) -> None:
        """Have the agents stop every node of the attempt under way."""
        job.history[-1].stopping = True
        self._state.save_job(job)
        self.notify_agents(job)
        for allocation in job.allocations:
            if allocation.replica.lost:
                self.explain_wait(job, allocation.replica)

    def explain_wait(self, job: Job, replica: Replica) -> None:
        """Say in the job's reason that it waits for proof that a lost worker is gone."""
        recovers = job.verdict is None and job.definition.rules.recovery.strategy != "none"
        recovers &= job.history[-1].out_of_memory != "alone"
        cause = job.verdict.reason if job.verdict else job.history[-1].reason
        stuck = f" {replica.reason}" if replica.phase.dismissed and replica.retries else ""
        wait = f"It waits until the backend confirms that worker {replica.id} is gone.{stuck}"
        self._state.set_job_status(job, JobStatus.RECOVERING if recovers else job.status, f"{cause} {wait}")
