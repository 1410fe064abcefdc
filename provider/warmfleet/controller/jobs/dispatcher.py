"""Match waiting jobs to workers whenever either changes, and say why a job still waits."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain

from warmfleet.controller.jobs.attempts import Attempts
from warmfleet.controller.jobs.lanes import Lanes
from warmfleet.controller.jobs.queues import Queues
from warmfleet.controller.state.entities import Job, Lane
from warmfleet.controller.state.events import JobMayStart
from warmfleet.controller.state.memory import State
from warmfleet.policy.admission import Limits
from warmfleet.policy.placement import next_placement


@dataclass(eq=False)
class Dispatcher:
    _state: State
    _limits: Limits
    _queues: Queues
    _attempts: Attempts
    _lanes: Lanes
    _run_is_due: bool = field(default=False, init=False)

    def on_job_may_start(self, _: JobMayStart) -> None:
        # Not at once: the step that freed a worker may yet cancel the job, or queue one of a higher priority.
        if not self._run_is_due:
            self._run_is_due = True
            asyncio.get_running_loop().call_soon(self.run)

    def run(self, progressing: Iterable[Lane] = ()) -> None:
        """Start every job that can start now. Then fill the lanes of those jobs, and the lanes that are progressing."""
        queues, started = self._queues, []
        self._run_is_due = True
        try:
            while queues.runnable and not self._at_limit:
                schedule = next(iter(queues.runnable))
                del queues.runnable[schedule]
                placement = next_placement(map(self._state.jobs.__getitem__, schedule.queue), schedule.workers)
                if placement is not None:
                    for passed in placement.overtakes:
                        passed.overtaken += 1
                    queues.withdraw(placement.job, served=True)
                    self._attempts.start(placement.job, placement.shares)
                    if not placement.overtakes:
                        started.append(placement.job)
        finally:
            self._run_is_due = False
        # At the controller's limit, a lane that never closes would keep other pools waiting.
        for lane in () if queues.runnable else progressing:
            self._lanes.top_up(lane)
        for job in started:
            self._lanes.open(job)

    def position(self, job: Job) -> int:
        """Return a queued job's place in its queue, from 1."""
        return self._queues.schedule_of(job).queue.position(job.id, job.priority, job.run_key)

    def explain(self, job: Job) -> str:
        """Return why a queued job has not started. It is not stored, as it changes with every other job."""
        fleet, schedule = self._state.fleets[job.pool_id], self._queues.schedule_of(job)
        if schedule in self._queues.runnable and self._at_limit:
            limit = self._limits.running_jobs
            return f"The controller is at its limit of {limit} running jobs (the setting max_running_jobs)."
        if job.reservation is not None:
            state = "busy or not ready" if schedule.reserved else "not assigned yet"
            return f"The worker of reservation {job.reservation} is {state}."
        if fleet.one_off_job is not None:
            return f"Its own worker is starting. {fleet.reason or ''}".strip()
        section = fleet.wanted_version.section
        if not section.max_replicas:
            return f"The {fleet} has a maximum of 0 workers. Resize it."
        if job.demand.needs_current_agent and any(replica.outdated for replica in fleet.replicas.values()):
            return (
                f"It needs a newer agent than the one on the workers that the {fleet} had before the upgrade. "
                f"They are replaced for it as they become idle. {fleet.reason or ''}"
            ).strip()
        if not fleet.ready or fleet.reason:
            return f"It waits for a worker of the {fleet}. {fleet.reason or ''}".strip()
        growth = "may grow" if fleet.target < section.max_replicas else "is at its maximum"
        size = f"The {fleet} has {fleet.target} worker{'s' * (fleet.target != 1)} and {growth}."
        if not schedule.workers:
            return f"No worker is free. {size}"
        with_room = chain(schedule.workers.idle.values(), schedule.workers.partial.values())
        if job.demand.nodes == 1 and any(worker.offer(job.demand) for worker in with_room):
            return f"The free room is held for a larger job ahead of it. {size}"
        return f"It needs {job.demand}, and that much is not free. {size}"

    @property
    def _at_limit(self) -> bool:
        return self._queues.running >= self._limits.running_jobs
