"""Works out what the page says about a fleet beyond the controller's own words. It does no I/O."""

import difflib
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import yaml

from warmfleet.model.statuses import FleetStatus, ReplicaStatus, VersionStatus
from warmfleet.model.views import Fleet, VersionDetail

Health = Literal["failed", "degraded", "changing", "fine"]
WORST_FIRST: tuple[Health, ...] = ("failed", "degraded", "changing", "fine")

_FAILED = (FleetStatus.FAILED, FleetStatus.FAILED_CLEANUP, FleetStatus.CONTROLLER_FAILED)
_IN_TRANSITION = {
    ReplicaStatus.PENDING,
    ReplicaStatus.PROVISIONING,
    ReplicaStatus.STARTING,
    ReplicaStatus.SHUTTING_DOWN,
}
_NOT_OF_THE_VERSION = ("warnings", "filled_in")
_LINE_CHARACTERS = 300


def health_of(fleet: Fleet) -> tuple[Health, str | None]:
    """Return how healthy a fleet is, and the reason to show for it."""
    if fleet.status is FleetStatus.REMOVED:
        failed = any(each.number == fleet.version and each.status is VersionStatus.FAILED for each in fleet.versions)
        return "failed" if failed else "fine", fleet.reason
    if fleet.status in _FAILED:
        return "failed", fleet.reason
    if fleet.removing:
        return "changing", fleet.reason
    noun = "Worker" if fleet.kind == "pool" else "Replica"
    for replica in fleet.replicas:
        if replica.status is not ReplicaStatus.READY and replica.status not in _IN_TRANSITION:
            own_reason = f"{noun} {replica.id} is {replica.status}. {replica.reason or ''}".strip()
            return "degraded", fleet.reason or own_reason
    if fleet.queued_jobs and not fleet.max_replicas:
        return "degraded", "Jobs are waiting, but the pool has a maximum of 0 workers. Resize it."
    if fleet.kind == "service" and fleet.ready and not fleet.max_replicas:
        return "fine", "It has a maximum of 0 replicas, so every request gets 503. Resize it to serve again."
    if not fleet.ready:
        stalled = fleet.status is FleetStatus.NO_REPLICA or _keeps_failing(fleet)
        return "degraded" if stalled else "changing", fleet.reason
    if fleet.status is FleetStatus.READY and fleet.reason:
        return "degraded", fleet.reason
    if candidate := next((each for each in fleet.versions if each.status is VersionStatus.CANDIDATE), None):
        return "changing", f"Version {candidate.number} is ready, and waits to be promoted."
    return "fine", fleet.reason


def _keeps_failing(fleet: Fleet) -> bool:
    """Tell whether the latest replica to have ended was of the wanted version, and failed."""
    last = max(fleet.past_replicas, key=lambda replica: replica.id, default=None)
    return last is not None and last.version == fleet.version and last.status not in _IN_TRANSITION


def last_user_line(log_tail: str) -> str:
    """Return the last line that the user's own script wrote. Warmfleet's lines only repeat the fleet's reason."""
    lines = [line for line in log_tail.split("\n") if line.strip() and not line.startswith("[warmfleet]")]
    return lines[-1][-_LINE_CHARACTERS:] if lines else ""


def differences(versions: Sequence[VersionDetail]) -> Iterator[dict[str, Any]]:
    """Yield for each version its `difference`, the lines of a unified diff from the version `compared_with`.

    That is the last version before it to have been live or, if there is none, simply the last before it. The specs are
    compared as they were read, since the same YAML gives a new version when a variable or a file changes.
    """
    texts = {version.number: _as_lines(version.spec) for version in versions}
    previous = live = None
    for version in versions:
        base = live or previous
        lines = base and list(difflib.unified_diff(texts[base], texts[version.number], lineterm="", n=2))[2:]
        yield {"difference": lines, "compared_with": base}
        previous = version.number
        if version.status in (VersionStatus.LIVE, VersionStatus.RETIRED):
            live = version.number


class _BlockStyleDumper(yaml.SafeDumper):
    """Writes a script as a block, so that it is compared line by line."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def _as_lines(spec: dict[str, Any]) -> list[str]:
    shown = {name: value for name, value in _without_unset(spec).items() if name not in _NOT_OF_THE_VERSION}
    return yaml.dump(shown, Dumper=_BlockStyleDumper, sort_keys=False, allow_unicode=True, width=10_000).splitlines()


def _without_unset(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_unset(item) for name, item in value.items() if item not in (None, [], {})}
    return [_without_unset(item) for item in value] if isinstance(value, list) else value
