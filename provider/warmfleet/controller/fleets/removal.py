"""Taking fleets and single replicas down."""

from __future__ import annotations

from typing import TYPE_CHECKING

from warmfleet.controller.entities import Fleet
from warmfleet.controller.fleets.pool_role import pool_of
from warmfleet.model.errors import ConflictError, NotFoundError, StaleError
from warmfleet.model.records import Verdict
from warmfleet.model.requests import RemoveFleet
from warmfleet.model.statuses import JobStatus
from warmfleet.model.views import Removal
from warmfleet.store.logs import fleet_log, fleet_logs, replica_log

if TYPE_CHECKING:
    from warmfleet.controller.core import Core

_PURGE_WAIT_SECONDS = 50
_LISTED_JOBS = 10


def replica_ids(fleet: Fleet) -> str:
    ids = sorted([*fleet.replicas, *(replica.id for replica in fleet.past)])
    return f"The ids are {', '.join(map(str, ids))}." if ids else "It has had none yet."


class FleetRemoval:
    def __init__(self, core: Core) -> None:
        self._core = core

    async def request(self, fleet_id: str, request: RemoveFleet) -> Removal:
        core = self._core
        fleet = core.state.fleets.get(fleet_id)
        if fleet is None:
            return Removal(name="", gone=True)
        _check_owner(fleet, request)
        if fleet.kind == "pool" and not fleet.removing and not request.cancel_jobs:
            _refuse_if_busy(fleet)
        self.begin(fleet, f"The {fleet} was taken down.")
        if request.purge:
            for replica in fleet.replicas.values():
                core.provisioner.purge(replica)
        core.reconciler.run(fleet)
        # What a purge has leaked is known only at its end, and to no one afterwards.
        deadline = core.clock.now() + (_PURGE_WAIT_SECONDS if request.purge else 0)
        while not fleet.gone and (seconds := deadline - core.clock.now()) > 0:
            await core.feed.wait(("fleet", fleet.id), seconds)
        return Removal(name=fleet.name, gone=fleet.gone, leaked=tuple(fleet.leaked))

    def begin(self, fleet: Fleet, reason: str) -> None:
        core = self._core
        if fleet.removing:
            return
        fleet.removing = reason
        core.state.save_fleet(fleet)
        for replica in list(fleet.replicas.values()):
            core.replicas.retire(replica, reason)
            core.replicas.limit_drain(replica)
        fleet.role.turn_away(Verdict(JobStatus.CANCELLED, reason))
        core.reconciler.wake(fleet)

    def finish(self, fleet: Fleet) -> None:
        core = self._core
        leaked = f" These may still exist: {', '.join(fleet.leaked)}." if fleet.leaked else ""
        logs = [replica_log(fleet.id, replica.id) for replica in fleet.past]
        core.state.drop_fleet(fleet)
        core.events.record(fleet, f"Removed.{leaked}", "warning" if leaked else "info")
        for log in (*logs, fleet_log(fleet.id, "controller"), fleet_log(fleet.id, "balancer")):
            core.feed.notify(("log", log))
        core.retention.remove_log(fleet_logs(fleet.id))
        core.one_off.admit()

    def take_down_replica(self, fleet: Fleet, replica_id: int, *, purge: bool) -> None:
        replica = fleet.replicas.get(replica_id)
        if replica is None:
            if not 0 < replica_id <= fleet.last_replica:
                raise NotFoundError(f"The {fleet} has no {fleet.role.noun} {replica_id}. {replica_ids(fleet)}")
            return
        self._core.replicas.retire(replica, "It was taken down on request.")
        if purge:
            self._core.provisioner.purge(replica)
        self._core.reconciler.run(fleet)


def _check_owner(fleet: Fleet, request: RemoveFleet) -> None:
    asker, owner = request.owner, fleet.owner
    if asker is None:
        return
    if owner is None or owner.key != asker.key:
        holder = "is shared" if owner is None else f"belongs to {owner}"
        raise ConflictError(f"The {fleet} {holder}, so {asker} leaves it alone. Take it down by name if you mean to.")
    if asker.generation < owner.generation:
        raise StaleError(f"The {asker} has been started afresh, and its {fleet} is in use again.")


def _refuse_if_busy(fleet: Fleet) -> None:
    jobs = [job for job in pool_of(fleet).jobs.values() if job.parent_id is None]
    if jobs:
        listed = ", ".join(f"{job.id} ({job.status})" for job in jobs[:_LISTED_JOBS])
        more = f" and {len(jobs) - _LISTED_JOBS} more" if len(jobs) > _LISTED_JOBS else ""
        raise ConflictError(
            f"The {fleet} has unfinished jobs: {listed}{more}. "
            "Wait for them, or take it down with cancel_jobs=True (--cancel-jobs)."
        )
