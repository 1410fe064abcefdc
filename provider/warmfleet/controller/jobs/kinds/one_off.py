"""A one-off job names no pool. It gets a pool of its own, whose setup shows at the head of the job's log.

`workflows.one_off` makes and removes that pool.
"""

import contextlib
from dataclasses import dataclass

from warmfleet.controller.jobs.kind import Kind
from warmfleet.controller.state.entities import Job
from warmfleet.controller.state.event_log import EventLog
from warmfleet.controller.state.events import EventBus, JobNeedsPool, ReplicaLogged
from warmfleet.model.records import Verdict
from warmfleet.model.views import SETUP_BEGINS, SETUP_ENDS
from warmfleet.store.logs import LogStore, job_log


@dataclass(eq=False)
class OneOffKind(Kind):
    _events: EventBus
    _event_log: EventLog
    _logs: LogStore

    def route(self, job: Job) -> Verdict | None:
        if job.pool_id in self._state.fleets:
            return super().route(job)
        self._events.publish(JobNeedsPool(job))
        return None

    def booked(self, job: Job) -> None:
        super().booked(job)
        workers = self._state.fleets[job.pool_id].active_replicas()
        job.add_warnings(warning for worker in workers if worker.reported for warning in worker.reported.warnings)

    def output_offset(self, job: Job) -> int:
        log = job_log(job.id, len(job.history))
        if size := self._logs.size(log):
            last = self._logs.read(log, size - 1, 1, final=True).text
            self._event_log.append(log, ("" if last == "\n" else "\n") + f"{SETUP_ENDS}\n")
        return self._logs.size(log)

    def on_replica_logged(self, event: ReplicaLogged) -> None:
        """Copy the first worker's provisioning and setup, as they happen, into the log of its job's next attempt."""
        replica, fleet = event.replica, event.replica.fleet
        job = self._state.jobs.get(fleet.one_off_job or 0)
        if job is None or job.attempt is not None:
            return
        if replica.id == min(each.id for each in fleet.active_replicas() or [replica]):
            log = job_log(job.id, len(job.history) + 1)
            with contextlib.suppress(OSError):
                self._logs.append(
                    log, event.data if self._logs.size(log) else f"{SETUP_BEGINS}\n".encode() + event.data
                )
                self._state.feed.publish("job_log", job.id)
