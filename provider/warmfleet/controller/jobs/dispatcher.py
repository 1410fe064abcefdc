"""Match waiting jobs to workers whenever either changes, and say why a job still waits."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from warmfleet.controller.entities import Job, Schedule
from warmfleet.policy.placement import next_placement
from warmfleet.policy.workers import Worker

if TYPE_CHECKING:
    from warmfleet.controller.core import Core


class Dispatcher:
    def __init__(self, core: Core) -> None:
        self._core = core
        self.running = 0
        # Schedules that may be able to start a job, in turn: at the controller's limit, no pool gets it all.
        self._hopeful: dict[Schedule, None] = {}
        self._planned = False

    def enqueue(self, job: Job, schedule: Schedule) -> None:
        job.queued_in = schedule
        schedule.queue.add(job.id, job.priority, job.lane)
        schedule.demands[job.demand] += 1
        self.reconsider(schedule)

    def withdraw(self, job: Job, *, served: bool = False) -> None:
        schedule, job.queued_in = job.queued_in, None
        if schedule is not None:
            schedule.queue.remove(job.id, job.priority, job.lane, served=served)
            schedule.demands[job.demand] -= 1
            if not schedule.demands[job.demand]:
                del schedule.demands[job.demand]
            # It may have held workers that others can use.
            self.reconsider(schedule)

    def worker_changed(self, schedule: Schedule, worker: Worker) -> None:
        schedule.workers.update(worker)
        self.reconsider(schedule)

    def attempt_ended(self) -> None:
        self.running -= 1
        self._plan()

    def reconsider(self, schedule: Schedule) -> None:
        if schedule.queue and schedule.workers:
            self._hopeful[schedule] = None
            self._plan()

    def run(self) -> None:
        core = self._core
        self._planned = True
        try:
            while self._hopeful and self.running < core.limits.running_jobs:
                schedule = next(iter(self._hopeful))
                del self._hopeful[schedule]
                placement = next_placement(map(core.state.jobs.__getitem__, schedule.queue), schedule.workers)
                if placement is not None:
                    for passed in placement.overtakes:
                        passed.overtaken += 1
                    self.withdraw(placement.job, served=True)
                    core.attempts.start(placement.job, schedule, placement.seats)
        finally:
            self._planned = False

    def position(self, job: Job) -> int | None:
        return None if job.queued_in is None else job.queued_in.queue.position(job.id, job.priority, job.lane)

    def explain(self, job: Job) -> str:
        """Why a queued job has not started. Worked out when asked, as it changes with every other job."""
        core, schedule = self._core, job.queued_in
        assert schedule is not None
        fleet = core.state.fleets[job.pool_id]
        if schedule in self._hopeful and self.running >= core.limits.running_jobs:
            limit = core.limits.running_jobs
            return f"The controller is at its limit of {limit} running jobs (the setting max_running_jobs)."
        if job.reservation is not None:
            state = "busy or not ready" if schedule.reserved else "not assigned yet"
            return f"The worker of reservation {job.reservation} is {state}."
        if job.pool is None:
            return f"Its own worker is starting. {fleet.reason or ''}".strip()
        section = fleet.wanted_version.section
        if not section.max_replicas:
            return f"The {fleet} has a maximum of 0 workers. Resize it."
        if not fleet.ready or fleet.reason:
            return f"It waits for a worker of the {fleet}. {fleet.reason or ''}".strip()
        growth = "may grow" if fleet.target < section.max_replicas else "is at its maximum"
        size = f"The {fleet} has {fleet.target} worker{'s' * (fleet.target != 1)} and {growth}."
        if not schedule.workers:
            return f"No worker is free. {size}"
        if job.demand.nodes == 1 and any(
            worker.offer(job.demand)
            for group in (schedule.workers.idle, schedule.workers.partial)
            for worker in group.values()
        ):
            return f"The free room is held for a larger job ahead of it. {size}"
        return f"It needs {job.demand}, and that much is not free. {size}"

    def _plan(self) -> None:
        if self._hopeful and not self._planned:
            self._planned = True
            asyncio.get_running_loop().call_soon(self.run)
