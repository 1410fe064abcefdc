"""What an hour of one replica costs."""

from collections.abc import Sequence

from warmfleet.model.records import ReplicaRecord
from warmfleet.model.spec import Resources
from warmfleet.model.worker_time import Rate
from warmfleet.policy.demand import need_of


def hourly_cost(replica: ReplicaRecord, resources: Sequence[Resources], rate: Rate | None) -> float | None:
    """Return the first price that is known: the spec's, that of the backend's `rate`, or the backend's own."""
    choices = [resources[index] for index in replica.choices]
    # The price of a spot machine says nothing of the on-demand machine that stands in for it.
    stated = [each.hourly_cost if each.use_spot == replica.spot else None for each in choices]
    rated = [_at_rate(replica, each, rate) if rate else None for each in choices]
    for prices in (stated, rated):
        known = [price for price in prices if price is not None]
        if len(known) == len(prices):
            return max(known)  # the backend has not said which of these choices it took
    return replica.granted_hourly_cost


def _at_rate(replica: ReplicaRecord, resources: Resources, rate: Rate) -> float | None:
    """Return None rather than a part of the price, if an amount or an accelerator's rate is not known."""
    need = need_of(resources)
    cpus, memory_gib = replica.granted_cpus or need.cpus, replica.granted_memory_gib or need.memory_gib
    if (rate.cpu and not cpus) or (rate.memory_gib and not memory_gib):
        return None
    price = rate.replica + rate.cpu * cpus + rate.memory_gib * memory_gib
    if (accelerator := replica.granted_accelerator or resources.accelerator) is None:
        return price
    each = {name.casefold(): cost for name, cost in rate.accelerators.items()}.get(accelerator.name.casefold())
    return None if each is None else price + each * accelerator.count
