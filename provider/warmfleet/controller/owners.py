"""What DAG runs own, and its removal when they end."""

from __future__ import annotations

from typing import TYPE_CHECKING

from warmfleet.controller.entities import Fleet, Version
from warmfleet.model.errors import StaleError
from warmfleet.model.identity import Owner
from warmfleet.model.records import EndedRunRecord, Verdict
from warmfleet.model.requests import KeepAlive
from warmfleet.model.statuses import JobStatus

if TYPE_CHECKING:
    from warmfleet.controller.core import Core


class Owners:
    def __init__(self, core: Core) -> None:
        self._core = core

    def refuse_if_ended(self, owner: Owner | None) -> None:
        ended = None if owner is None else self._core.state.ended_runs.get(owner.key)
        if owner is not None and ended is not None and owner.generation <= ended.generation:
            raise StaleError(f"The {owner} has ended, so it can start nothing more. Clear it to run it again.")

    def adopt(self, fleet: Fleet, owner: Owner | None) -> None:
        """A run that was started afresh takes its fleet over, so that the end of its earlier start leaves it alone."""
        if owner and fleet.owner and owner.key == fleet.owner.key and owner.generation > fleet.owner.generation:
            fleet.owner, fleet.leased_at = owner, self._core.clock.now()
            self._core.state.save_fleet(fleet)

    def keep_alive(self, request: KeepAlive) -> None:
        state = self._core.state
        pool_ids = (job.pool_id for job_id in request.job_ids if (job := state.jobs.get(job_id)))
        fleets = {fleet for fleet_id in (*request.fleet_ids, *pool_ids) if (fleet := state.fleets.get(fleet_id))}
        # A task that waits on a shared pool still needs its run's other fleets afterwards.
        runs = {job.lane for job_id in request.job_ids if (job := state.jobs.get(job_id))}
        runs |= {fleet.owner.key for fleet in fleets if fleet.owner}
        for fleet in state.fleets.values():
            if fleet.owner is not None and fleet.owner.key in runs:
                self._core.lifetimes.renew(fleet)

    def active(self, deployment: str | None) -> list[Owner]:
        core = self._core
        owners = [job.owner for jobs in core.jobs.by_run.values() for job in jobs.values() if job.verdict is None]
        for fleet in core.state.fleets.values():
            if not fleet.removing:
                owners += [fleet.owner, candidate.owner if (candidate := _candidate(fleet)) else None]
        return [owner for owner in dict.fromkeys(owners) if owner and deployment in (None, owner.deployment)]

    def end(self, owner: Owner, reason: str | None) -> None:
        core, key = self._core, owner.key
        reason = reason or f"The {owner} has ended."
        ended = core.state.ended_runs.get(key)
        if ended is None or ended.generation < owner.generation:
            core.state.ended_runs[key] = record = EndedRunRecord(key, owner.generation, core.clock.now())
            core.journal.write(record)

        def is_over(other: Owner | None) -> bool:
            return other is not None and other.generation <= owner.generation and other.key == key

        for job in list(core.jobs.by_run.get(key, {}).values()):
            if is_over(job.owner):
                core.jobs.stop(job, Verdict(JobStatus.CANCELLED, reason))
        for fleet in list(core.state.fleets.values()):
            if is_over(fleet.owner):
                core.removal.begin(fleet, reason)
            elif not fleet.removing and (candidate := _candidate(fleet)) and is_over(candidate.owner):
                core.versions.discard(fleet, candidate, f"It was never promoted. {reason}")


def _candidate(fleet: Fleet) -> Version | None:
    """The version that goes with its run. A failed first one counts, or its empty service would stay."""
    version = fleet.wanted_version
    return version if version.awaits_promotion else None
