"""When a version that is rolling out becomes a candidate, or live."""

from warmfleet.model.statuses import VersionStatus
from warmfleet.policy.actions import Action, Relabel, SetLive, SetVersionStatus
from warmfleet.policy.health import plan_recovery
from warmfleet.policy.snapshot import FleetSnapshot


def plan_progress(fleet: FleetSnapshot, now: float) -> list[Action]:
    """Record what the replicas show of their versions, and move the wanted version on if it is ready."""
    in_use = {version.number: version for version in (fleet.wanted, fleet.governing)}
    numbers = {version.template: number for number, version in in_use.items()}
    actions: list[Action] = [
        Relabel(replica.id, numbers[replica.template])
        for replica in fleet.active
        if numbers.get(replica.template, replica.version) != replica.version
    ]
    for version in in_use.values():
        actions += plan_recovery(fleet, version, now)
    return actions + _plan_next_status(fleet)


def _plan_next_status(fleet: FleetSnapshot) -> list[Action]:
    version = fleet.wanted
    if version.status is not VersionStatus.ROLLING_OUT or not fleet.registered:
        return []
    if fleet.ready_count < fleet.minimum or not fleet.balancer_in_sync:
        return []
    if version.awaits_promotion:
        return [SetVersionStatus(version.number, VersionStatus.CANDIDATE, "It waits to be promoted or rolled back.")]
    # A pool's old workers may finish their jobs under the new version. A service's old replicas still take requests.
    takes_all = version.open and all(replica.template == version.template for replica in fleet.active)
    if fleet.kind == "service" and not takes_all:
        return []
    actions: list[Action] = []
    if fleet.live is not None:
        actions.append(
            SetVersionStatus(fleet.live.number, VersionStatus.RETIRED, f"Version {version.number} took over.")
        )
    return [*actions, SetLive(version.number), SetVersionStatus(version.number, VersionStatus.LIVE, None)]
