"""What differs between a service and a pool. Their replicas share one life cycle."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from warmfleet.controller.entities import Fleet, Replica, Version
from warmfleet.model.records import Verdict
from warmfleet.model.statuses import ReplicaStatus
from warmfleet.model.views import Sample
from warmfleet.policy.rollout import Member, Mix
from warmfleet.policy.spot import market_mix

if TYPE_CHECKING:
    from warmfleet.controller.core import Core


class Role(ABC):
    upscale_seconds: ClassVar[float]
    # How long a replica must stay ready before it shows that its version works again.
    settle_seconds: ClassVar[float] = 0
    noun: ClassVar[str]

    def __init__(self, core: Core, fleet: Fleet) -> None:
        self.core = core
        self.fleet = fleet

    @property
    def registered(self) -> bool:
        return True

    @property
    def problem(self) -> str | None:
        """What is wrong apart from the replicas."""
        return None

    @abstractmethod
    def in_use(self) -> bool: ...

    @abstractmethod
    def desired(self, target: int) -> int:
        """The size that the load calls for now, before any delay."""

    def has_work_at_stake(self) -> bool:
        """Whether failing the fleet now would end work that is going well."""
        return False

    def overprovision(self) -> int:
        return 0

    @abstractmethod
    def trial_size(self) -> int:
        """How many ready replicas a pending version needs even if its minimum is lower."""

    @abstractmethod
    def arrange(self) -> None:
        """Launch and retire replicas, towards the target size of the wanted version."""

    def rolled_out(self) -> bool:
        """Whether new work no longer reaches any other version than the wanted one."""
        return True

    def in_step(self) -> bool:
        """Whether what was decided has taken effect."""
        return True

    def publish(self) -> None:  # noqa: B027
        """Pass on what was decided."""

    def replica_changed(self, replica: Replica) -> None:  # noqa: B027
        pass

    @abstractmethod
    def drain_seconds(self) -> float | None:
        """How long a replica that is retired now may finish its work. None: however long that takes."""

    @abstractmethod
    def drained(self, replica: Replica) -> bool: ...

    def turn_away(self, verdict: Verdict, *, only_waiting: bool = False) -> None:  # noqa: B027
        """End the work that waits for this fleet."""

    @abstractmethod
    def close(self) -> bool:
        """Called once the replicas are gone, until it says that nothing else is left."""

    @abstractmethod
    def sample(self, now: float, ready: int) -> Sample: ...

    def members(self, replicas: Sequence[Replica]) -> list[Member]:
        return [
            Member(replica.id, is_ready(replica), replica.spot, bool(replica.seats), self.weight(replica))
            for replica in replicas
        ]

    def weight(self, replica: Replica) -> float:
        return 1

    def mix(self, version: Version, size: int, replicas: Sequence[Replica]) -> Mix:
        return market_mix(version.spec, size, sum(replica.spot and is_ready(replica) for replica in replicas))


def is_ready(replica: Replica) -> bool:
    return replica.status is ReplicaStatus.READY
