"""What is free on each worker."""

import math
from collections.abc import Collection, Iterable

from warmfleet.model.records import Shape, Share
from warmfleet.policy.demand import EPSILON, Demand, Need, has_accelerator

WHOLE = Share(whole=True)
_REMEMBERED_VALUES = 256


class Worker:
    __slots__ = (
        "accepting",
        "cpus",
        "devices",
        "id",
        "jobs",
        "memory_gib",
        "outdated",
        "shape",
        "slots",
        "taken_whole",
        "values",
        "warm",
    )

    def __init__(self, worker_id: int, shape: Shape, *, outdated: bool = False) -> None:
        self.id = worker_id
        self.shape = shape
        self.outdated = outdated  # its agent is of an earlier release
        self.accepting = False
        self.warm: Collection[str] = ()
        self.values: tuple[str, ...] = ()  # digests of the stored values that it probably has, the latest first
        self._empty()

    def _empty(self) -> None:
        self.jobs = 0
        self.taken_whole = False
        self.cpus = self.shape.cpus
        self.memory_gib = self.shape.memory_gib
        self.slots = self.shape.slots
        self.devices = [min(1.0, self.shape.devices - index) for index in range(math.ceil(self.shape.devices))]

    @property
    def full(self) -> bool:
        return self.taken_whole or (self.cpus < EPSILON and not any(free > EPSILON for free in self.devices))

    @property
    def room(self) -> tuple[float, float, float]:
        """A key that sorts workers from the fullest to the emptiest. Devices weigh most, as they cost most."""
        return sum(self.devices), self.cpus, self.memory_gib

    def note_values(self, digests: Iterable[str]) -> None:
        """Record that a call here has made or read these. The agent may drop a copy, which costs only a fetch."""
        self.values = tuple(dict.fromkeys((*digests, *self.values)))[:_REMEMBERED_VALUES]

    def understands(self, demand: Demand) -> bool:
        """Return whether its agent is new enough for the job."""
        return not (self.outdated and demand.needs_current_agent)

    def offer(self, demand: Demand) -> Share | None:
        """Return the share that one node of the job would get here now, or None if it does not fit."""
        if self.taken_whole or (demand.alone and self.jobs) or not self.understands(demand):
            return None
        if not demand.needs:
            return None if self.jobs else WHOLE
        for need in demand.needs:
            if need.slots > self.slots:
                continue
            if need.cpus <= self.cpus + EPSILON and need.memory_gib <= self.memory_gib + EPSILON:
                devices = self._pick_devices(need)
                if devices is not None:
                    fraction = min(need.devices, 1) or 1
                    return Share(False, need.cpus, need.memory_gib, devices, fraction, need.slots, demand.alone)
        return None

    def _pick_devices(self, need: Need) -> tuple[int, ...] | None:
        if not need.devices:
            return ()
        if not has_accelerator(self.shape, need.accelerator):
            return None
        each, count = min(need.devices, 1), math.ceil(need.devices)
        tightest_first = sorted((free, index) for index, free in enumerate(self.devices) if free + EPSILON >= each)
        return tuple(index for _, index in tightest_first[:count]) if len(tightest_first) >= count else None

    def take(self, share: Share) -> None:
        self.jobs += 1
        self.taken_whole = share.whole or share.alone
        self._adjust(share, -1)

    def release(self, share: Share) -> None:
        self.jobs -= 1
        if self.jobs:
            self._adjust(share, 1)
        else:
            self._empty()

    def _adjust(self, share: Share, sign: int) -> None:
        self.cpus += sign * share.cpus
        self.memory_gib += sign * share.memory_gib
        self.slots += sign * share.slots
        for index in share.devices:
            self.devices[index] += sign * share.fraction


class OpenWorkers:
    """The workers that could take a job, so that placing one never looks at the full ones."""

    def __init__(self) -> None:
        self.idle: dict[int, Worker] = {}
        self.partial: dict[int, Worker] = {}

    def __bool__(self) -> bool:
        return bool(self.idle or self.partial)

    def update(self, worker: Worker) -> None:
        self.idle.pop(worker.id, None)
        self.partial.pop(worker.id, None)
        if worker.accepting and not worker.jobs:
            self.idle[worker.id] = worker
        elif worker.accepting and not worker.full:
            self.partial[worker.id] = worker
