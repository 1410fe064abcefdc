"""Make the records of new replicas, each for the best of its spec's alternatives. The provisioner launches them."""

import math
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass

from warmfleet.controller.replicas.backends import Backends
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Fleet, Replica, Version
from warmfleet.controller.state.memory import State
from warmfleet.model.spec import Resources
from warmfleet.policy.demand import need_of
from warmfleet.policy.retries import back_off
from warmfleet.policy.rollout import Mix
from warmfleet.policy.spot import Location, rank_locations
from warmfleet.settings import Settings


def describe_resources(resources: Resources, spot: bool) -> str:
    return ", ".join(filter(None, (str(need_of(resources)), "spot" if spot else ""))) or "any"


@dataclass(eq=False)
class ReplicaFactory:
    _state: State
    _clock: Clock
    _settings: Settings
    _backends: Backends

    def add(self, fleet: Fleet, version: Version, mix: Mix, alternatives: Container[int] | None = None) -> None:
        """Add as many of these replicas as no back-off holds up, using only the given `alternatives` if any."""
        if not mix.total:
            return
        retry_at = version.failed_at + back_off(self._settings.retry_delay_seconds, version.failures)
        if self._clock.now() <= retry_at:
            fleet.waiting = "The next launch follows a back-off."
            self._state.wake(fleet, retry_at + 0.001)
            return
        for spot, count in ((False, mix.on_demand), (True, mix.spot)):
            same = (each for each in fleet.active_replicas() if each.template == version.template and each.spot == spot)
            in_use = Counter(replica.choices[0] for replica in same)
            for _ in range(count):
                choices = self._choose(fleet, version, spot, in_use, alternatives)
                if not choices:
                    break
                in_use[choices[0]] += 1
                self._create(fleet, version, spot, choices)

    def _choose(
        self, fleet: Fleet, version: Version, spot: bool, in_use: Counter[int], alternatives: Container[int] | None
    ) -> tuple[int, ...]:
        """Return the alternatives to offer the backend, best first, or none if all are closed."""
        spec, locations = version.spec, version.locations_for(spot)
        if alternatives is not None:
            closed = Location(closed_until=math.inf)
            locations = [each if index in alternatives else closed for index, each in enumerate(locations)]
        spread = spot and spec.service is not None and spec.service.spot_placer is not None
        eager = fleet.one_off_job is not None and spec.job_recovery.strategy == "eager_next_region"
        ranked = rank_locations(locations, in_use, self._clock.now(), spread=spread, avoid_preempted=spread or eager)
        if not ranked:
            fleet.waiting = f"No capacity; it tries again after a back-off. {version.refusal or ''}".strip()
            self._state.wake(fleet, min(location.closed_until for location in locations))
            return ()
        backend = self._backends.name_for(spec.resources[ranked[0]])
        # A backend that is left to choose would undo the spreading, or go back to where it was just preempted.
        steered = spread or (eager and any(math.isfinite(location.preempted_at) for location in locations))
        if steered or not self._backends.chooses(backend):
            return (ranked[0],)
        return tuple(index for index in ranked if self._backends.name_for(spec.resources[index]) == backend)

    def _create(self, fleet: Fleet, version: Version, spot: bool, choices: tuple[int, ...]) -> None:
        resources, now = version.spec.resources[choices[0]], self._clock.now()
        backend = self._backends.name_for(resources)
        fleet.last_replica += 1
        replica = Replica(
            fleet_id=fleet.id,
            id=fleet.last_replica,
            name=f"wf-{self._state.identity.id}-{fleet.id}-{fleet.last_replica}",
            version=version.number,
            template=version.template,
            backend=backend,
            choices=choices,
            infra=str(resources.infra) if resources.infra.cloud else backend,
            resources=describe_resources(resources, spot),
            spot=spot,
            created_at=now,
            fleet=fleet,
            due=now,
        )
        self._state.add_replica(replica)
        self._state.save_fleet(fleet)
        self._state.save_replica(replica)
