"""Copy what the planners need out of a live fleet."""

from collections.abc import Callable, Mapping

from warmfleet.controller.state.entities import Fleet, Replica, Version
from warmfleet.policy.snapshot import FleetSnapshot, ReplicaSnapshot, VersionSnapshot


def snapshot_taker(fleet: Fleet) -> Callable[[], FleetSnapshot]:
    """Return a function that takes the snapshots of one step. It copies the fleet's parts again only after a save."""
    last: tuple[int, FleetSnapshot] | None = None

    def take() -> FleetSnapshot:
        nonlocal last
        if last is not None and last[0] == fleet.revision:
            return snapshot_of(fleet, replicas=last[1].replicas, versions=last[1].versions)
        last = fleet.revision, snapshot_of(fleet)
        return last[1]

    return take


def snapshot_of(
    fleet: Fleet,
    *,
    replicas: tuple[ReplicaSnapshot, ...] | None = None,
    versions: Mapping[int, VersionSnapshot] | None = None,
) -> FleetSnapshot:
    """Return the fleet as it is now. Given `replicas` or `versions`, it uses those in place of the fleet's own."""
    versions = versions or {number: _version(version) for number, version in fleet.versions.items()}
    return FleetSnapshot(
        kind=fleet.kind,
        versions=versions,
        wanted=versions[fleet.wanted],
        live=None if fleet.live is None else versions[fleet.live],
        replicas=tuple(map(snapshot_of_replica, fleet.replicas.values())) if replicas is None else replicas,
        target=fleet.target,
        asleep=fleet.asleep,
        removing=fleet.removing,
        one_off=fleet.one_off_job is not None,
        status=fleet.status,
        reason=fleet.reason,
        was_ready=fleet.ready,
        waiting=fleet.waiting,
        registered=fleet.registered,
        balancer_in_sync=fleet.link is None or fleet.link.in_sync,
        balancer_problem=None if fleet.link is None else fleet.link.problem,
    )


def snapshot_of_replica(replica: Replica) -> ReplicaSnapshot:
    return ReplicaSnapshot(
        id=replica.id,
        version=replica.version,
        template=replica.template,
        status=replica.status,
        reason=replica.reason,
        active=replica.phase.active,
        created_at=replica.created_at,
        ready_at=replica.ready_at,
        no_capacity_since=replica.no_capacity_since,
        bad_requirements=replica.has_bad_requirements,
        spot=replica.spot,
        alternative=replica.choices[0],
        accelerator=replica.accelerator,
        shape=replica.shape,
        jobs=len(replica.allocations),
        outdated=replica.outdated,
        exposed=replica.exposed,
        held_port=replica.port if replica.fixed_port else None,
    )


def _version(version: Version) -> VersionSnapshot:
    return VersionSnapshot(
        number=version.number,
        spec=version.spec,
        digest=version.digest,
        template=version.template,
        status=version.status,
        reason=version.reason,
        open=version.open,
        gated=version.gated,
        awaits_promotion=version.awaits_promotion,
        proven=version.proven,
        failures=version.failures,
        failed_at=version.failed_at,
        crashed=version.crashed,
        job_status=version.job_status,
        refused=version.refusal is not None,
        most_ready=version.most_ready,
        progress_at=version.progress_at,
    )
