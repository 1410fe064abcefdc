"""Which of a service's balancer pods to start and to stop, so that its endpoint never has fewer than it must."""

from collections.abc import Sequence
from typing import NamedTuple

from warmfleet.model.spec import UpdatePolicy
from warmfleet.policy.rollout import Member, Mix, roll


class BalancerSnapshot(NamedTuple):
    """A balancer that has not been told to stop."""

    name: str
    serving: bool
    current: bool = True  # it has the controller's release and settings
    ended: bool = False
    silent: bool = False  # it no longer reports


class BalancerSteps(NamedTuple):
    launch: int
    stop: tuple[str, ...]


def plan_balancers(balancers: Sequence[BalancerSnapshot], size: int) -> BalancerSteps:
    """Return one step towards `size` current balancers. An old one stops only when a new one serves in its place."""
    new: list[Member] = []
    old: list[Member] = []
    for index, balancer in enumerate(balancers):
        if not (balancer.ended or balancer.silent):
            (new if balancer.current else old).append(Member(index, balancer.serving))
    steps = roll(new, old, 0, Mix(size), size, UpdatePolicy())
    # A silent balancer may only be cut off from the controller. A new one would be too, and would have no routes.
    covered = any(member.ready for member in (*new, *old))
    stop = (
        each.name
        for index, each in enumerate(balancers)
        if each.ended or index in steps.retire or (each.silent and (covered or not each.serving))
    )
    return BalancerSteps(steps.launch.total, tuple(stop))
