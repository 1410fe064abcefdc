"""What DAG runs own, and its removal when they end."""

from dataclasses import dataclass

from warmfleet.controller.fleets.executor import PlanExecutor
from warmfleet.controller.fleets.lifetimes import Lifetimes
from warmfleet.controller.fleets.removal import FleetRemoval
from warmfleet.controller.fleets.snapshots import snapshot_of
from warmfleet.controller.jobs.lifecycle import Jobs
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Fleet, Version
from warmfleet.controller.state.memory import State
from warmfleet.model.identity import Owner
from warmfleet.model.records import EndedRunRecord, Verdict
from warmfleet.model.requests import KeepAlive
from warmfleet.model.statuses import JobStatus
from warmfleet.policy.health import plan_discard


@dataclass(eq=False)
class Owners:
    _state: State
    _clock: Clock
    _lifetimes: Lifetimes
    _removal: FleetRemoval
    _executor: PlanExecutor
    _jobs: Jobs

    def keep_alive(self, request: KeepAlive) -> None:
        """Renew the lifetimes of all fleets of the runs that still wait on these fleets and jobs."""
        state = self._state
        pool_ids = (job.pool_id for job_id in request.job_ids if (job := state.jobs.get(job_id)))
        fleets = {fleet for fleet_id in (*request.fleet_ids, *pool_ids) if (fleet := state.fleets.get(fleet_id))}
        # A task that waits on a shared pool still needs its run's other fleets afterwards.
        runs = {job.run_key for job_id in request.job_ids if (job := state.jobs.get(job_id))}
        runs |= {fleet.owner.key for fleet in fleets if fleet.owner}
        for fleet in state.fleets.values():
            if fleet.owner is not None and fleet.owner.key in runs:
                self._lifetimes.renew(fleet)

    def active(self, deployment: str | None) -> list[Owner]:
        """Return the runs that own a job, a fleet or a candidate."""
        owners = [job.owner for jobs in self._jobs.by_run.values() for job in jobs.values() if job.verdict is None]
        for fleet in self._state.fleets.values():
            if not fleet.removing:
                owners += [fleet.owner, candidate.owner if (candidate := _candidate(fleet)) else None]
        return [owner for owner in dict.fromkeys(owners) if owner and deployment in (None, owner.deployment)]

    def end(self, owner: Owner, reason: str | None) -> None:
        """Remove what this generation of the run, or an earlier one, owns, and let it start nothing more."""
        key = owner.key
        reason = reason or f"The {owner} has ended."
        ended = self._state.ended_runs.get(key)
        if ended is None or ended.generation < owner.generation:
            self._state.ended_runs[key] = record = EndedRunRecord(key, owner.generation, self._clock.now())
            self._state.journal.write(record)

        def is_over(other: Owner | None) -> bool:
            return other is not None and other.generation <= owner.generation and other.key == key

        for job in list(self._jobs.by_run.get(key, {}).values()):
            if is_over(job.owner):
                self._jobs.stop(job, Verdict(JobStatus.CANCELLED, reason))
        for fleet in list(self._state.fleets.values()):
            if is_over(fleet.owner):
                self._removal.begin(fleet, reason)
            elif not fleet.removing and (candidate := _candidate(fleet)) and is_over(candidate.owner):
                self._executor.apply(fleet, plan_discard(snapshot_of(fleet), f"It was never promoted. {reason}"))


def _candidate(fleet: Fleet) -> Version | None:
    """Return the version that goes with its run. A failed first version counts, or its empty service would stay."""
    version = fleet.wanted_version
    return version if version.awaits_promotion else None
