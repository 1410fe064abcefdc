"""Bring the failures of replicas before the planner that judges their version."""

from dataclasses import dataclass

from warmfleet.controller.fleets.executor import PlanExecutor
from warmfleet.controller.fleets.snapshots import snapshot_of, snapshot_of_replica
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.events import NoAlternativeFits, ReplicaFailed
from warmfleet.policy.health import counts_against_version, plan_no_alternative, plan_replica_failure


@dataclass(eq=False)
class Failures:
    _clock: Clock
    _executor: PlanExecutor

    def on_replica_failed(self, event: ReplicaFailed) -> None:
        fleet, replica, now = event.replica.fleet, snapshot_of_replica(event.replica), self._clock.now()
        # A thousand replicas may fail together, and only the first is worth a snapshot of them all.
        if counts_against_version(snapshot_of(fleet, replicas=()), replica, now):
            self._executor.apply(fleet, plan_replica_failure(snapshot_of(fleet), replica, now))

    def on_no_alternative(self, event: NoAlternativeFits) -> None:
        fleet, replica, now = event.replica.fleet, snapshot_of_replica(event.replica), self._clock.now()
        # Likewise, all of a large fleet's launches may be refused, and those replicas need no snapshot.
        working = tuple(snapshot_of_replica(each) for each in fleet.replicas.values() if each.ready or each.allocations)
        self._executor.apply(fleet, plan_no_alternative(snapshot_of(fleet, replicas=working), replica, now))
