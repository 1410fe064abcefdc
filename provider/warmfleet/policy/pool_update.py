"""When a pool lets go of the workers of its earlier versions.

They get no new job, but they stay warm until the wanted version has a ready worker, so that a rollback finds them.

The exception is a backend with no room for both. Take four old workers on a machine with four GPUs. The first new
launch is refused, so one old worker is retired. Once it is gone, the launch is tried again. If that is refused too, a
second worker goes, and so on. A broken `setup` then costs only the capacity that it took to find that out.
"""

from warmfleet.model.statuses import ReplicaStatus
from warmfleet.policy.actions import Action, Retire, WakeAt
from warmfleet.policy.snapshot import FleetSnapshot, ReplicaSnapshot

# How long a launched worker must wait for room. A cluster takes some seconds to hand out room that has become free.
CAPACITY_WAIT_SECONDS = 10


def plan_old_workers(fleet: FleetSnapshot, now: float) -> list[Action]:
    """Retire the idle workers of other templates that are not worth keeping. A busy worker first finishes its jobs."""
    wanted = fleet.wanted
    idle = [worker for worker in fleet.active if worker.template != wanted.template and not worker.jobs]
    on_trial = wanted.can_fail and fleet.target > 0 and not fleet.ready_count
    kept = {each.id: each for each in idle if on_trial and (each.ready or fleet.versions[each.version].proven)}
    if replaced := [worker for worker in idle if worker.id not in kept]:
        return [Retire(worker.id, f"Version {wanted.number} replaces it.") for worker in replaced]
    return _make_room(fleet, list(kept.values()), now) if kept else []


def _make_room(fleet: FleetSnapshot, kept: list[ReplicaSnapshot], now: float) -> list[Action]:
    """Retire one worker if the wanted version cannot start any, and no room is about to become free."""
    new = [worker for worker in fleet.active if worker.template == fleet.wanted.template]
    if any(map(_frees_room, fleet.replicas)) or not all(worker.waits_for_capacity for worker in new):
        return []
    if new:
        due = min(worker.no_capacity_since or 0 for worker in new) + CAPACITY_WAIT_SECONDS
        if now < due:
            return [WakeAt(due)]
    elif not fleet.wanted.refused:
        return []
    worker = min(kept, key=lambda worker: (worker.ready, -worker.id))
    return [Retire(worker.id, f"Version {fleet.wanted.number} needs its capacity.")]


def _frees_room(worker: ReplicaSnapshot) -> bool:
    """Return whether the worker has had a machine, and is now being stopped."""
    stuck = worker.jobs or worker.status is ReplicaStatus.FAILED_CLEANUP
    return not worker.active and not stuck and worker.status is not ReplicaStatus.FAILED_PROVISION
