"""Requests that change an existing fleet without a new spec: resize, promote and roll back."""

from __future__ import annotations

from typing import TYPE_CHECKING

from warmfleet.controller.entities import Fleet, Version
from warmfleet.controller.fleets.applying import Outcome, refuse_if_removing
from warmfleet.model.errors import ConflictError, InvalidInputError, NotFoundError, UnavailableError
from warmfleet.model.requests import Promote, Resize, Rollback
from warmfleet.model.statuses import VersionStatus
from warmfleet.spec.models import Spec

if TYPE_CHECKING:
    from warmfleet.controller.core import Core

_PROMOTE_SECONDS = 50


def resize(core: Core, fleet: Fleet, request: Resize) -> Outcome:
    refuse_if_removing(fleet)
    wanted = fleet.wanted_version
    low = request.min_replicas
    high = low if request.max_replicas is None else request.max_replicas
    if low > high:
        raise InvalidInputError(f"The minimum ({low}) is above the maximum ({high}).")
    if fleet.one_off_job is not None:
        raise ConflictError(f"The {fleet} holds the workers of job {fleet.one_off_job} alone, and cannot be resized.")
    if wanted.status.pending and not wanted.open:
        raise ConflictError(f"Version {wanted.number} of the {fleet} is pending. Promote it or roll it back first.")
    service = wanted.spec.service
    if service and low < high and not (service.target_qps_per_replica or service.target_concurrency_per_replica):
        raise InvalidInputError("A range of sizes needs a scaling target in the spec, such as target_qps_per_replica.")
    section = wanted.section.model_copy(update={"min_replicas": low, "max_replicas": high})
    yaml = wanted.spec.text.partition("\n")[2] if wanted.spec.text.startswith("# Resized") else wanted.spec.text
    size = f"{low}" if low == high else f"between {low} and {high}"
    spec = wanted.spec.model_copy(update={fleet.kind: section, "text": f"# Resized since to {size}.\n{yaml}"})
    return _reapply(core, fleet, wanted, spec)


async def promote(core: Core, fleet: Fleet, request: Promote) -> Outcome:
    refuse_if_removing(fleet)
    version = _version(fleet, fleet.wanted if request.version is None else request.version)
    if request.version is None and not version.gated:
        raise ConflictError(f"The {fleet} has no candidate to promote. Make one with `serve update --no-promote`.")
    changed = version.status.pending and version.awaits_promotion
    if changed:
        core.versions.promote(fleet, version)
        core.reconciler.run(fleet)
    deadline = core.clock.now() + _PROMOTE_SECONDS
    while version.status.pending and not fleet.removing:
        if (seconds := deadline - core.clock.now()) <= 0:
            raise UnavailableError(f"Version {version.number} is promoted, but takes no traffic yet. {fleet.reason}")
        await core.feed.wait(("fleet", fleet.id), seconds)
    refuse_if_removing(fleet)
    if version.status is not VersionStatus.LIVE and not (version.promoted and version.status is VersionStatus.RETIRED):
        raise ConflictError(
            f"Version {version.number} of the {fleet} is {version.status} and cannot be promoted. {version.reason}"
        )
    return Outcome(fleet, version.number, changed)


def roll_back(core: Core, fleet: Fleet, request: Rollback) -> Outcome:
    if request.to_version is not None:
        refuse_if_removing(fleet)
        earlier = _version(fleet, request.to_version)
        return _reapply(core, fleet, earlier, earlier.spec)
    version = fleet.wanted_version
    undecided = version.status.pending or (fleet.failed and version.awaits_promotion)
    if fleet.removing or not undecided or request.version not in (None, version.number):
        return Outcome(fleet, fleet.wanted, False)
    if fleet.live is None and not version.gated:
        raise ConflictError(f"No version of the {fleet} has been live, so there is none to go back to. Take it down.")
    core.versions.discard(fleet, version, "It was rolled back on request.")
    core.reconciler.run(fleet)
    return Outcome(fleet, fleet.wanted, True)


def _reapply(core: Core, fleet: Fleet, source: Version, spec: Spec) -> Outcome:
    wanted = fleet.wanted_version
    if core.versions.digests(spec)[0] == wanted.digest and wanted.open and not fleet.failed:
        return Outcome(fleet, wanted.number, False)
    version = core.versions.apply_again(fleet, source, spec)
    core.reconciler.run(fleet)
    return Outcome(fleet, version.number, True)


def _version(fleet: Fleet, number: int) -> Version:
    if number not in fleet.versions:
        raise NotFoundError(f"The {fleet} has no version {number}. It keeps {', '.join(map(str, fleet.versions))}.")
    return fleet.versions[number]
