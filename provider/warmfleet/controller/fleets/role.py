"""What differs between a service and a pool. Their versions and replicas share one life cycle."""

from abc import ABC, abstractmethod

from warmfleet.controller.state.entities import Fleet
from warmfleet.policy.actions import Action
from warmfleet.policy.sizing import Activity
from warmfleet.policy.snapshot import FleetSnapshot


class Role(ABC):
    @abstractmethod
    def plan_size(self, fleet: Fleet, snapshot: FleetSnapshot, activity: Activity, now: float) -> list[Action]:
        """Read the fleet's load, and plan its target size."""

    @abstractmethod
    def plan_replicas(self, fleet: Fleet, snapshot: FleetSnapshot, now: float) -> list[Action]:
        """Plan one step towards the target size of the wanted version."""

    @abstractmethod
    def route_work(self, fleet: Fleet) -> None:
        """Tell whatever hands out the fleet's jobs or requests which replicas may get them."""

    @abstractmethod
    def close(self, fleet: Fleet) -> bool:
        """Remove what is left of a fleet once its replicas are gone, and return whether nothing is."""
