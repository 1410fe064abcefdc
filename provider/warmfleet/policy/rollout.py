"""Which replicas to launch and which to retire, to reach a size and a version."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from warmfleet.model.spec import UpdatePolicy


class Member(NamedTuple):
    """A replica that counts towards the size."""

    id: int
    ready: bool
    spot: bool = False
    busy: bool = False
    weight: float = 1


class Mix(NamedTuple):
    """A number of replicas in each market."""

    on_demand: int = 0
    spot: int = 0

    @property
    def total(self) -> int:
        return self.on_demand + self.spot


@dataclass(frozen=True)
class Steps:
    launch: Mix = Mix()  # noqa: RUF009 - a tuple
    retire: tuple[int, ...] = ()


def resize(members: Sequence[Member], wanted: Mix) -> Steps:
    """Return the steps to the wanted size. Idle replicas retire first: the unready, then the weakest and newest."""
    launch, surplus = [], []
    for spot, size in ((False, wanted.on_demand), (True, wanted.spot)):
        group = sorted((member for member in members if member.spot == spot), key=_dispensable)
        launch.append(max(0, size - len(group)))
        surplus += group[: max(0, len(group) - size)]
    # A surplus of one market is kept for as long as it stands in for the other.
    spare = sum(member.ready for member in members) - wanted.total
    ready = [member.id for member in surplus if member.ready]
    if wanted.spot:
        ready = ready[: max(spare, sum(member.ready and member.spot for member in surplus))]
    return Steps(Mix(*launch), (*(member.id for member in surplus if not member.ready), *ready))


def roll(
    new: Sequence[Member], old: Sequence[Member], leaving: int, wanted: Mix, size: int, policy: UpdatePolicy
) -> Steps:
    """Return one step from `old` to `new`. `leaving` replicas are on their way out, and still take up room.

    With size 3, `max_surge` 1 and three old replicas: launch one new. When it is ready there are four, so retire one
    old. When that is gone, launch the next. Ready replicas never number under `size - max_unavailable`.
    """
    steps = resize(new, wanted)
    if not old:
        return steps
    ready_new = sum(member.ready and member.id not in steps.retire for member in new)
    ready_old = sorted((member for member in old if member.ready), key=_dispensable)
    spare = ready_new + len(ready_old) - max(0, size - policy.max_unavailable)
    retire = [member.id for member in old if not member.ready] + [member.id for member in ready_old[: max(0, spare)]]
    launch = steps.launch
    if policy.max_surge is not None:
        room = max(0, wanted.total + policy.max_surge - len(new) - len(old) - leaving)
        on_demand = min(launch.on_demand, room)
        launch = Mix(on_demand, min(launch.spot, room - on_demand))
    return Steps(launch, (*steps.retire, *retire))


def _dispensable(member: Member) -> tuple[bool, bool, float, int]:
    return member.busy, member.ready, member.weight, -member.id
