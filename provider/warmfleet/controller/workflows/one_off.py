"""Give each one-off job a pool of its own, made from its spec and removed after it."""

from dataclasses import dataclass, field

from warmfleet.controller.fleets.applying import Applier
from warmfleet.controller.fleets.lifetimes import Lifetimes
from warmfleet.controller.fleets.removal import FleetRemoval
from warmfleet.controller.fleets.versions import Proposal
from warmfleet.controller.jobs.lifecycle import Jobs, unschedulable
from warmfleet.controller.jobs.queues import Queues
from warmfleet.controller.state.entities import Fleet, Job
from warmfleet.controller.state.events import FleetRemoved, JobEnded, JobNeedsPool
from warmfleet.controller.state.memory import State
from warmfleet.model.spec import PoolSection
from warmfleet.policy.admission import Limits


@dataclass(eq=False)
class OneOffPools:
    _state: State
    _limits: Limits
    _lifetimes: Lifetimes
    _removal: FleetRemoval
    _applier: Applier
    _queues: Queues
    _jobs: Jobs
    _waiting: dict[int, Job] = field(default_factory=dict, init=False)  # for the controller to have room for a fleet

    def on_job_needs_pool(self, event: JobNeedsPool) -> None:
        job = event.job
        # The handler that let it proceed may have gone on to stop it.
        if job.status.ended:
            return
        self._waiting[job.id] = job
        self._admit()
        if job.id in self._waiting:
            reason = f"The controller is at its limit of {self._limits.fleets} fleets (the setting max_fleets)."
            self._state.set_job_status(job, job.status, reason)

    def on_job_ended(self, event: JobEnded) -> None:
        job = event.job
        if job.variant == "one_off":
            self._waiting.pop(job.id, None)
            if fleet := self._state.fleets.get(job.pool_id):
                self._removal.begin(fleet, f"Job {job.id} has ended.")

    def on_fleet_removed(self, _: FleetRemoved) -> None:
        self._admit()

    def _admit(self) -> None:
        while self._waiting and self._applier.has_room():
            job = max(self._waiting.values(), key=lambda each: (each.priority, -each.id))
            del self._waiting[job.id]
            try:
                fleet = self._create_pool(job)
            except Exception as error:
                self._jobs.stop(job, unschedulable(job, error))
                continue
            self._queues.add(job)
            self._lifetimes.renew(fleet)
            self._state.set_job_status(job, job.status)
            self._jobs.proceed(job)

    def _create_pool(self, job: Job) -> Fleet:
        spec = job.definition.task().spec
        size = PoolSection(min_replicas=spec.num_nodes, max_replicas=spec.num_nodes)
        spec = spec.model_copy(update={"pool": size, "run": None, "num_nodes": 1})
        proposal = Proposal(spec, f"job-{job.id}", unusable=job.unusable)
        return self._applier.create(job.pool_id, f"job-{job.id}-{job.pool_id}", proposal, job.owner, job.id)
