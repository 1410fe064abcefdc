"""A version's life: made, rolled out, and then live, superseded, discarded or failed."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from warmfleet.controller.entities import Fleet, Replica, Version, stored_fields
from warmfleet.controller.events import Level
from warmfleet.controller.fleets.role import is_ready
from warmfleet.controller.fleets.status import laggard, minimum, ready_count
from warmfleet.model.base import UpdateMode
from warmfleet.model.identity import Owner
from warmfleet.model.records import Verdict, VersionRecord
from warmfleet.model.statuses import VERSION_CHANGES, JobStatus, ReplicaStatus, VersionStatus, legal_change
from warmfleet.policy.retries import LAUNCH_ROUNDS
from warmfleet.spec.models import Spec
from warmfleet.spec.redaction import redacted, secret_values
from warmfleet.store.logs import replica_log

if TYPE_CHECKING:
    from warmfleet.controller.core import Core

KEPT_VERSIONS = 50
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


class Versions:
    def __init__(self, core: Core) -> None:
        self._core = core

    def digests(self, spec: Spec) -> tuple[str, str]:
        """Of the whole spec and of its replica template. Defaults are left out, so a new field changes neither."""
        whole = spec.model_dump(mode="json", exclude_defaults=True, exclude=_PRESENTATION)
        template = {name: value for name, value in whole.items() if name in _TEMPLATE}
        if service := whole.get("service"):
            template |= {"run": spec.run, "port": service["port"], "probe": service.get("readiness_probe")}
        digest = self._core.sealer.digest
        return digest("spec", json.dumps(whole, sort_keys=True)), digest(
            "template", json.dumps(template, sort_keys=True)
        )

    def add(self, fleet: Fleet, proposal: Proposal) -> Version:
        core, spec = self._core, proposal.spec
        digest, template = self.digests(spec)
        number = max(fleet.versions, default=0) + 1
        # Two replicas that listen on the same declared port cannot stand side by side.
        crowded = any(replica.fixed_port for replica in fleet.replicas.values())
        mode: UpdateMode = "rolling" if spec.pool or (crowded and not proposal.gated) else proposal.mode
        version = Version(
            fleet_id=fleet.id,
            number=number,
            body=redacted(spec).model_dump_json(exclude_defaults=True),
            sealed=core.sealer.seal(spec.model_dump_json(exclude_defaults=True)) if secret_values(spec) else None,
            digest=digest,
            template=template,
            request_id=proposal.request_id,
            created_at=core.clock.now(),
            mode=mode,
            gated=proposal.gated,
            open=mode == "rolling" and not proposal.gated,
            proven=any(each.proven and each.template == template for each in fleet.versions.values()),
            owner=proposal.owner,
            warnings=proposal.warnings,
            unusable=proposal.unusable,
            spec=spec,
            progress_at=core.clock.now(),
        )
        if fleet.versions and fleet.wanted_version.status.pending:
            self._change(fleet, fleet.wanted_version, VersionStatus.SUPERSEDED, f"Version {number} superseded it.")
        fleet.versions[number] = version
        fleet.wanted, fleet.active_at = number, core.clock.now()
        core.state.save_version(fleet, version)
        core.state.save_fleet(fleet)
        core.events.record(fleet, f"Version {number} applied ({'gated' if version.gated else mode}).")
        for warning in proposal.warnings:
            core.events.record(fleet, warning, "warning")
        self._prune(fleet)
        return version

    def restore(self, record: VersionRecord) -> Version:
        text = record.body if record.sealed is None else self._core.sealer.unseal(record.sealed)
        return Version(**stored_fields(record), spec=Spec.model_validate_json(text), progress_at=self._core.clock.now())

    def promote(self, fleet: Fleet, version: Version) -> None:
        version.promoted, version.progress_at = True, self._core.clock.now()
        self._change(fleet, version, VersionStatus.ROLLING_OUT, None)
        fleet.ready_version = None
        self._core.state.save_fleet(fleet)

    def discard(self, fleet: Fleet, version: Version, reason: str) -> None:
        if version.status.pending:
            self._change(fleet, version, VersionStatus.DISCARDED, reason)
        earlier = fleet.live_version or _latest(each for each in fleet.versions.values() if not each.awaits_promotion)
        if earlier is None:
            self._core.removal.begin(fleet, f"Its only version was discarded. {reason}")
        elif earlier.status in (VersionStatus.LIVE, VersionStatus.FAILED):
            self._return_to(fleet, earlier.number)
        else:
            self.apply_again(fleet, earlier)

    def apply_again(self, fleet: Fleet, earlier: Version, spec: Spec | None = None) -> Version:
        proposal = Proposal(spec or earlier.spec, self._core.random_id(), earlier.warnings, earlier.unusable)
        version = self.add(fleet, proposal)
        self._core.lifetimes.renew(fleet)
        self._core.reconciler.wake(fleet)
        return version

    def fail(self, fleet: Fleet, version: Version, reason: str) -> None:
        self._change(fleet, version, VersionStatus.FAILED, reason, "error")
        if fleet.live == version.number:
            # It went live untried, while the fleet had no replicas.
            fleet.live = None
            self._core.state.save_fleet(fleet)
        if fleet.live is not None:
            self._return_to(fleet, fleet.live)
        elif (fallback := _fallback(fleet, version)) is not None:
            self._core.events.record(fleet, f"Going back to the spec of version {fallback.number}.", "warning")
            self.apply_again(fleet, fallback)
        else:
            fleet.role.turn_away(self.verdict(fleet))
            self._core.reconciler.wake(fleet)

    def verdict(self, fleet: Fleet) -> Verdict:
        """What a job learns when its pool cannot start workers."""
        version = fleet.wanted_version
        subject = "Its worker could not start" if fleet.one_off_job else f"The {fleet} cannot start workers"
        lines = f"\n{version.log_tail}" if version.log_tail else ""
        return Verdict(version.job_status, f"{subject}: {version.reason}{lines}")

    def replica_failed(self, replica: Replica) -> None:
        """Count a round of launches as failed, once however many of its replicas do."""
        core, fleet = self._core, replica.fleet
        version = fleet.versions[replica.version]
        if replica.created_at <= version.failed_at or not (version.status.pending or version.number == fleet.live):
            return
        version.failures += 1
        version.failed_at = core.clock.now()
        version.reason, version.crashed = replica.reason, replica.ready_at is not None
        version.log_tail = core.logs.tail(replica_log(fleet.id, replica.id))
        provisioning = replica.ending is ReplicaStatus.FAILED_PROVISION
        version.job_status = JobStatus.FAILED_NO_RESOURCE if provisioning else JobStatus.FAILED_SETUP
        core.state.save_version(fleet, version)
        persists = version.number == fleet.wanted and not _gives_up(version)
        if persists and version.failures >= LAUNCH_ROUNDS and not ready_count(fleet):
            # It has worked before and keeps trying, but its jobs should not wait for that without end.
            fleet.role.turn_away(self.verdict(fleet), only_waiting=True)

    def judge_failures(self, fleet: Fleet) -> None:
        core, version = self._core, fleet.wanted_version
        if fleet.failed or not _gives_up(version):
            return
        # A job's own setup is run once, like the job.
        once = fleet.one_off_job is not None and version.job_status is JobStatus.FAILED_SETUP
        if version.failures >= (1 if once else LAUNCH_ROUNDS):
            if fleet.live is None and fleet.role.has_work_at_stake():
                return
            tries = "" if once else f" That was the last of {version.failures} tries."
            self.fail(fleet, version, f"{version.reason}{tries}")
            return
        limit = version.spec.service.update.progress_deadline_seconds if version.spec.service else None
        if limit is None or version.status is not VersionStatus.ROLLING_OUT:
            return
        if ready_count(fleet) > version.most_ready:
            version.most_ready, version.progress_at = ready_count(fleet), core.clock.now()
        if core.clock.now() < version.progress_at + limit:
            core.reconciler.wake(fleet, version.progress_at + limit)
            return
        if (replica := laggard(fleet)) is not None:
            version.log_tail = core.logs.tail(replica_log(fleet.id, replica.id))
        cause = f"No further replica was ready within progress_deadline_seconds ({limit:g})."
        self.fail(fleet, version, f"{cause} {fleet.reason or ''}".strip())

    def advance(self, fleet: Fleet) -> None:
        role, version = fleet.role, fleet.wanted_version
        self._relabel(fleet)
        for each in {fleet.governing.number, fleet.wanted}:
            self._note_health(fleet, fleet.versions[each])
        if version.status is not VersionStatus.ROLLING_OUT or not role.registered:
            return
        if ready_count(fleet) < minimum(fleet) or not role.in_step():
            return
        if version.awaits_promotion:
            self._change(fleet, version, VersionStatus.CANDIDATE, "It waits to be promoted or rolled back.")
        elif role.rolled_out():
            if (previous := fleet.live_version) is not None:
                self._change(fleet, previous, VersionStatus.RETIRED, f"Version {version.number} took over.")
            version.failures = 0
            fleet.live = version.number
            self._core.state.save_fleet(fleet)
            self._change(fleet, version, VersionStatus.LIVE, None)

    def _relabel(self, fleet: Fleet) -> None:
        """A replica whose template is unchanged belongs to the new version as it is."""
        numbers = {version.template: version.number for version in (fleet.wanted_version, fleet.governing)}
        for replica in fleet.alive():
            if replica.version != (number := numbers.get(replica.template, replica.version)):
                replica.version = number
                self._core.state.save_replica(replica)

    def _note_health(self, fleet: Fleet, version: Version) -> None:
        core = self._core
        if version.proven and not version.failures:
            return
        for replica in fleet.replicas.values():
            if replica.template != version.template or not is_ready(replica) or replica.ready_at is None:
                continue
            if not version.proven:
                version.proven = True
                core.state.save_version(fleet, version)
            if version.failures and not fleet.failed and replica.created_at > version.failed_at:
                settled_at = replica.ready_at + (fleet.role.settle_seconds if version.crashed else 0)
                if core.clock.now() >= settled_at:
                    version.failures, version.reason, version.log_tail = 0, None, ""
                    core.state.save_version(fleet, version)
                else:
                    core.reconciler.wake(fleet, settled_at)

    def _return_to(self, fleet: Fleet, number: int) -> None:
        fleet.wanted = number
        self._core.state.save_fleet(fleet)
        self._core.lifetimes.renew(fleet)
        self._core.events.record(fleet, f"Rolled back to version {number}.", "warning")
        self._core.reconciler.wake(fleet)

    def _change(
        self, fleet: Fleet, version: Version, status: VersionStatus, reason: str | None, level: Level = "info"
    ) -> None:
        version.status, version.reason = legal_change(VERSION_CHANGES, version.status, status), reason
        if status is not VersionStatus.FAILED:
            version.log_tail = ""
        self._core.state.save_version(fleet, version)
        self._core.events.record(fleet, f"Version {version.number} is {status}. {reason or ''}", level)
        self._core.reconciler.wake(fleet)

    def _prune(self, fleet: Fleet) -> None:
        used = {fleet.live, *(replica.version for replica in fleet.replicas.values())}
        for version in list(fleet.versions.values())[:-KEPT_VERSIONS]:
            if version.number not in used:
                self._core.state.drop_version(fleet, version)


def _latest(versions: Iterable[Version]) -> Version | None:
    return max(versions, key=lambda version: version.number, default=None)


def _fallback(fleet: Fleet, failed: Version) -> Version | None:
    """With no live version: the last that worked, or the first rollout that a candidate cut short."""
    hopeless = {each.digest for each in fleet.versions.values() if each.status is VersionStatus.FAILED}
    return _latest(
        each
        for each in fleet.versions.values()
        if each.status in (VersionStatus.RETIRED, VersionStatus.SUPERSEDED)
        and (each.proven or failed.awaits_promotion)
        and not each.awaits_promotion
        and each.digest not in hopeless
    )


def _gives_up(version: Version) -> bool:
    """A version that has been live and has worked is retried for as long as it is wanted."""
    return version.status.pending or not version.proven
