"""Requests to take down a fleet or one of its replicas."""

from collections.abc import Iterable
from dataclasses import dataclass

from warmfleet.controller.fleets.reconciler import Reconciler
from warmfleet.controller.fleets.removal import FleetRemoval
from warmfleet.controller.jobs.queues import Queues
from warmfleet.controller.replicas.lifecycle import Replicas
from warmfleet.controller.replicas.provisioner import Provisioner
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Fleet
from warmfleet.controller.state.memory import State
from warmfleet.model.errors import ConflictError, NotFoundError, StaleError
from warmfleet.model.requests import RemoveFleet
from warmfleet.model.views import Removal

_PURGE_WAIT_SECONDS = 50
_LISTED_JOBS = 10
_LISTED_REPLICAS = 100


def list_replica_ids(known: Iterable[int]) -> str:
    """Return the sentence that helps a caller who has named a wrong replica."""
    ids = sorted(known)
    which = "The ids" if len(ids) <= _LISTED_REPLICAS else "The newest ids"
    return f"{which} are {', '.join(map(str, ids[-_LISTED_REPLICAS:]))}." if ids else "It has had none yet."


@dataclass(eq=False)
class Teardown:
    _state: State
    _clock: Clock
    _replicas: Replicas
    _provisioner: Provisioner
    _removal: FleetRemoval
    _reconciler: Reconciler
    _queues: Queues

    async def take_down(self, fleet_id: str, request: RemoveFleet) -> Removal:
        """Begin the fleet's removal. Only a purge waits for it to end."""
        fleet = self._state.fleets.get(fleet_id)
        if fleet is None:
            return Removal(name="", gone=True)
        _check_owner(fleet, request)
        if fleet.kind == "pool" and not fleet.removing and not request.cancel_jobs:
            self._refuse_if_busy(fleet)
        self._removal.begin(fleet, f"The {fleet} was taken down.")
        if request.purge:
            for replica in fleet.replicas.values():
                self._provisioner.purge(replica)
            if fleet.link is not None:
                fleet.link.purging, fleet.link.retry_at = True, 0
        self._reconciler.run(fleet)
        # What a purge has leaked is known only at its end, and to no one afterwards.
        deadline = self._clock.now() + (_PURGE_WAIT_SECONDS if request.purge else 0)
        while not fleet.gone and (seconds := deadline - self._clock.now()) > 0:
            await self._state.feed.wait(("fleet", fleet.id), seconds)
        return Removal(name=fleet.name, gone=fleet.gone, leaked=tuple(fleet.leaked))

    def take_down_replica(self, fleet: Fleet, replica_id: int, *, purge: bool) -> None:
        replica = fleet.replicas.get(replica_id)
        if replica is None:
            if not 0 < replica_id <= fleet.last_replica:
                known = list_replica_ids([*fleet.replicas, *(each.id for each in fleet.past)])
                raise NotFoundError(f"The {fleet} has no {fleet.noun} {replica_id}. {known}")
            return
        self._replicas.retire(replica, "It was taken down on request.")
        if purge:
            self._provisioner.purge(replica)
        self._reconciler.run(fleet)

    def _refuse_if_busy(self, fleet: Fleet) -> None:
        jobs = [job for job in self._queues.pool(fleet).jobs.values() if job.parent_id is None]
        if jobs:
            listed = ", ".join(f"{job.id} ({job.status})" for job in jobs[:_LISTED_JOBS])
            more = f" and {len(jobs) - _LISTED_JOBS} more" if len(jobs) > _LISTED_JOBS else ""
            raise ConflictError(
                f"The {fleet} has unfinished jobs: {listed}{more}. "
                "Wait for them, or take it down with cancel_jobs=True (--cancel-jobs)."
            )


def _check_owner(fleet: Fleet, request: RemoveFleet) -> None:
    asker, owner = request.owner, fleet.owner
    if asker is None:
        return
    if owner is None or owner.key != asker.key:
        holder = "is shared" if owner is None else f"belongs to {owner}"
        raise ConflictError(f"The {fleet} {holder}, so {asker} leaves it alone. Take it down by name if you mean to.")
    if asker.generation < owner.generation:
        raise StaleError(f"The {asker} has been started afresh, and its {fleet} is in use again.")
