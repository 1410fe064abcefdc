"""A fleet's status and the reason for it, which follow from its wanted version and its replicas."""

from warmfleet.model.statuses import FleetStatus, ReplicaStatus, VersionStatus
from warmfleet.policy.actions import Action, SetReady, SetStatus
from warmfleet.policy.snapshot import FleetSnapshot


def plan_status(fleet: FleetSnapshot) -> list[Action]:
    settled = fleet.wanted.status in (VersionStatus.LIVE, VersionStatus.CANDIDATE)
    # Whoever hears "ready" may send a request at once, so the balancer must know first.
    ready = settled and fleet.ready_count >= fleet.minimum and (fleet.was_ready or fleet.balancer_in_sync)
    return [SetReady(ready), SetStatus(*_status(fleet, ready))]


def _status(fleet: FleetSnapshot, ready: bool) -> tuple[FleetStatus, str | None]:
    wanted, problem = fleet.wanted, fleet.balancer_problem
    stuck = next((each for each in fleet.replicas if each.status is ReplicaStatus.FAILED_CLEANUP), None)
    leak = stuck and f"{fleet.noun.capitalize()} {stuck.id}: {stuck.reason}"
    if fleet.removing:
        return (FleetStatus.FAILED_CLEANUP, leak) if leak else (FleetStatus.SHUTTING_DOWN, problem or fleet.removing)
    if fleet.failed:
        return FleetStatus.FAILED, wanted.reason
    if not fleet.registered:
        initial = fleet.status is FleetStatus.CONTROLLER_INIT
        return fleet.status if initial else FleetStatus.NO_REPLICA, problem or "Its endpoint is being opened."
    active = fleet.active
    if ready and any(replica.ready for replica in active):
        short = fleet.ready_count < fleet.target and (fleet.waiting or wanted.failures)
        return FleetStatus.READY, problem or leak or (_describe_wait(fleet) if short else _describe_rollback(fleet))
    if ready and not active and not fleet.target:
        cause = "Asleep after its idle timeout" if fleet.asleep else "Scaled to zero"
        wakes = f"; it wakes on the next {'job' if fleet.kind == 'pool' else 'request'}"
        return FleetStatus.NO_REPLICA, problem or f"{cause}{wakes if wanted.section.max_replicas else ''}."
    starting = active or wanted.status.pending
    return FleetStatus.REPLICA_INIT if starting else FleetStatus.NO_REPLICA, problem or _describe_wait(fleet)


def _describe_wait(fleet: FleetSnapshot) -> str:
    wanted, noun = fleet.wanted, fleet.noun
    count, needed = fleet.ready_count, max(fleet.minimum, fleet.target)
    parts = [f"{count} of {needed} {noun}s of version {wanted.number} are ready."]
    if fleet.waiting:
        parts.append(fleet.waiting)
    if (replica := fleet.awaited_replica) is not None:
        parts.append(f"{noun.capitalize()} {replica.id} is {replica.status}. {replica.reason or ''}".strip())
    if wanted.failures:
        parts.append(f"The last failure: {wanted.reason}")
    if len(parts) == 1 and count >= needed:
        parts.append("Traffic is moving to them.")
    return " ".join(parts)


def _describe_rollback(fleet: FleetSnapshot) -> str | None:
    last = fleet.versions[max(fleet.versions)]
    if last.status is VersionStatus.FAILED:
        return f"Version {last.number} failed and was rolled back: {last.reason}"
    return None
