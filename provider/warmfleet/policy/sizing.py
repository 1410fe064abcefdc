"""A fleet's target size: it follows the load after a delay, and is zero while the fleet sleeps."""

from dataclasses import replace
from typing import NamedTuple

from warmfleet.model.records import Shape
from warmfleet.model.statuses import ReplicaStatus, VersionStatus
from warmfleet.policy.actions import Action, NoteActivity, Retire, SetTarget, WakeAt
from warmfleet.policy.autoscaling import (
    DOWNSCALE_SECONDS,
    POOL_UPSCALE_SECONDS,
    SERVICE_UPSCALE_SECONDS,
    Load,
    PoolLoad,
    Trend,
    follow,
    replica_weight,
    replicas_wanted,
    workers_wanted,
)
from warmfleet.policy.service_plan import service_section
from warmfleet.policy.snapshot import FleetSnapshot


class Activity(NamedTuple):
    """How busy the fleet has lately been."""

    trend: Trend | None  # None after a restart
    active_at: float  # when the fleet last had work
    idle_seconds: float  # how long it may go without


def plan_pool_size(fleet: FleetSnapshot, load: PoolLoad, shape: Shape, activity: Activity, now: float) -> list[Action]:
    """Size a pool by its jobs. `shape` is what a new worker is expected to have."""
    actions, awake = _plan_sleep(fleet, load.jobs > 0 or load.expects_jobs, activity, now)
    if awake:
        version, trend = fleet.wanted, _bounded_trend(fleet, activity.trend, 0, now)
        assert version.spec.pool is not None
        busy = sum(bool(worker.jobs) and worker.template == version.template for worker in fleet.active)
        desired = workers_wanted(version.spec.pool, trend.target, busy, load.waiting, shape)
        if load.expects_jobs:
            desired = max(desired, min(1, version.section.max_replicas))
        actions += _follow_load(fleet, trend, desired, now, POOL_UPSCALE_SECONDS, 0)
    return actions


def plan_service_size(fleet: FleetSnapshot, load: Load, activity: Activity, now: float) -> list[Action]:
    """Size a service by its traffic."""
    actions, awake = _plan_sleep(fleet, load.waiting, activity, now)
    if not awake:
        return actions
    version = fleet.governing
    section = service_section(version)
    replicas = (replica for replica in fleet.active if replica.template == version.template)
    weights = [replica_weight(section, replica.accelerator) for replica in replicas]
    weakest = min(replica_weight(section, resources.accelerator) for resources in version.spec.resources)
    desired = max(replicas_wanted(section, load, weights, weakest), fleet.trial_size if version.status.pending else 0)
    if load.requests_per_second or load.concurrency:
        # The average falls as time passes, with no event to say so.
        actions.append(WakeAt(now + 1))
    spare = section.num_overprovision
    trend = _bounded_trend(fleet, activity.trend, spare, now)
    return actions + _follow_load(fleet, trend, desired, now, SERVICE_UPSCALE_SECONDS, spare)


def plan_shutdown(fleet: FleetSnapshot) -> list[Action]:
    """Retire every replica of a fleet that has failed or is being removed."""
    reason = fleet.removing or f"The {fleet.kind} has failed."
    return [SetTarget(0, fleet.asleep), *(Retire(replica.id, reason) for replica in fleet.active)]


def _bounded_trend(fleet: FleetSnapshot, trend: Trend | None, spare: int, now: float) -> Trend:
    """Return the trend within the fleet's bounds. New bounds apply at once; only the load is subject to delays."""
    section = fleet.governing.section
    if trend is None:
        size = max(0, fleet.target - spare)
        trend = Trend(size, size, now)
    return replace(trend, target=min(max(trend.target, section.min_replicas), section.max_replicas))


def _plan_sleep(fleet: FleetSnapshot, in_use: bool, activity: Activity, now: float) -> tuple[list[Action], bool]:
    """Return what the idle timeout calls for, and whether the fleet is awake."""
    if in_use or _is_coming_up(fleet):
        return [NoteActivity(), WakeAt(now + activity.idle_seconds)], True
    sleeps_at = activity.active_at + activity.idle_seconds
    return ([WakeAt(sleeps_at)], True) if now < sleeps_at else ([SetTarget(0, True, Trend(0, 0, now))], False)


def _follow_load(
    fleet: FleetSnapshot, trend: Trend, desired: int, now: float, upscale_seconds: float, spare: int
) -> list[Action]:
    """Move the target to `desired` once the load has called for that long enough. A fleet at zero has no spares."""
    section = fleet.governing.section
    up, down = section.upscale_delay_seconds, section.downscale_delay_seconds
    trend, changes_at = follow(
        trend, desired, now, upscale_seconds if up is None else up, DOWNSCALE_SECONDS if down is None else down
    )
    size = SetTarget(trend.target and trend.target + spare, False, trend)
    return [size] if changes_at is None else [WakeAt(changes_at), size]


def _is_coming_up(fleet: FleetSnapshot) -> bool:
    """Whether a rollout keeps the fleet awake, as it does unless all that it does is wait for capacity."""
    if fleet.wanted.status is not VersionStatus.ROLLING_OUT:
        return False
    no_capacity = fleet.wanted.refused or any(replica.waits_for_capacity for replica in fleet.active)
    return not no_capacity or any(replica.status is ReplicaStatus.STARTING for replica in fleet.active)
