"""A job that names no pool gets a pool of its own, made from its spec and removed after it."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from warmfleet.controller.entities import Job, Replica
from warmfleet.controller.fleets.pool_role import pool_of
from warmfleet.controller.fleets.versions import Proposal
from warmfleet.model.views import SETUP_BEGINS, SETUP_ENDS
from warmfleet.spec.models import PoolSection
from warmfleet.store.logs import job_log

if TYPE_CHECKING:
    from warmfleet.controller.core import Core


class OneOffJobs:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._waiting: dict[int, Job] = {}

    def request(self, job: Job) -> None:
        core = self._core
        self._waiting[job.id] = job
        self.admit()
        if job.id in self._waiting:
            reason = f"The controller is at its limit of {core.limits.fleets} fleets (the setting max_fleets)."
            core.jobs.set_status(job, job.status, reason)

    def admit(self) -> None:
        core = self._core
        while self._waiting and core.applying.has_room():
            job = max(self._waiting.values(), key=lambda each: (each.priority, -each.id))
            del self._waiting[job.id]
            spec = job.definition.task().spec
            size = PoolSection(min_replicas=spec.num_nodes, max_replicas=spec.num_nodes)
            spec = spec.model_copy(update={"pool": size, "run": None, "num_nodes": 1})
            proposal = Proposal(spec, f"job-{job.id}", unusable=job.unusable)
            fleet = core.applying.create(job.pool_id, f"job-{job.id}-{job.pool_id}", proposal, job.owner, job.id)
            pool_of(fleet).jobs[job.id] = job
            core.lifetimes.renew(fleet)
            core.jobs.set_status(job, job.status)
            core.jobs.proceed(job)
            core.reconciler.wake(fleet)

    def release(self, job: Job) -> None:
        self._waiting.pop(job.id, None)
        if fleet := self._core.state.fleets.get(job.pool_id):
            self._core.removal.begin(fleet, f"Job {job.id} has ended.")

    def mirror(self, replica: Replica, data: bytes) -> None:
        """Show a worker's provisioning and setup at the head of its job's next attempt, as they happen."""
        core, fleet = self._core, replica.fleet
        job = core.state.jobs.get(fleet.one_off_job or 0)
        if job is None or job.attempt is not None or replica.id != min(each.id for each in fleet.alive() or [replica]):
            return
        log = job_log(job.id, len(job.history) + 1)
        with contextlib.suppress(OSError):
            core.logs.append(log, data if core.logs.size(log) else f"{SETUP_BEGINS}\n".encode() + data)
            core.feed.publish("job_log", job.id)

    def close_preamble(self, job: Job) -> int:
        """Return where the output of the attempt that is starting begins in its log."""
        if job.pool is not None:
            return 0
        core, log = self._core, job_log(job.id, len(job.history))
        if size := core.logs.size(log):
            last = core.logs.read(log, size - 1, 1, final=True).text
            core.events.append(log, ("" if last == "\n" else "\n") + f"{SETUP_ENDS}\n")
        return core.logs.size(log)
