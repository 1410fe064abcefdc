"""When a version has failed, and what the fleet goes back to.

A version that is pending, or has never had a ready replica, fails after `LAUNCH_ROUNDS` failed rounds of launches. A
version that has been live and has worked is retried for as long as it is wanted.
"""

from collections.abc import Iterable

from warmfleet.model.statuses import JobStatus, ReplicaStatus, VersionStatus
from warmfleet.policy.actions import (
    Action,
    ApplyAgain,
    BeginRemoval,
    ClearFailures,
    CountFailure,
    KeepLogTail,
    MarkProven,
    MarkUnlaunchable,
    NoteProgress,
    RefuseJobs,
    ReturnTo,
    SetLive,
    SetVersionStatus,
    WakeAt,
)
from warmfleet.policy.snapshot import FleetSnapshot, ReplicaSnapshot, VersionSnapshot

LAUNCH_ROUNDS = 3
# How long a service's replica must stay ready to show that its version works. Without this, a server that dies soon
# after its first answer would be started again and again with no pause.
SETTLE_SECONDS = 60


def counts_against_version(fleet: FleetSnapshot, replica: ReplicaSnapshot, now: float) -> bool:
    """Whether a replica has died early, as the first of its round of launches. The other replicas play no part."""
    version = fleet.versions[replica.version]
    settled = replica.ready_at is not None and now - replica.ready_at >= _settle_seconds(fleet)
    return not settled and replica.created_at > version.failed_at and (version.status.pending or version is fleet.live)


def plan_replica_failure(fleet: FleetSnapshot, replica: ReplicaSnapshot, now: float) -> list[Action]:
    """Count a replica's early death against its version, once for each round of launches."""
    if not counts_against_version(fleet, replica, now):
        return []
    version = fleet.versions[replica.version]
    provisioning = replica.status is ReplicaStatus.FAILED_PROVISION
    job_status = JobStatus.FAILED_NO_RESOURCE if provisioning else JobStatus.FAILED_SETUP
    if replica.bad_requirements:
        job_status = JobStatus.FAILED_PRECHECKS
    actions: list[Action] = [CountFailure(version.number, replica.id, job_status)]
    keeps_trying = version is fleet.wanted and not version.can_fail
    if keeps_trying and version.failures + 1 >= LAUNCH_ROUNDS and not fleet.ready_count:
        # The pool may yet recover, but its jobs should not wait for that without end.
        actions += _refuse_jobs(fleet, only_waiting=True)
    return actions


def plan_no_alternative(fleet: FleetSnapshot, replica: ReplicaSnapshot, now: float) -> list[Action]:
    """React to a backend's word that no alternative of this replica's version can ever be launched.

    Of the other replicas, only those that are ready or have jobs play a part.
    """
    version = fleet.versions[replica.version]
    if version is not fleet.wanted or fleet.failed or fleet.removing:
        return []
    if version.can_fail and not _has_work_at_stake(fleet):
        return [
            MarkUnlaunchable(version.number),
            *plan_failure(fleet, replica.reason or "No alternative can be launched."),
        ]
    # It used to fit, so what has changed may change back.
    retry = MarkUnlaunchable(version.number, "spot" if replica.spot else "on_demand")
    return [retry, *plan_replica_failure(fleet, replica, now)]


def plan_health(fleet: FleetSnapshot, now: float) -> list[Action]:
    """Fail the wanted version if it has used up its rounds of launches or has passed its progress deadline."""
    version = fleet.wanted
    if fleet.failed or not version.can_fail:
        return []
    # A job's own setup is run once, like the job. Requirements that cannot be resolved would fail in every round.
    status = version.job_status
    once = status is JobStatus.FAILED_PRECHECKS or (fleet.one_off and status is JobStatus.FAILED_SETUP)
    if version.failures < (1 if once else LAUNCH_ROUNDS):
        return _plan_deadline(fleet, now)
    if _has_work_at_stake(fleet):
        return []
    tries = "" if once else f" That was the last of {version.failures} tries."
    return plan_failure(fleet, f"{version.reason}{tries}")


