"""Decide where a new replica goes, and remember which places have refused or preempted one."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container
from dataclasses import replace
from typing import TYPE_CHECKING

from warmfleet.controller.entities import Fleet, Replica, Version
from warmfleet.model.statuses import JobStatus
from warmfleet.policy.demand import need_of
from warmfleet.policy.retries import back_off
from warmfleet.policy.rollout import Mix
from warmfleet.policy.spot import Location, rank_locations
from warmfleet.spec.models import Resources

if TYPE_CHECKING:
    from warmfleet.controller.core import Core

# Capacity comes back far more slowly than a failed script can be tried again.
_CAPACITY_FACTOR = 5


def describe_resources(resources: Resources, spot: bool) -> str:
    return ", ".join(filter(None, (str(need_of(resources)), "spot" if spot else ""))) or "any"


class Launcher:
    def __init__(self, core: Core) -> None:
        self._core = core

    def add(self, fleet: Fleet, version: Version, mix: Mix, suitable: Container[int] | None = None) -> None:
        core = self._core
        if not mix.total:
            return
        retry_at = version.failed_at + back_off(core.settings.retry_delay_seconds, version.failures)
        if core.clock.now() <= retry_at:
            fleet.waiting = "The next launch follows a back-off."
            core.reconciler.wake(fleet, retry_at + 0.001)
            return
        for spot, count in ((False, mix.on_demand), (True, mix.spot)):
            same = (each for each in fleet.alive() if each.template == version.template and each.spot == spot)
            in_use = Counter(replica.choices[0] for replica in same)
            for _ in range(count):
                choices = self._choose(fleet, version, spot, in_use, suitable)
                if not choices:
                    break
                in_use[choices[0]] += 1
                self._create(fleet, version, spot, choices)

    def has_alternative(self, replica: Replica) -> bool:
        now = self._core.clock.now()
        locations = self._locations(replica)
        return any(each.closed_until <= now for index, each in enumerate(locations) if index not in replica.choices)

    def refused(self, replica: Replica, *, for_good: bool) -> None:
        core, fleet = self._core, replica.fleet
        version, locations, now = fleet.versions[replica.version], self._locations(replica), core.clock.now()
        version.refusal = replica.reason
        for index in replica.choices:
            location = locations[index]
            if for_good or location.closed_until <= now:
                pause = back_off(core.settings.retry_delay_seconds * _CAPACITY_FACTOR, location.refusals + 1)
                until = math.inf if for_good else now + pause
                locations[index] = replace(location, refusals=location.refusals + 1, closed_until=until)
        hopeless = all(location.closed_until == math.inf for location in locations)
        if hopeless and version.number == fleet.wanted and not fleet.failed and not fleet.removing:
            version.job_status = JobStatus.FAILED_NO_RESOURCE
            at_stake = fleet.live is None and fleet.role.has_work_at_stake()
            if (version.status.pending or not version.proven) and not at_stake:
                core.versions.fail(fleet, version, replica.reason or "No alternative can be launched.")
            else:
                # It used to fit, so what changed may change back.
                del version.locations[replica.spot]
                core.versions.replica_failed(replica)

    def accepted(self, replica: Replica) -> None:
        locations = self._locations(replica)
        replica.fleet.versions[replica.version].refusal = None
        for index in replica.choices:
            locations[index] = replace(locations[index], refusals=0)

    def preempted(self, replica: Replica) -> None:
        locations, index = self._locations(replica), replica.choices[0]
        locations[index] = replace(locations[index], preempted_at=self._core.clock.now())

    def _locations(self, replica: Replica) -> list[Location]:
        return replica.fleet.versions[replica.version].locations_for(replica.spot)

    def _choose(
        self, fleet: Fleet, version: Version, spot: bool, in_use: Counter[int], suitable: Container[int] | None
    ) -> tuple[int, ...]:
        core, spec, locations = self._core, version.spec, version.locations_for(spot)
        if suitable is not None:
            locations = [
                each if index in suitable else Location(closed_until=math.inf) for index, each in enumerate(locations)
            ]
        spread = spot and spec.service is not None and spec.service.spot_placer is not None
        eager = fleet.one_off_job is not None and spec.job_recovery.strategy == "eager_next_region"
        ranked = rank_locations(locations, in_use, core.clock.now(), spread=spread, avoid_preempted=spread or eager)
        if not ranked:
            fleet.waiting = f"No capacity; it tries again after a back-off. {version.refusal or ''}".strip()
            core.reconciler.wake(fleet, min(location.closed_until for location in locations))
            return ()
        backend = core.backends.name_for(spec.resources[ranked[0]])
        steered = spread or (eager and any(math.isfinite(location.preempted_at) for location in locations))
        if steered or not core.backends.chooses(backend):
            return (ranked[0],)
        return tuple(index for index in ranked if core.backends.name_for(spec.resources[index]) == backend)

    def _create(self, fleet: Fleet, version: Version, spot: bool, choices: tuple[int, ...]) -> None:
        core, resources = self._core, version.spec.resources[choices[0]]
        backend = core.backends.name_for(resources)
        fleet.last_replica += 1
        replica = Replica(
            fleet_id=fleet.id,
            id=fleet.last_replica,
            name=f"wf-{core.id}-{fleet.id}-{fleet.last_replica}",
            version=version.number,
            template=version.template,
            backend=backend,
            choices=choices,
            infra=str(resources.infra) if resources.infra.cloud else backend,
            resources=describe_resources(resources, spot),
            spot=spot,
            created_at=core.clock.now(),
            fleet=fleet,
            due=core.clock.now(),
        )
        fleet.replicas[replica.id] = core.state.replicas[replica.name] = replica
        core.state.save_fleet(fleet)
        core.state.save_replica(replica)
