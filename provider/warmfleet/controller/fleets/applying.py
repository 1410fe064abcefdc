"""Requests that create a fleet or give it a new version."""

import asyncio
from dataclasses import dataclass

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from warmfleet.controller.fleets.lifetimes import Lifetimes
from warmfleet.controller.fleets.reconciler import Reconciler
from warmfleet.controller.fleets.versions import Proposal, Versions
from warmfleet.controller.replicas.backends import Backends
from warmfleet.controller.state.balancer_link import BalancerLink
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Fleet, Version
from warmfleet.controller.state.memory import State
from warmfleet.controller.state.sources import Sources
from warmfleet.model.errors import ConflictError, InvalidInputError, LimitError, NotFoundError, SpecError, StaleError
from warmfleet.model.identity import Owner
from warmfleet.model.records import EndpointPlace
from warmfleet.model.requests import ApplyFleet
from warmfleet.model.spec import Spec, Tls
from warmfleet.policy.admission import Limits


@dataclass(frozen=True)
class ApplyOutcome:
    fleet: Fleet
    version: int
    changed: bool  # False if the fleet already had what was asked for


def refuse_if_removing(fleet: Fleet) -> None:
    if fleet.removing:
        raise ConflictError(
            f"The {fleet} is being taken down ({fleet.status}). Wait until it is gone, then apply again."
        )


@dataclass(eq=False)
class Applier:
    _state: State
    _clock: Clock
    _limits: Limits
    _sources: Sources
    _backends: Backends
    _lifetimes: Lifetimes
    _versions: Versions
    _reconciler: Reconciler

    async def apply(self, request: ApplyFleet) -> ApplyOutcome:
        """Create or update the fleet that the request names. Nothing changes until every check has passed."""
        _check_request(request)
        if request.spec.service and request.spec.service.tls:
            await asyncio.to_thread(_check_tls, request.spec.service.tls)
        spec = await self._sources.resolve_all(request.spec)
        warnings, unusable = await self._backends.check(spec)
        place = await self._backends.place_endpoint(spec)
        gated = not request.promote
        proposal = Proposal(spec, request.request_id, warnings, unusable, request.mode, gated, request.owner)
        self._state.journal.check()
        self._state.refuse_if_ended(request.owner)
        fleet = self._state.fleets_by_name.get(request.name)
        if fleet is not None:
            outcome = self._update(fleet, request, proposal)
        elif request.must_exist:
            raise NotFoundError(f"There is no {spec.kind} named {request.name!r} to update. Bring it up first.")
        elif not self.has_room():
            raise LimitError(
                f"The controller is at its limit of {self._limits.fleets} fleets. "
                "Take one down, or raise the setting max_fleets."
            )
        else:
            owner = request.owner if request.owned else None
            fleet = self.create(self._state.new_fleet_id(), request.name, proposal, owner, place=place)
            outcome = ApplyOutcome(fleet, 1, True)
        self._lifetimes.renew(outcome.fleet)
        self._reconciler.run(outcome.fleet)
        return outcome

    def has_room(self) -> bool:
        """Whether the controller may take on one more fleet."""
        return len(self._state.fleets) < self._limits.fleets

    def create(
        self,
        fleet_id: str,
        name: str,
        proposal: Proposal,
        owner: Owner | None,
        one_off_job: int | None = None,
        place: EndpointPlace | None = None,
    ) -> Fleet:
        now = self._clock.now()
        fleet = Fleet(
            id=fleet_id,
            name=name,
            kind="service" if proposal.spec.service else "pool",
            created_at=now,
            leased_at=now,
            owner=owner,
            one_off_job=one_off_job,
            endpoint_place=place,
            revision=0,
            active_at=now,
            link=BalancerLink.new(now, place) if proposal.spec.service else None,
        )
        self._versions.add(fleet, proposal)
        self._state.add_fleet(fleet)
        return fleet

    def _update(self, fleet: Fleet, request: ApplyFleet, proposal: Proposal) -> ApplyOutcome:
        for version in fleet.versions.values():
            if version.request_id == request.request_id and not fleet.removing:
                return ApplyOutcome(fleet, version.number, True)
        _check_holder(fleet, request)
        refuse_if_removing(fleet)
        wanted = fleet.wanted_version
        same = wanted.digest == self._versions.digests(proposal.spec).spec
        if request.if_exists == "fail":
            raise ConflictError(
                f"The {fleet} exists already. Choose another name, or set if_exists to update or reuse."
            )
        if request.if_exists == "same" and not same and not fleet.failed:
            verb = "serve update" if fleet.kind == "service" else "pool apply"
            raise ConflictError(f"The {fleet} is up with another spec. Change it with `warmfleet {verb}`.")
        if request.if_exists != "reuse":
            self._check_endpoint(fleet, proposal.spec)
        self._lifetimes.adopt(fleet, request.owner)
        fleet.active_at = self._clock.now()
        if not fleet.failed and request.if_exists == "reuse":
            return ApplyOutcome(fleet, fleet.governing.number, False)
        current = same and not self._versions.is_due_for_resolving(wanted)
        if not fleet.failed and current and self._can_stand_for(fleet, wanted, proposal):
            return ApplyOutcome(fleet, wanted.number, False)
        return ApplyOutcome(fleet, self._versions.add(fleet, proposal).number, True)

    def _check_endpoint(self, fleet: Fleet, spec: Spec) -> None:
        """Refuse an update that would need the service's endpoint to move."""
        port = spec.service.load_balancer.port if spec.service else None
        if port is not None and fleet.port not in (None, port):
            raise ConflictError(
                f"service.load_balancer.port: the {fleet} listens on {fleet.port}, and an endpoint never moves. "
                "Keep that port, or take the service down first."
            )
        if fleet.endpoint_place and any(map(self._backends.is_on_this_machine, spec.resources)):
            raise ConflictError(
                f"resources.infra: the {fleet} has its balancers on {fleet.endpoint_place.backend}, from where they "
                "cannot reach a local replica. Keep it there, or take the service down first."
            )

    def _can_stand_for(self, fleet: Fleet, version: Version, proposal: Proposal) -> bool:
        """Whether a version with the same spec makes the proposal needless. If so, a later generation takes it over."""
        if not (version.status.pending and version.awaits_promotion):
            return True
        theirs, ours = version.owner, proposal.owner
        # A candidate goes with its run, so no one else can rely on it.
        if not proposal.gated or (theirs and theirs.key) != (ours and ours.key):
            return False
        if theirs and ours and ours.generation > theirs.generation:
            version.owner = ours
            self._state.save_version(fleet, version)
        return True


