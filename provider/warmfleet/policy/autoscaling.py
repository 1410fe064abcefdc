"""How many replicas a fleet should have."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from warmfleet.model.records import Shape
from warmfleet.model.spec import Accelerator, PoolSection, ServiceSection, Spec
from warmfleet.policy.demand import EPSILON, Demand, workers_for

POOL_UPSCALE_SECONDS = 1.0
SERVICE_UPSCALE_SECONDS = 5.0
DOWNSCALE_SECONDS = 1200.0
# A second of need cancels this many seconds of slack: a fleet shrinks only if it is too large four fifths of the time.
SLACK_LEAK = 4


@dataclass(frozen=True)
class Trend:
    """How long a fleet has been too small or too large.

    A moment that disagrees takes some time off rather than resetting the count, so noise cannot hold a change off.
    """

    target: int
    desired: int
    at: float
    pressure: float = 0
    slack: float = 0


def follow(trend: Trend, desired: int, now: float, up_delay: float, down_delay: float) -> tuple[Trend, float | None]:
    """Return the trend at `now`, and when its target will change if `desired` stays as it is."""
    elapsed = max(0.0, now - trend.at)
    target = trend.target
    pressure = max(0.0, trend.pressure + (elapsed if trend.desired > target else -elapsed))
    slack = max(0.0, trend.slack + (elapsed if trend.desired < target else -SLACK_LEAK * elapsed))
    if desired == target:
        return Trend(target, desired, now, pressure, slack), None
    # Someone is waiting and nothing runs, so there is nothing to be steady about.
    remaining = (up_delay - pressure if target else 0) if desired > target else down_delay - slack
    if remaining <= EPSILON:
        return Trend(desired, desired, now), None
    return Trend(target, desired, now, pressure, slack), now + remaining


@dataclass(frozen=True)
class PoolLoad:
    """What a pool's jobs ask of it at one moment."""

    jobs: int = 0  # unfinished, whether they run or wait
    queued: tuple[Demand, ...] = ()  # the distinct demands in its queue
    waiting: Mapping[Demand, int] = field(default_factory=dict)  # queued jobs, and batch items that could run now
    expects_jobs: bool = False  # it is being prewarmed


def workers_wanted(pool: PoolSection, target: int, busy: int, queued: Mapping[Demand, int], shape: Shape) -> int:
    """Return enough workers for every running and queued job at once, within the pool's bounds."""
    needed = busy + math.ceil(sum(workers_for(demand, count, shape) for demand, count in queued.items()) - EPSILON)
    if pool.queue_length_threshold is not None and sum(queued.values()) <= pool.queue_length_threshold:
        # A short queue adds no worker, unless a job could otherwise never start.
        needed = min(needed, max(target, max((demand.nodes for demand in queued), default=0)))
    return min(max(needed, pool.min_replicas), pool.max_replicas)


@dataclass(frozen=True)
class Load:
    requests_per_second: float = 0
    concurrency: float = 0
    waiting: bool = False  # a request is held or in flight now


def load_window(service: ServiceSection) -> float:
    """Return the seconds to average over: long enough for one replica to get ten requests at its target."""
    target = service.target_qps_per_replica
    rate = min(target.values(), default=1) if isinstance(target, dict) else target or 1
    return min(max(10 / rate, 10), 300)


def can_autoscale(spec: Spec) -> bool:
    """Whether a fleet has something to be sized by: a pool has its queue, and a service needs a scaling target."""
    service = spec.service
    return service is None or bool(service.target_qps_per_replica or service.target_concurrency_per_replica)


def replica_weight(service: ServiceSection, accelerator: Accelerator | None) -> float:
    """Return the requests a second that one replica should get. A map may name `L4:2`, or `L4` for each device."""
    target = service.target_qps_per_replica
    if not isinstance(target, dict):
        return target or 1
    targets = {name.casefold(): rate for name, rate in target.items()}
    name, count = (accelerator.name.casefold(), accelerator.count) if accelerator else ("", 0)
    if exact := targets.get(f"{name}:{count:g}"):
        return exact
    if each := targets.get(name) or targets.get(f"{name}:1"):
        return each * count
    return min(targets.values(), default=1)


def replicas_wanted(service: ServiceSection, load: Load, weights: Sequence[float], new_weight: float) -> int:
    """Return the replicas that the load needs. `weights` are those of the present ones, `new_weight` of one more."""
    needed = int(load.waiting or load.requests_per_second > 0 or load.concurrency > 0)
    if service.target_qps_per_replica is not None:
        rate, kept = load.requests_per_second, 0
        for weight in sorted(weights, reverse=True):
            if rate > EPSILON:
                rate, kept = rate - weight, kept + 1
        needed = max(needed, kept + math.ceil(max(rate, 0) / max(new_weight, EPSILON) - EPSILON))
    if service.target_concurrency_per_replica is not None:
        # Sampling makes a steady concurrency read a little high now and then.
        needed = max(needed, math.ceil(load.concurrency / max(service.target_concurrency_per_replica, EPSILON) - 0.05))
    return min(max(needed, service.min_replicas), service.max_replicas)
