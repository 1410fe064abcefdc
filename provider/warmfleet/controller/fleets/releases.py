"""Requests that change an existing fleet without a new spec: resize, promote and roll back."""

from dataclasses import dataclass

from warmfleet.controller.fleets.applying import ApplyOutcome, refuse_if_removing
from warmfleet.controller.fleets.executor import PlanExecutor
from warmfleet.controller.fleets.reconciler import Reconciler
from warmfleet.controller.fleets.snapshots import snapshot_of
from warmfleet.controller.fleets.versions import Versions
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Fleet, Version
from warmfleet.controller.state.memory import State
from warmfleet.model.errors import ConflictError, InvalidInputError, NotFoundError, UnavailableError
from warmfleet.model.requests import Promote, Resize, Rollback
from warmfleet.model.spec import Spec
from warmfleet.model.statuses import VersionStatus
from warmfleet.policy.autoscaling import can_autoscale
from warmfleet.policy.health import plan_discard

_PROMOTE_SECONDS = 50


@dataclass(eq=False)
class Releases:
    _state: State
    _clock: Clock
    _versions: Versions
    _executor: PlanExecutor
    _reconciler: Reconciler

    def resize(self, fleet: Fleet, request: Resize) -> ApplyOutcome:
        """Apply the wanted spec again with other bounds. The replicas that exist are kept."""
        refuse_if_removing(fleet)
        wanted = fleet.wanted_version
        low = request.min_replicas
        high = low if request.max_replicas is None else request.max_replicas
        _check_resize(fleet, low, high)
        return self._apply_again(fleet, wanted, _resized(wanted, low, high))

    async def promote(self, fleet: Fleet, request: Promote) -> ApplyOutcome:
        """Give a candidate the traffic, and return once it has it."""
        refuse_if_removing(fleet)
        version = _version(fleet, fleet.wanted if request.version is None else request.version)
        if request.version is None and not version.gated:
            raise ConflictError(f"The {fleet} has no candidate to promote. Make one with `serve update --no-promote`.")
        changed = version.status.pending and version.awaits_promotion
        if changed:
            self._versions.promote(fleet, version)
            self._reconciler.run(fleet)
        deadline = self._clock.now() + _PROMOTE_SECONDS
        while version.status.pending and not fleet.removing:
            if (seconds := deadline - self._clock.now()) <= 0:
                raise UnavailableError(
                    f"Version {version.number} is promoted, but takes no traffic yet. {fleet.reason}"
                )
            await self._state.feed.wait(("fleet", fleet.id), seconds)
        refuse_if_removing(fleet)
        was_live = version.promoted and version.status is VersionStatus.RETIRED
        if version.status is not VersionStatus.LIVE and not was_live:
            raise ConflictError(
                f"Version {version.number} of the {fleet} is {version.status} and cannot be promoted. {version.reason}"
            )
        return ApplyOutcome(fleet, version.number, changed)

    def roll_back(self, fleet: Fleet, request: Rollback) -> ApplyOutcome:
        """Discard the pending version, or apply an earlier one again."""
        if request.to_version is not None:
            refuse_if_removing(fleet)
            earlier = _version(fleet, request.to_version)
            size = (fleet.governing if request.keep_size else earlier).section
            return self._apply_again(fleet, earlier, _resized(earlier, size.min_replicas, size.max_replicas))
        version = fleet.wanted_version
        undecided = version.status.pending or (fleet.failed and version.awaits_promotion)
        if fleet.removing or not undecided or request.version not in (None, version.number):
            return ApplyOutcome(fleet, fleet.wanted, False)
        if fleet.live is None and not version.gated:
            raise ConflictError(
                f"No version of the {fleet} has been live, so there is none to go back to. Take it down."
            )
        self._executor.apply(fleet, plan_discard(snapshot_of(fleet), "It was rolled back on request."))
        self._reconciler.run(fleet)
        return ApplyOutcome(fleet, fleet.wanted, True)

    def _apply_again(self, fleet: Fleet, source: Version, spec: Spec) -> ApplyOutcome:
        wanted = fleet.wanted_version
        if self._versions.digests(spec).spec == wanted.digest and wanted.open and not fleet.failed:
            return ApplyOutcome(fleet, wanted.number, False)
        version = self._versions.apply_again(fleet, source, spec)
        self._reconciler.run(fleet)
        return ApplyOutcome(fleet, version.number, True)


def _check_resize(fleet: Fleet, low: int, high: int) -> None:
    wanted = fleet.wanted_version
    if low > high:
        raise InvalidInputError(f"The minimum ({low}) is above the maximum ({high}).")
    if fleet.one_off_job is not None:
        raise ConflictError(f"The {fleet} holds the workers of job {fleet.one_off_job} alone, and cannot be resized.")
    if wanted.status.pending and not wanted.open:
        raise ConflictError(f"Version {wanted.number} of the {fleet} is pending. Promote it or roll it back first.")


def _resized(version: Version, low: int, high: int) -> Spec:
    """Return a version's spec with these bounds."""
    spec = version.spec
    if (low, high) == (version.section.min_replicas, version.section.max_replicas):
        return spec
    if low < high and not can_autoscale(spec):
        raise InvalidInputError(
            "A range of sizes needs a scaling target in the spec, such as target_qps_per_replica. "
            f"Version {version.number} has none."
        )
    section = version.section.model_copy(update={"min_replicas": low, "max_replicas": high})
    yaml = spec.text.partition("\n")[2] if spec.text.startswith("# Resized") else spec.text
    size = f"{low}" if low == high else f"between {low} and {high}"
    return spec.model_copy(update={spec.kind: section, "text": f"# Resized since to {size}.\n{yaml}"})


def _version(fleet: Fleet, number: int) -> Version:
    if number not in fleet.versions:
        raise NotFoundError(f"The {fleet} has no version {number}. It keeps {', '.join(map(str, fleet.versions))}.")
    return fleet.versions[number]
