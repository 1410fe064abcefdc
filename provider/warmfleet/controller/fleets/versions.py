"""Make a fleet's versions, and record each change of them. `policy.health` and `policy.progress` decide the changes."""

import json
from dataclasses import dataclass, replace
from typing import NamedTuple

from warmfleet.controller.fleets.lifetimes import Lifetimes
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Fleet, Version, stored_fields
from warmfleet.controller.state.event_log import EventLog, Level
from warmfleet.controller.state.memory import State
from warmfleet.controller.state.resolutions import Resolutions
from warmfleet.model.base import UpdateMode
from warmfleet.model.identity import Owner
from warmfleet.model.records import Verdict, VersionRecord
from warmfleet.model.spec import Spec
from warmfleet.model.statuses import VERSION_CHANGES, VersionStatus, legal_change
from warmfleet.spec.fleet_secrets import FleetSecrets
from warmfleet.spec.redaction import redacted, secret_values
from warmfleet.store.sealing import Sealer

KEPT_VERSIONS = 50
# The fields from which a replica is made. Only a change in one of them, or in the resolution of the
# requirements, replaces replicas.
_TEMPLATE = {
    "setup",
    "workdir",
    "file_mounts",
    "envs",
    "secrets",
    "volumes",
    "config",
    "resources",
    "resources_ordered",
}
_PRESENTATION = {"name", "text", "warnings", "filled_in"}


@dataclass(frozen=True)
class Proposal:
    """A spec that has been checked, and how it should roll out."""

    spec: Spec
    request_id: str
    warnings: tuple[str, ...] = ()
    unusable: tuple[int, ...] = ()
    mode: UpdateMode = "rolling"
    gated: bool = False
    owner: Owner | None = None
    resolution: str | None = None  # of its requirements, if they must not be resolved afresh


class Digests(NamedTuple):
    spec: str  # of everything that matters in the spec
    template: str  # of what a replica is made from


def job_verdict(fleet: Fleet) -> Verdict:
    """Return how a job ends when its pool cannot start workers."""
    version = fleet.wanted_version
    subject = "Its worker could not start" if fleet.one_off_job else f"The {fleet} cannot start workers"
    lines = f"\n{version.log_tail}" if version.log_tail else ""
    return Verdict(version.job_status, f"{subject}: {version.reason}{lines}")