def _check_request(request: ApplyFleet) -> None:
    spec: Spec = request.spec
    section = spec.service or spec.pool
    if section is None or (spec.service and spec.pool):
        raise SpecError("A fleet's spec needs either a `service` or a `pool` section.")
    if section.min_replicas > section.max_replicas:
        raise SpecError(f"{spec.kind}: the minimum is above the maximum. Lower it, or raise the maximum.")
    if spec.num_nodes > 1:
        fix = " A job on a pool may span several workers." if spec.pool else ""
        raise SpecError(f"num_nodes: replicas of several nodes are not supported yet. Set it to 1.{fix}")
    if spec.service and not (spec.run or "").strip():
        raise SpecError("run: a service needs a command that starts its server. Add one.")
    if spec.pool and not request.promote:
        raise InvalidInputError("Only a service's version can wait to be promoted.")
    if request.owned and request.owner is None:
        raise InvalidInputError("An owned fleet needs an owner.")


def _check_tls(tls: Tls) -> None:
    try:
        key = load_pem_private_key((tls.key_pem or "").encode(), None)
        matches = x509.load_pem_x509_certificate((tls.cert_pem or "").encode()).public_key() == key.public_key()
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise SpecError("service.tls: give a PEM certificate and its PEM key, without a passphrase.") from None
    if not matches:
        raise SpecError("service.tls: the key does not belong to the certificate. Give a matching pair.")


def _check_holder(fleet: Fleet, request: ApplyFleet) -> None:
    """Refuse to update a fleet of another kind, or one that belongs to someone else."""
    if fleet.kind != request.spec.kind or fleet.one_off_job is not None:
        holder = f"a {fleet.kind}" if fleet.one_off_job is None else f"the worker of job {fleet.one_off_job}"
        raise ConflictError(f"The name {fleet.name!r} is held by {holder}. Choose another, or take that down first.")
    asker = request.owner
    if fleet.owner is None:
        if request.owned:
            raise ConflictError(f"The {fleet} is shared, so a run cannot own it. Choose another name.")
    elif asker is None or asker.key != fleet.owner.key:
        raise ConflictError(f"The {fleet} belongs to {fleet.owner}. Choose another name, or wait for that run to end.")
    elif asker.generation < fleet.owner.generation:
        raise StaleError(f"The {asker} has been started afresh since this request was made.")
