"""A fleet's status and reason, which follow from its version and replicas."""

from __future__ import annotations

from typing import TYPE_CHECKING

from warmfleet.controller.entities import Fleet, Replica
from warmfleet.controller.events import Level
from warmfleet.controller.fleets.role import is_ready
from warmfleet.model.statuses import FLEET_CHANGES, FleetStatus, ReplicaStatus, VersionStatus, legal_change

if TYPE_CHECKING:
    from warmfleet.controller.core import Core

_TROUBLE = (FleetStatus.FAILED, FleetStatus.FAILED_CLEANUP, FleetStatus.CONTROLLER_FAILED)


def minimum(fleet: Fleet) -> int:
    """How many ready replicas the wanted version needs."""
    wanted, live = fleet.wanted_version, fleet.live_version
    if fleet.asleep:
        return 0
    if not wanted.open and live is not None and live.template == wanted.template:
        return 1
    return max(wanted.section.min_replicas, fleet.role.trial_size() if wanted.status.pending else 0)


def ready_count(fleet: Fleet) -> int:
    template = fleet.wanted_version.template
    return sum(is_ready(replica) and replica.template == template for replica in fleet.replicas.values())


def laggard(fleet: Fleet) -> Replica | None:
    """The replica that the fleet is waiting for."""
    return next((replica for replica in fleet.alive() if not is_ready(replica)), None)


def update_status(core: Core, fleet: Fleet) -> None:
    settled = fleet.wanted_version.status in (VersionStatus.LIVE, VersionStatus.CANDIDATE)
    # Whoever hears "ready" may send a request at once, so the balancer must know first.
    ready = settled and ready_count(fleet) >= minimum(fleet) and (fleet.ready or fleet.role.in_step())
    if fleet.ready_version != (fleet.wanted if ready else None):
        fleet.ready_version = fleet.wanted if ready else None
        if ready and fleet.ready_at is None:
            fleet.ready_at = core.clock.now()
        core.state.save_fleet(fleet)
    set_status(core, fleet, *_judge(fleet))


def set_status(core: Core, fleet: Fleet, status: FleetStatus, reason: str | None) -> None:
    if (status, reason) == (fleet.status, fleet.reason):
        return
    if status is not fleet.status:
        level: Level = "error" if status in _TROUBLE else "info"
        core.events.record(fleet, f"Now {status}. {reason or ''}", level)
    fleet.status, fleet.reason = legal_change(FLEET_CHANGES, fleet.status, status), reason
    core.state.save_fleet(fleet)


def _judge(fleet: Fleet) -> tuple[FleetStatus, str | None]:
    role, wanted = fleet.role, fleet.wanted_version
    stuck = next((each for each in fleet.replicas.values() if each.status is ReplicaStatus.FAILED_CLEANUP), None)
    leak = stuck and f"{role.noun.capitalize()} {stuck.id}: {stuck.reason}"
    if fleet.removing:
        return (
            (FleetStatus.FAILED_CLEANUP, leak) if leak else (FleetStatus.SHUTTING_DOWN, role.problem or fleet.removing)
        )
    if fleet.failed:
        return FleetStatus.FAILED, wanted.reason
    if not role.registered:
        initial = fleet.status is FleetStatus.CONTROLLER_INIT
        return fleet.status if initial else FleetStatus.NO_REPLICA, role.problem or "Its endpoint is being opened."
    alive = fleet.alive()
    if fleet.ready and any(map(is_ready, alive)):
        short = ready_count(fleet) < fleet.target and (fleet.waiting or wanted.failures)
        return FleetStatus.READY, role.problem or leak or (_hold_up(fleet) if short else _last_update(fleet))
    if not alive and not fleet.target and fleet.ready:
        cause = "Asleep after its idle timeout" if fleet.asleep else "Scaled to zero"
        wakes = f"; it wakes on the next {'job' if fleet.kind == 'pool' else 'request'}"
        return FleetStatus.NO_REPLICA, role.problem or f"{cause}{wakes if wanted.section.max_replicas else ''}."
    starting = alive or wanted.status.pending
    return FleetStatus.REPLICA_INIT if starting else FleetStatus.NO_REPLICA, role.problem or _hold_up(fleet)


def _hold_up(fleet: Fleet) -> str:
    wanted, noun = fleet.wanted_version, fleet.role.noun
    count, needed = ready_count(fleet), max(minimum(fleet), fleet.target)
    parts = [f"{count} of {needed} {noun}s of version {wanted.number} are ready."]
    if fleet.waiting:
        parts.append(fleet.waiting)
    if (replica := laggard(fleet)) is not None:
        parts.append(f"{noun.capitalize()} {replica.id} is {replica.status}. {replica.reason or ''}".strip())
    if wanted.failures:
        parts.append(f"The last failure: {wanted.reason}")
    if len(parts) == 1 and count >= needed:
        parts.append("Traffic is moving to them.")
    return " ".join(parts)


def _last_update(fleet: Fleet) -> str | None:
    last = fleet.versions[max(fleet.versions)]
    if last.status is VersionStatus.FAILED:
        return f"Version {last.number} failed and was rolled back: {last.reason}"
    return None