@dataclass(eq=False)
class Versions:
    _state: State
    _clock: Clock
    _event_log: EventLog
    _sealer: Sealer
    _lifetimes: Lifetimes
    _resolutions: Resolutions

    def digests(self, spec: Spec, resolution: str | None = None) -> Digests:
        """Return a spec's digests. Defaults are left out, so a field that a later release adds changes neither."""
        whole = spec.model_dump(mode="json", exclude_defaults=True, exclude=_PRESENTATION)
        template = spec.without_prices().model_dump(mode="json", exclude_defaults=True, include=_TEMPLATE)
        if resolution is not None:
            template["requirements"] = resolution
        if service := whole.get("service"):
            template |= {"run": spec.run, "port": service["port"], "probe": service.get("readiness_probe")}
        if slots := whole.get("pool", {}).get("tasks_per_worker"):
            template["tasks_per_worker"] = slots
        return Digests(
            self._sealer.digest("spec", json.dumps(whole, sort_keys=True)),
            self._sealer.digest("template", json.dumps(template, sort_keys=True)),
        )

    def add(self, fleet: Fleet, proposal: Proposal) -> Version:
        """Make a new version the wanted one. It supersedes a version that is still pending."""
        spec, now = proposal.spec, self._clock.now()
        held = fleet.wanted_version.resolution if fleet.versions else None
        resolution = proposal.resolution or self._resolutions.choose(spec, held)
        digest, template = self.digests(spec, resolution)
        number = max([fleet.last_version, *fleet.versions]) + 1
        # Two replicas that listen on the same declared port cannot stand side by side.
        port_is_held = any(replica.fixed_port for replica in fleet.replicas.values())
        mode: UpdateMode = "rolling" if spec.pool or (port_is_held and not proposal.gated) else proposal.mode
        version = Version(
            fleet_id=fleet.id,
            number=number,
            body=redacted(spec).model_dump_json(exclude_defaults=True),
            sealed=self._sealer.seal(spec.model_dump_json(exclude_defaults=True)) if secret_values(spec) else None,
            digest=digest,
            template=template,
            request_id=proposal.request_id,
            created_at=now,
            mode=mode,
            gated=proposal.gated,
            open=mode == "rolling" and not proposal.gated,
            proven=any(each.proven and each.template == template for each in fleet.versions.values()),
            owner=proposal.owner,
            warnings=proposal.warnings,
            unusable=proposal.unusable,
            resolution=resolution,
            spec=spec,
            progress_at=now,
        )
        if fleet.versions and fleet.wanted_version.status.pending:
            self.set_status(fleet, fleet.wanted_version, VersionStatus.SUPERSEDED, f"Version {number} superseded it.")
        fleet.versions[number] = version
        fleet.wanted, fleet.active_at = number, now
        self.mask_secrets(fleet)
        self._state.save_version(fleet, version)
        self._state.save_fleet(fleet)
        self._event_log.record(fleet, f"Version {number} applied ({'gated' if version.gated else mode}).")
        for warning in proposal.warnings:
            self._event_log.record(fleet, warning, "warning")
        self._prune(fleet)
        return version

    def mask_secrets(self, fleet: Fleet) -> None:
        """Mask in every version what any version holds as a secret, such as a value that was once among the `envs`."""
        secrets = FleetSecrets.of([version.spec for version in fleet.versions.values()])
        for version in fleet.versions.values():
            body, log_tail = version.body, secrets.masked_text(version.log_tail)
            if secrets.may_show_in(version.spec, body):
                body = secrets.masked(Spec.model_validate_json(body)).model_dump_json(exclude_defaults=True)
            if (body, log_tail) != (version.body, version.log_tail):
                version.sealed = version.sealed or self._sealer.seal(version.body)
                version.body, version.log_tail = body, log_tail
                self._state.save_version(fleet, version)

    def apply_again(self, fleet: Fleet, earlier: Version, spec: Spec | None = None) -> Version:
        """Add a version with an earlier version's spec, or with a copy of it that needs no new checks."""
        proposal = Proposal(spec or earlier.spec, self._state.random_id(), earlier.warnings, earlier.unusable)
        version = self.add(fleet, replace(proposal, resolution=earlier.resolution))
        self._lifetimes.renew(fleet)
        return version

    def is_due_for_resolving(self, version: Version) -> bool:
        """Whether applying the version's spec again should resolve its requirements afresh, as a new version."""
        return not version.status.pending and self._resolutions.is_stale(version.resolution, version.spec)

    def restore(self, record: VersionRecord) -> Version:
        text = record.body if record.sealed is None else self._sealer.unseal(record.sealed)
        return Version(**stored_fields(record), spec=Spec.model_validate_json(text), progress_at=self._clock.now())

    def promote(self, fleet: Fleet, version: Version) -> None:
        """Let a candidate roll out. The fleet is not ready again until the candidate has its traffic."""
        version.promoted, version.progress_at = True, self._clock.now()
        self.set_status(fleet, version, VersionStatus.ROLLING_OUT, None)
        fleet.ready_version = None
        self._state.save_fleet(fleet)

    def open(self, fleet: Fleet, version: Version) -> None:
        version.open = True
        self._state.save_version(fleet, version)
        # It now governs the fleet, so its `max_lifetime` applies.
        self._lifetimes.renew(fleet)

    def set_live(self, fleet: Fleet, number: int | None) -> None:
        fleet.live = number
        self._state.save_fleet(fleet)
        if (version := fleet.live_version) is not None:
            version.failures = 0
            self._state.save_version(fleet, version)

    def return_to(self, fleet: Fleet, number: int) -> None:
        fleet.wanted = number
        self._state.save_fleet(fleet)
        self._lifetimes.renew(fleet)
        self._event_log.record(fleet, f"Rolled back to version {number}.", "warning")

    def set_status(self, fleet: Fleet, version: Version, status: VersionStatus, reason: str | None) -> None:
        version.status, version.reason = legal_change(VERSION_CHANGES, version.status, status), reason
        if status is not VersionStatus.FAILED:
            version.log_tail = ""
        self._state.save_version(fleet, version)
        level: Level = "error" if status is VersionStatus.FAILED else "info"
        self._event_log.record(fleet, f"Version {version.number} is {status}. {reason or ''}", level)

    def _prune(self, fleet: Fleet) -> None:
        used = {fleet.live, *(replica.version for replica in fleet.replicas.values())}
        for version in list(fleet.versions.values())[:-KEPT_VERSIONS]:
            if version.number not in used:
                self._state.drop_version(fleet, version)
