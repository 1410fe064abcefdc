"""Which waiting job starts next, and where.

A job that does not fit holds the emptiest workers that could run it, so that they drain. The jobs behind it may
fill gaps on any other worker. At most `MAX_OVERTAKES` smaller jobs may overtake it on a held worker, and only if their
priority is as high. That keeps a small pool busy without starving the large job.
"""

import heapq
from collections.abc import Container, Iterable
from itertools import chain, islice
from typing import Generic, NamedTuple, Protocol, TypeVar

from warmfleet.model.records import Share
from warmfleet.policy.demand import Demand, fits
from warmfleet.policy.workers import OpenWorkers, Worker

MAX_OVERTAKES = 3
# How far behind a blocked job to look, and how many idle workers to compare. They bound the cost of one decision.
BACKFILL_DEPTH = 100
IDLE_CHOICES = 16

Shares = list[tuple[Worker, Share]]


class Waiting(Protocol):
    """What placing a job needs to know of it."""

    @property
    def priority(self) -> int: ...
    @property
    def demand(self) -> Demand: ...
    @property
    def warm_key(self) -> str | None: ...
    @property
    def values(self) -> tuple[str, ...]: ...
    @property
    def overtaken(self) -> int: ...


J = TypeVar("J", bound=Waiting)


class Placement(Generic[J]):
    __slots__ = ("job", "overtakes", "shares")

    def __init__(self, job: J, shares: Shares, overtakes: Iterable[J] = ()) -> None:
        self.job = job
        self.shares = shares  # by node rank
        self.overtakes = overtakes


class _Offer(NamedTuple):
    lacks: tuple[bool, int]
    room: tuple[float, float, float]
    worker_id: int
    worker: Worker
    share: Share


def next_placement(waiting: Iterable[J], workers: OpenWorkers) -> Placement[J] | None:
    """Return the next job to start and its workers, or None if none can start. `waiting` is in the queue's order."""
    if not workers:
        return None
    holders: dict[int, J] = {}
    blocked: set[Demand] = set()
    for job in islice(waiting, BACKFILL_DEPTH):
        if job.demand in blocked:
            continue
        if shares := _best_fit(job, workers, holders):
            return Placement(job, shares)
        firm = {
            worker_id
            for worker_id, holder in holders.items()
            if holder.priority > job.priority or holder.overtaken >= MAX_OVERTAKES
        }
        if len(firm) < len(holders) and (shares := _best_fit(job, workers, firm)):
            return Placement(job, shares, {holders[worker.id] for worker, _ in shares if worker.id in holders})
        blocked.add(job.demand)
        holders.update((worker.id, job) for worker in _emptiest(job.demand, workers, holders))
    return None


def _best_fit(job: Waiting, workers: OpenWorkers, barred: Container[int]) -> Shares | None:
    """Return a share for each node. Prefer the job's warm state, then its stored values, and then the fullest."""
    demand, warm_key, values = job.demand, job.warm_key, frozenset(job.values)

    def lacks(worker: Worker) -> tuple[bool, int]:
        return warm_key not in worker.warm, len(values.difference(worker.values)) if values else 0

    def offers(candidates: Iterable[Worker]) -> Iterable[_Offer]:
        for worker in candidates:
            if worker.id not in barred and (share := worker.offer(demand)):
                yield _Offer(lacks(worker), worker.room, worker.id, worker, share)

    found = list(offers(workers.partial.values())) if demand.needs else []
    idle: Iterable[Worker] = workers.idle.values()
    if warm_key is not None:
        idle = sorted(idle, key=lacks)
    found += islice(offers(idle), max(demand.nodes, IDLE_CHOICES))
    if len(found) < demand.nodes:
        return None
    return [(offer.worker, offer.share) for offer in heapq.nsmallest(demand.nodes, found)]


def _emptiest(demand: Demand, workers: OpenWorkers, barred: Container[int]) -> list[Worker]:
    """Return the workers that a blocked job holds: those closest to having room for it."""
    candidates = (
        worker
        for worker in chain(workers.idle.values(), workers.partial.values())
        if worker.id not in barred and worker.understands(demand) and fits(demand, worker.shape)
    )
    return heapq.nlargest(demand.nodes, candidates, key=lambda worker: (not worker.jobs, worker.room, -worker.id))
