"""Which workers of its wanted version a pool launches and retires. It never takes a worker from under a job."""

import math
from collections.abc import Mapping, Sequence

from warmfleet.model.records import Shape
from warmfleet.policy.actions import Action, AddReplicas, Cordon, Retire
from warmfleet.policy.autoscaling import PoolLoad
from warmfleet.policy.demand import EPSILON, Demand, fits, workers_for
from warmfleet.policy.rollout import Member, resize
from warmfleet.policy.snapshot import FleetSnapshot, ReplicaSnapshot
from warmfleet.policy.spot import market_mix


def plan_pool(fleet: FleetSnapshot, load: PoolLoad, shapes: Mapping[int, Shape]) -> list[Action]:
    """Return one step towards the target size of the wanted version.

    `shapes` says what a worker of each usable alternative has.
    """
    version = fleet.wanted
    current = {worker.id: worker for worker in fleet.active if worker.template == version.template}
    members = [
        Member(worker.id, worker.ready, worker.spot, bool(worker.jobs), weight=0 if worker.outdated else 1)
        for worker in current.values()
    ]
    steps = resize(members, market_mix(version.spec, fleet.target, sum(each.spot and each.ready for each in members)))
    surplus = [each for each in steps.retire if not current[each].jobs]
    staying = [worker for worker in current.values() if worker.id not in steps.retire]
    outdated = _outdated_in_the_way(staying, steps.launch.total, load.waiting, shapes)
    draining = (*steps.retire, *(worker.id for worker in outdated))
    actions: list[Action] = [Cordon(frozenset(each for each in draining if current[each].jobs))]
    actions += [Retire(each, f"The pool needs only {fleet.target}.") for each in surplus]
    replaced = [Retire(worker.id, "A waiting job needs a newer agent.") for worker in outdated if not worker.jobs]
    actions += replaced

    demand = _unserved_demand(list(current.values()), load.queued, shapes)
    if steps.launch.total:
        suitable = demand and frozenset(index for index, shape in shapes.items() if fits(demand, shape))
        actions.append(AddReplicas(version.number, steps.launch, suitable))
    elif demand is not None and not replaced:
        at_maximum = fleet.target >= version.section.max_replicas
        spare = [
            worker
            for worker in current.values()
            if worker.ready and worker.id not in surplus and (at_maximum or not worker.jobs)
            if not _can_run(worker, demand, shapes)
        ]
        if spare:
            least_busy = min(spare, key=lambda worker: worker.jobs)
            actions.append(Retire(least_busy.id, f"It makes room for a worker that has {demand}."))
    return actions


def _outdated_in_the_way(
    workers: Sequence[ReplicaSnapshot], launching: int, waiting: Mapping[Demand, int], shapes: Mapping[int, Shape]
) -> list[ReplicaSnapshot]:
    """Return as many outdated workers as must be replaced to run the waiting jobs that need a current agent."""
    demands = [demand for demand in waiting if demand.needs_current_agent]
    candidates = [each for each in workers if each.outdated and any(_can_run(each, one, shapes) for one in demands)]
    if not candidates:
        return []
    shape = candidates[0].shape or shapes[candidates[0].alternative]
    needed = math.ceil(sum(workers_for(demand, waiting[demand], shape) for demand in demands) - EPSILON)
    free = launching + sum(
        not each.outdated and not each.jobs and any(_can_run(each, one, shapes) for one in demands) for each in workers
    )
    return sorted(candidates, key=lambda worker: worker.jobs)[: max(0, needed - free)]


def _unserved_demand(
    workers: Sequence[ReplicaSnapshot], queued: Sequence[Demand], shapes: Mapping[int, Shape]
) -> Demand | None:
    """Return the first demand that fits only some of the alternatives, and too few of the workers that there are."""
    for demand in queued if len(shapes) > 1 else ():
        fitting = sum(fits(demand, shape) for shape in shapes.values())
        if 0 < fitting < len(shapes) and sum(_can_run(worker, demand, shapes) for worker in workers) < demand.nodes:
            return demand
    return None


def _can_run(worker: ReplicaSnapshot, demand: Demand, shapes: Mapping[int, Shape]) -> bool:
    return fits(demand, worker.shape or shapes[worker.alternative])