def plan_recovery(fleet: FleetSnapshot, version: VersionSnapshot, now: float) -> list[Action]:
    """Note that a version works: for the first time, or again after its failures."""
    if version.proven and not version.failures:
        return []
    ready = [replica for replica in fleet.replicas if replica.template == version.template and replica.ready]
    actions: list[Action] = [MarkProven(version.number)] if ready and not version.proven else []
    ready_since = [each.ready_at for each in ready if each.ready_at is not None and each.created_at > version.failed_at]
    if version.failures and ready_since and not fleet.failed:
        settled_at = min(ready_since) + (_settle_seconds(fleet) if version.crashed else 0)
        actions.append(ClearFailures(version.number) if now >= settled_at else WakeAt(settled_at))
    return actions


def plan_failure(fleet: FleetSnapshot, reason: str) -> list[Action]:
    """Fail the wanted version, and go back to the best earlier one if there is any."""
    version = fleet.wanted
    actions: list[Action] = [SetVersionStatus(version.number, VersionStatus.FAILED, reason)]
    if fleet.live is version:
        # It went live untried, while the fleet had no replicas.
        actions.append(SetLive(None))
    elif fleet.live is not None:
        return [*actions, ReturnTo(fleet.live.number)]
    if (fallback := _fallback(fleet)) is not None:
        return [*actions, ApplyAgain(fallback.number, f"Going back to the spec of version {fallback.number}.")]
    return [*actions, *_refuse_jobs(fleet)]


def plan_discard(fleet: FleetSnapshot, reason: str) -> list[Action]:
    """Drop the wanted version, which is pending or a failed candidate, and go back to what came before it."""
    version = fleet.wanted
    actions: list[Action] = []
    if version.status.pending:
        actions.append(SetVersionStatus(version.number, VersionStatus.DISCARDED, reason))
    earlier = fleet.live or _latest(each for each in fleet.versions.values() if not each.awaits_promotion)
    if earlier is None:
        return [*actions, BeginRemoval(f"Its only version was discarded. {reason}")]
    if earlier.status in (VersionStatus.LIVE, VersionStatus.FAILED):
        return [*actions, ReturnTo(earlier.number)]
    return [*actions, ApplyAgain(earlier.number)]


def _plan_deadline(fleet: FleetSnapshot, now: float) -> list[Action]:
    version = fleet.wanted
    limit = version.spec.service.update.progress_deadline_seconds if version.spec.service else None
    if limit is None or version.status is not VersionStatus.ROLLING_OUT:
        return []
    if fleet.ready_count > version.most_ready:
        return [NoteProgress(version.number, fleet.ready_count), WakeAt(now + limit)]
    if now < version.progress_at + limit:
        return [WakeAt(version.progress_at + limit)]
    cause = f"No further replica was ready within progress_deadline_seconds ({limit:g})."
    evidence = [KeepLogTail(version.number, replica.id)] if (replica := fleet.awaited_replica) else []
    return [*evidence, *plan_failure(fleet, f"{cause} {fleet.reason or ''}".strip())]


def _fallback(fleet: FleetSnapshot) -> VersionSnapshot | None:
    """Return the last version that worked or, if a candidate has failed, the rollout that it cut short."""
    failed = fleet.wanted
    hopeless = {
        failed.digest,
        *(each.digest for each in fleet.versions.values() if each.status is VersionStatus.FAILED),
    }
    return _latest(
        each
        for each in fleet.versions.values()
        if each.status in (VersionStatus.RETIRED, VersionStatus.SUPERSEDED)
        and (each.proven or failed.awaits_promotion)
        and not each.awaits_promotion
        and each.digest not in hopeless
    )


def _latest(versions: Iterable[VersionSnapshot]) -> VersionSnapshot | None:
    return max(versions, key=lambda version: version.number, default=None)


def _has_work_at_stake(fleet: FleetSnapshot) -> bool:
    """Whether failing the wanted version would end jobs that are going well, as there is no version to go back to."""
    return fleet.live is None and any(replica.jobs for replica in fleet.replicas)


def _refuse_jobs(fleet: FleetSnapshot, *, only_waiting: bool = False) -> list[Action]:
    return [RefuseJobs(only_waiting)] if fleet.kind == "pool" else []


def _settle_seconds(fleet: FleetSnapshot) -> float:
    return SETTLE_SECONDS if fleet.kind == "service" else 0
