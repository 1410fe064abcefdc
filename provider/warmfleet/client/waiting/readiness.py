"""Decide from one view of a fleet whether a wait on it is over. Clients, sensors and triggers all ask here.

Each `is_` function returns False while it is worth waiting, and raises `FleetFailedError` once it is not.
"""

from warmfleet.model.errors import FleetFailedError, RequirementsError
from warmfleet.model.statuses import FleetStatus, VersionStatus
from warmfleet.model.views import Fleet, Job, Replica

_NEVER_LIVE = {
    VersionStatus.FAILED: "failed",
    VersionStatus.SUPERSEDED: "was superseded by a later update",
    VersionStatus.DISCARDED: "was discarded",
}


def is_registered(fleet: Fleet) -> bool:
    """Return whether a pool takes jobs, or a service's endpoint listens."""
    _require_not_removing(fleet)
    if not fleet.registered:
        _require_healthy(fleet)
    return fleet.registered


def is_ready(fleet: Fleet, version: int | None = None) -> bool:
    """Return whether `version`, or else the wanted version, is ready. A gated version is ready behind its preview."""
    _require_not_removing(fleet)
    number = fleet.version if version is None else version
    record = next((each for each in fleet.versions if each.number == number), None)
    if record and record.status in _NEVER_LIVE:
        summary = f"Version {number} of {_title(fleet)} {_NEVER_LIVE[record.status]}"
        log_tail = record.log_tail or (fleet.log_tail if record.status is VersionStatus.FAILED else "")
        if record.bad_requirements:
            raise RequirementsError(_explain(summary, record.reason, ""))
        raise FleetFailedError(_explain(summary, record.reason or fleet.reason, log_tail))
    _require_healthy(fleet)
    if number == fleet.version:
        return fleet.registered and fleet.ready
    # The awaited version went live. A later version that someone else has applied is no reason to go on waiting.
    return fleet.ready or fleet.live_version in fleet.active_versions


def is_gone(fleet: Fleet | None) -> bool:
    """Return whether a fleet has been removed. `fleet` is None once the controller no longer finds it."""
    if fleet is not None and fleet.status is FleetStatus.FAILED_CLEANUP:
        raise FleetFailedError(
            _explain(f"The {_title(fleet)} could not be removed", fleet.reason, "")
            + " The controller keeps trying; take it down with `purge` to forget it and list what may have leaked."
        )
    return fleet is None


def describe_wait(subject: Fleet | Job) -> str:
    """Return one line that says where a fleet or job stands."""
    if isinstance(subject, Job):
        state = f"Job {subject.id} is {subject.status}"
        if subject.queue_position:
            state += f", number {subject.queue_position} in the queue"
    else:
        state = f"The {_title(subject)} is {subject.status}"
        if subject.removing:
            return f"{state}, with {len(subject.replicas)} left to stop."
        if not subject.reason:
            state += f", with {subject.ready_replicas} of {subject.target} ready"
    return _explain(state, subject.reason, "")


def replica_to_quote(fleet: Fleet) -> int | None:
    """Return the id of the replica whose log best shows why the fleet is not ready."""

    def rank(replica: Replica) -> tuple[int, ...]:
        return replica.version, replica.status != "READY", not replica.gone, "FAILED" in replica.status, replica.id

    best = max([*fleet.replicas, *fleet.past_replicas], key=rank, default=None)
    return best.id if best else None


def _require_not_removing(fleet: Fleet) -> None:
    if fleet.removing:
        raise FleetFailedError(_explain(f"The {_title(fleet)} is being taken down", fleet.reason, ""))


def _require_healthy(fleet: Fleet) -> None:
    if fleet.status in (FleetStatus.FAILED, FleetStatus.CONTROLLER_FAILED):
        raise FleetFailedError(_explain(f"The {_title(fleet)} is {fleet.status}", fleet.reason, fleet.log_tail))


def _title(fleet: Fleet) -> str:
    return f"{fleet.kind} {fleet.name!r}"


def _explain(summary: str, reason: str | None, log_tail: str) -> str:
    sentence = f"{summary}: {reason}" if reason else summary
    return f"{sentence.rstrip().removesuffix('.')}.{log_section(log_tail)}"


def log_section(log_tail: str) -> str:
    """Return the part of a message that quotes the end of a log, which is empty if the log is."""
    return f"\nThe log ends with:\n{log_tail.rstrip()}" if log_tail.strip() else ""
