"""A fleet as a pool: it is sized by its jobs, which the dispatcher hands to its workers."""

from collections.abc import Callable
from dataclasses import dataclass

from warmfleet.controller.fleets.role import Role
from warmfleet.controller.state.entities import Fleet
from warmfleet.controller.state.events import EventBus, PoolArranged
from warmfleet.policy.actions import Action
from warmfleet.policy.autoscaling import PoolLoad
from warmfleet.policy.pool_plan import plan_pool
from warmfleet.policy.pool_update import plan_old_workers
from warmfleet.policy.sizing import Activity, plan_pool_size
from warmfleet.policy.snapshot import FleetSnapshot


@dataclass(eq=False)
class PoolRole(Role):
    _events: EventBus
    _load_of: Callable[[Fleet], PoolLoad]

    def plan_size(self, fleet: Fleet, snapshot: FleetSnapshot, activity: Activity, now: float) -> list[Action]:
        preferred = next(iter(fleet.worker_shapes().values()))
        return plan_pool_size(snapshot, self._load_of(fleet), preferred, activity, now)

    def plan_replicas(self, fleet: Fleet, snapshot: FleetSnapshot, now: float) -> list[Action]:
        return plan_old_workers(snapshot, now) + plan_pool(snapshot, self._load_of(fleet), fleet.worker_shapes())

    def route_work(self, fleet: Fleet) -> None:
        self._events.publish(PoolArranged(fleet))

    def close(self, fleet: Fleet) -> bool:
        return not self._load_of(fleet).jobs
