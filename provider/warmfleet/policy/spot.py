"""How many replicas to run on spot machines, and which of a spec's alternatives to try next."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from warmfleet.model.spec import Accelerator, Resources, Spec
from warmfleet.policy.rollout import Mix

PREEMPTION_MEMORY_SECONDS = 1800


@dataclass(frozen=True)
class Location:
    """What has lately happened with one alternative."""

    refusals: int = 0  # in a row, for want of capacity
    closed_until: float = 0  # infinite if it can never work
    preempted_at: float = -math.inf


def market_mix(spec: Spec, size: int, ready_spot: int) -> Mix:
    """Split a size between the markets. With dynamic fallback, on-demand replicas cover for missing spot replicas."""
    if not spec.resources[0].use_spot:
        return Mix(on_demand=size)
    if spec.service is None:
        return Mix(spot=size)
    base = min(size, spec.service.base_ondemand_fallback_replicas)
    spot = size - base
    cover = max(0, spot - ready_spot) if spec.service.dynamic_ondemand_fallback else 0
    return Mix(base + cover, spot)


def rank_locations(
    locations: Sequence[Location], in_use: Mapping[int, int], now: float, *, spread: bool, avoid_preempted: bool
) -> list[int]:
    """Return the positions of the alternatives that may be tried now, best first."""

    def badness(index: int) -> tuple[float, int, int, int]:
        location = locations[index]
        recent = avoid_preempted and now - location.preempted_at < PREEMPTION_MEMORY_SECONDS
        # Counting refusals lets every alternative have its turn, however short the back-off is beside a launch.
        return (
            location.preempted_at if recent else -math.inf,
            location.refusals,
            in_use.get(index, 0) if spread else 0,
            index,
        )

    return sorted((index for index, location in enumerate(locations) if location.closed_until <= now), key=badness)


def narrow_choices(
    alternatives: Sequence[Resources], choices: tuple[int, ...], infra: str | None, accelerator: Accelerator | None
) -> tuple[int, ...]:
    """Return which of the `choices` a backend can have taken, given where it put the replica and what it gave it."""

    def matches(resources: Resources) -> bool:
        wanted = (resources.infra.cloud, resources.infra.region, resources.infra.zone)
        places = zip(wanted, (infra or "").casefold().split("/"), strict=False)
        same_place = all(not ours or not theirs or ours.casefold() == theirs for ours, theirs in places)
        return (
            same_place and str(accelerator or resources.accelerator).casefold() == str(resources.accelerator).casefold()
        )

    return tuple(index for index in choices if matches(alternatives[index])) or choices
