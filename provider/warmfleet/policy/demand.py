"""What a job asks of a worker, and what a pool's workers can ever give."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from warmfleet.model.records import Shape
from warmfleet.model.spec import DEFAULT_TASKS_PER_WORKER, Resources, Spec

# Ten jobs of 0.1 CPU must fit on one CPU, whatever floating point makes of the sum.
EPSILON = 1e-6
_SMALLEST = 1e-3


class Need(NamedTuple):
    """One set of resources with which a job can run."""

    cpus: float = 0
    memory_gib: float = 0
    accelerator: str | None = None
    devices: float = 0
    slots: int = 0  # a workload takes one

    def __str__(self) -> str:
        parts = (
            f"{self.accelerator}:{self.devices:g}" if self.devices else "",
            f"{self.cpus:g} CPU{'' if self.cpus == 1 else 's'}" if self.cpus else "",
            f"{self.memory_gib:.4g} GiB" if self.memory_gib >= 1 else "",
            f"{self.memory_gib * 1024:.4g} MiB" if 0 < self.memory_gib < 1 else "",
        )
        return ", ".join(filter(None, parts)) or "a task slot"


class Demand(NamedTuple):
    """What a job asks of a pool."""

    needs: tuple[Need, ...] = ()  # any one of them, on each node; none means a whole worker
    nodes: int = 1
    needs_current_agent: bool = False
    alone: bool = False  # it shares no worker, however little it needs

    @property
    def one_whole_worker(self) -> bool:
        return not self.needs and self.nodes == 1

    def __str__(self) -> str:
        each = " or ".join(map(str, self.needs)) or "a whole worker"
        each += " with no other job beside it" if self.alone and self.needs else ""
        return each if self.nodes == 1 else f"{self.nodes} nodes, each {each}"


def need_of(resources: Resources) -> Need:
    cpus = resources.cpus.count if resources.cpus else 0
    memory = resources.memory
    memory_gib = 0 if memory is None else memory.gib * ((cpus or 1) if memory.per_cpu else 1)
    cpus, memory_gib = cpus and max(cpus, _SMALLEST), memory_gib and max(memory_gib, _SMALLEST)
    accelerator = resources.accelerator
    if accelerator is None:
        return Need(cpus, memory_gib)
    return Need(cpus, memory_gib, accelerator.name, max(accelerator.count, _SMALLEST))


def demand_of(spec: Spec) -> Demand:
    needs = dict.fromkeys(map(need_of, spec.resources))
    return Demand(() if Need() in needs else tuple(needs), spec.num_nodes)


def demand_of_workload(spec: Spec) -> Demand:
    """Return a slot and what the spec states. Unlike other jobs, a workload that states nothing shares its worker."""
    return Demand(tuple(dict.fromkeys(need_of(resources)._replace(slots=1) for resources in spec.resources)))


def shape_of(
    stated: Resources, cpus: float, memory_gib: float, devices: float, slots: int = DEFAULT_TASKS_PER_WORKER
) -> Shape:
    """Return what a worker offers: what its spec states exactly, or else what the machine really has."""
    need = need_of(stated)
    cpus = need.cpus if stated.cpus and not stated.cpus.at_least else max(need.cpus, cpus)
    if memory := stated.memory:
        least = memory.gib * cpus if memory.per_cpu else memory.gib
        memory_gib = max(least, memory_gib) if memory.at_least else least
    if stated.accelerator is None:
        return Shape(cpus, memory_gib, None, devices, slots)
    return Shape(cpus, memory_gib, stated.accelerator.name, stated.accelerator.count, slots)


def ceiling_of(stated: Resources, slots: int = DEFAULT_TASKS_PER_WORKER) -> Shape:
    """Return the most that a worker may turn out to have, for a pool that has not seen one yet."""
    return shape_of(stated, math.inf, math.inf, math.inf if "instance_type" in stated.hardware else 0, slots)


def has_accelerator(shape: Shape, name: str | None) -> bool:
    return name is None or shape.accelerator is None or shape.accelerator.casefold() == name.casefold()


def copies(need: Need, shape: Shape) -> float:
    """Return how many jobs with this need fit on an empty worker."""
    if not has_accelerator(shape, need.accelerator):
        return 0
    limits = [shape.cpus / need.cpus if need.cpus else math.inf]
    limits.append(shape.memory_gib / need.memory_gib if need.memory_gib else math.inf)
    limits.append(shape.slots if need.slots else math.inf)
    if 0 < need.devices < 1 <= shape.devices < math.inf:
        limits.append(math.floor(shape.devices) * math.floor(1 / need.devices + EPSILON))
    elif need.devices:
        limits.append(shape.devices / (need.devices if need.devices < 1 else math.ceil(need.devices)))
    least = min(limits)
    return math.floor(least + EPSILON) if math.isfinite(least) else least


def fits(demand: Demand, shape: Shape) -> bool:
    return not demand.needs or any(copies(need, shape) for need in demand.needs)


def shortfall(demand: Demand, shapes: Sequence[Shape], max_workers: int) -> str | None:
    """Return why the job can never run on a pool of such workers, or None if it can."""
    if demand.nodes > max_workers:
        return (
            f"it needs {demand.nodes} worker{'s at once' * (demand.nodes > 1)}, and the pool's maximum is {max_workers}"
        )
    if any(fits(demand, shape) for shape in shapes):
        return None
    need, shape = demand.needs[0], max(shapes, key=lambda shape: (shape.devices, shape.cpus, shape.memory_gib))
    gaps = []
    if not copies(Need(accelerator=need.accelerator, devices=need.devices), shape):
        has = f"{shape.accelerator or 'GPU'}:{shape.devices:g}" if shape.devices else "no accelerator"
        gaps.append(f"it needs {need.accelerator}:{need.devices:g}, and a worker has {has}")
    if need.cpus > shape.cpus:
        gaps.append(f"it needs {need.cpus:g} CPUs, and a worker has {shape.cpus:g}")
    if need.memory_gib > shape.memory_gib:
        gaps.append(f"it needs {need.memory_gib:.4g} GiB of memory, and a worker has {shape.memory_gib:.4g}")
    return "; ".join(gaps)


def workers_for(demand: Demand, count: int, shape: Shape) -> float:
    """Return how many workers `count` such jobs fill. While a worker's size is not known, each job counts as one."""
    together = max((copies(need, shape) for need in demand.needs), default=1)
    if together in (0, math.inf) or demand.alone:
        together = 1
    return max(count * demand.nodes / together, demand.nodes if demand.nodes > 1 and count else 0)
