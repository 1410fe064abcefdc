"""Which replicas a service launches, exposes and retires, so that it changes version without dropping a request.

A version is either open, so that its replicas take traffic as each becomes ready, or still closed.

- A rolling update is open from the start, and `rollout.roll` swaps its replicas in step by step.
- A blue-green update is staged closed, beside the live version. When enough of it is ready it opens, and every old
  replica retires at once.
- A gated release is staged in the same way, but stays closed until it is promoted.
"""

from collections.abc import Iterable, Sequence

from warmfleet.model.spec import ServiceSection
from warmfleet.policy.actions import Action, AddReplicas, ExplainWait, Expose, OpenVersion, Retire
from warmfleet.policy.autoscaling import replica_weight
from warmfleet.policy.rollout import Member, Mix, resize, roll
from warmfleet.policy.snapshot import FleetSnapshot, ReplicaSnapshot, VersionSnapshot
from warmfleet.policy.spot import market_mix


def plan_service(fleet: FleetSnapshot) -> list[Action]:
    """Return one step towards the target size of the wanted version."""
    wanted, live = fleet.wanted, fleet.live
    staged = [replica for replica in fleet.active if replica.template == wanted.template]
    others = [replica for replica in fleet.active if replica.template != wanted.template]
    shares_replicas = live is not None and live.template == wanted.template
    enough = sum(replica.ready for replica in staged) >= max(wanted.section.min_replicas, fleet.trial_size)
    opens = not wanted.open and not wanted.awaits_promotion and (enough or shares_replicas)

    plan = _Plan(fleet, wanted if opens else fleet.governing)
    if opens:
        plan.actions.append(OpenVersion(wanted.number))
        if not shares_replicas:
            plan.retire(others, f"Traffic moved to version {wanted.number}.")
    if wanted.open or opens:
        plan.roll(wanted, fleet.active, fleet.target)
    elif live is not None and shares_replicas:
        # The preview is served by the live replicas, so there must be one.
        plan.roll(live, fleet.active, fleet.target or int(not fleet.asleep))
    elif live is not None:
        plan.stage(wanted, staged)
        plan.roll(live, others, fleet.target)
    else:
        plan.stage(wanted, staged)
        plan.retire((replica for replica in others if not replica.exposed), "Its version was superseded.")
    return plan.actions


def service_section(version: VersionSnapshot) -> ServiceSection:
    assert version.spec.service is not None
    return version.spec.service


class _Plan:
    """The actions so far. It remembers which replicas they retire, since later steps must count those as leaving."""

    def __init__(self, fleet: FleetSnapshot, governing: VersionSnapshot) -> None:
        self.actions: list[Action] = []
        self._fleet = fleet
        self._governing = service_section(governing)
        self._retired: set[int] = set()

    def retire(self, replicas: Iterable[ReplicaSnapshot], reason: str) -> None:
        for replica in self._staying(replicas):
            self._retired.add(replica.id)
            self.actions.append(Retire(replica.id, reason))

    def stage(self, version: VersionSnapshot, staged: list[ReplicaSnapshot]) -> None:
        """Bring a version up beside the live one, as large as that is, with no traffic."""
        fleet, section = self._fleet, service_section(version)
        size = max(min(fleet.target, section.max_replicas + section.num_overprovision), section.min_replicas, 1)
        steps = resize(self._members(staged), _mix(version, 0 if fleet.asleep else size, staged))
        self.retire(_pick(staged, steps.retire), "The candidate needs fewer replicas.")
        self._launch(version, steps.launch)
        if fleet.live is not None and any(replica.waits_for_capacity for replica in staged):
            self._explain(
                f"Version {version.number} waits for spare capacity beside the live one. "
                "A rolling update with service.update.max_unavailable needs none."
            )

    def roll(self, version: VersionSnapshot, replicas: list[ReplicaSnapshot], size: int) -> None:
        """Move these replicas one step towards `size` of this version, within its surge."""
        section = service_section(version)
        new = [replica for replica in replicas if replica.template == version.template]
        old = [replica for replica in replicas if replica.template != version.template]
        self.retire((replica for replica in old if not replica.exposed), "Its version is no longer wanted.")
        self.retire(
            (replica for replica in old if replica.held_port == section.port),
            f"It holds port {section.port} on this machine, so it stops before version {version.number} starts. "
            "Listen on $WARMFLEET_PORT to update without a gap.",
        )
        self.actions += [Expose(replica.id) for replica in new if replica.ready and not replica.exposed]

        old = self._staying(old)
        leaving = [replica for replica in self._fleet.replicas if not replica.active or replica.id in self._retired]
        steps = roll(
            self._members(new), self._members(old), len(leaving), _mix(version, size, new), size, section.update
        )
        self.retire(_pick(new, steps.retire), f"The service needs only {size}.")
        self.retire(_pick(old, steps.retire), f"Version {version.number} replaces it.")
        holder = next((replica for replica in leaving if replica.held_port == section.port), None)
        if holder is None:
            self._launch(version, steps.launch)
        elif steps.launch.total:
            self._explain(f"Replica {holder.id} is stopping first, as it holds port {section.port} on this machine.")

        no_capacity = version.refused or any(replica.waits_for_capacity for replica in new)
        no_surge = not (new or leaving or steps.launch.total)
        if old and not steps.retire and (no_capacity or no_surge):
            self._explain(
                f"Version {version.number} waits for spare capacity. Raise service.update.max_unavailable to let it "
                f"stop an old replica first{'' if no_capacity else ', or max_surge to let it start one more'}."
            )

    def _launch(self, version: VersionSnapshot, mix: Mix) -> None:
        if mix.total:
            self.actions.append(AddReplicas(version.number, mix))

    def _explain(self, reason: str) -> None:
        self.actions.append(ExplainWait(reason))

    def _staying(self, replicas: Iterable[ReplicaSnapshot]) -> list[ReplicaSnapshot]:
        return [replica for replica in replicas if replica.id not in self._retired]

    def _members(self, replicas: Iterable[ReplicaSnapshot]) -> list[Member]:
        return [
            Member(replica.id, replica.ready, replica.spot, weight=replica_weight(self._governing, replica.accelerator))
            for replica in replicas
        ]


def _mix(version: VersionSnapshot, size: int, replicas: Iterable[ReplicaSnapshot]) -> Mix:
    return market_mix(version.spec, size, sum(replica.spot and replica.ready for replica in replicas))


def _pick(replicas: Iterable[ReplicaSnapshot], ids: Sequence[int]) -> list[ReplicaSnapshot]:
    by_id = {replica.id: replica for replica in replicas}
    return [by_id[each] for each in ids if each in by_id]
