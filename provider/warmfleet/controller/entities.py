"""The stored records as the running controller holds them, with what it can rebuild after a restart."""

from __future__ import annotations

import asyncio
import math
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from warmfleet.model.records import (
    AttemptRecord,
    FleetRecord,
    JobRecord,
    NodeRecord,
    ReplicaRecord,
    VersionRecord,
)
from warmfleet.model.statuses import VersionStatus
from warmfleet.policy.autoscaling import Trend
from warmfleet.policy.demand import Demand
from warmfleet.policy.queue import JobQueue
from warmfleet.policy.spot import Location
from warmfleet.policy.workers import OpenWorkers, Worker
from warmfleet.spec.models import FleetSection, Resources, Spec

if TYPE_CHECKING:
    from warmfleet.controller.fleets.role import Role
    from warmfleet.controller.jobs.definitions import Definition
    from warmfleet.model.agent_protocol import ReplicaState


def stored_fields(record: FleetRecord | VersionRecord | ReplicaRecord | JobRecord) -> dict[str, Any]:
    return {name: getattr(record, name) for name in record.__dataclass_fields__}


@dataclass(slots=True, eq=False, kw_only=True)
class Version(VersionRecord):
    spec: Spec = field(repr=False)
    progress_at: float  # when it last gained a ready replica
    most_ready: int = 0
    crashed: bool = False  # its last failure came after the replica was ready
    locations: dict[bool, list[Location]] = field(default_factory=dict)  # for spot, and for on demand
    refusal: str | None = None  # why the last launch found no capacity

    @property
    def section(self) -> FleetSection:
        section = self.spec.service or self.spec.pool
        assert section is not None
        return section

    @property
    def awaits_promotion(self) -> bool:
        return self.gated and not self.promoted

    def locations_for(self, spot: bool) -> list[Location]:
        if spot not in self.locations:
            closed = (math.inf if index in self.unusable else 0 for index in range(len(self.spec.resources)))
            self.locations[spot] = [Location(closed_until=until) for until in closed]
        return self.locations[spot]


@dataclass(slots=True, eq=False, kw_only=True, repr=False)
class Replica(ReplicaRecord):
    fleet: Fleet
    due: float  # when its agent should next be heard from
    heard: bool = False  # since this controller started, and not silent since
    dialled_at: float | None = None
    exchange: int = -1
    reported: ReplicaState | None = None
    machine: tuple[float, float] | None = None  # CPUs and memory, as its agent sees them
    seats: dict[str, Seat] = field(default_factory=dict)
    worker: Worker | None = None
    stops_sent: frozenset[str] = frozenset()
    task: asyncio.Task[None] | None = None  # its launch or its stop
    stopping: bool = False
    purging: bool = False
    retry_at: float = 0
    retries: int = 0
    crowded_since: float | None = None  # it has waited for room on its backend since

    @property
    def spec(self) -> Spec:
        return self.fleet.versions[self.version].spec

    @property
    def stated(self) -> Resources:
        return self.spec.resources[self.choices[0]]

    @property
    def gone(self) -> bool:
        return self.ended_at is not None

    @property
    def address(self) -> str | None:
        return self.granted_host or self.host


@dataclass(slots=True, eq=False, kw_only=True, repr=False)
class Fleet(FleetRecord):
    revision: int
    active_at: float
    role: Role = field(init=False)
    versions: dict[int, Version] = field(default_factory=dict)
    replicas: dict[int, Replica] = field(default_factory=dict)  # until confirmed gone
    past: deque[Replica] = field(default_factory=deque)
    trend: Trend | None = None
    waiting: str | None = None  # what holds its next launch back
    leaked: list[str] = field(default_factory=list)
    gone: bool = False
    timer: asyncio.Handle | None = None
    timer_at: float = math.inf
    rested_at: float = 0  # it is not reconciled again before this
    errors: int = 0

    @property
    def wanted_version(self) -> Version:
        return self.versions[self.wanted]

    @property
    def live_version(self) -> Version | None:
        return None if self.live is None else self.versions[self.live]

    @property
    def governing(self) -> Version:
        """The version whose policy applies to the fleet's traffic or jobs."""
        wanted = self.wanted_version
        return wanted if wanted.open else self.live_version or wanted

    @property
    def failed(self) -> bool:
        return self.wanted_version.status is VersionStatus.FAILED

    @property
    def ready(self) -> bool:
        return self.ready_version == self.wanted and not self.removing

    def alive(self) -> list[Replica]:
        return [replica for replica in self.replicas.values() if replica.ending is None]

    def __str__(self) -> str:
        return f"{self.kind} {self.name!r}"


@dataclass(slots=True, eq=False)
class Schedule:
    """A queue and the workers that serve it: a pool's, or one reserved worker's."""

    queue: JobQueue = field(default_factory=JobQueue)
    workers: OpenWorkers = field(default_factory=OpenWorkers)
    demands: Counter[Demand] = field(default_factory=Counter)
    reserved: Worker | None = None


@dataclass(slots=True, eq=False, kw_only=True, repr=False)
class Job(JobRecord):
    definition: Definition
    demand: Demand
    lane: str  # its owner's key, or empty
    revision: int = 0
    overtaken: int = 0
    queued_in: Schedule | None = None
    holder: Job | None = None  # its batch or reservation, which cannot end before it
    dependents: dict[int, Job] | None = None
    timer: asyncio.Handle | None = None  # for a back-off or an attempt's time limit
    deadline_timer: asyncio.Handle | None = None

    @property
    def warm_key(self) -> str | None:
        return self.definition.warm_key

    @property
    def attempt(self) -> AttemptRecord | None:
        """The one under way."""
        return self.history[-1] if self.history and self.history[-1].ended_at is None else None


@dataclass(slots=True, eq=False)
class Seat:
    """One node of an attempt, from its placement until nothing of it runs."""

    key: str
    job: Job
    attempt: AttemptRecord
    rank: int
    replica: Replica
    worker: Worker
    schedule: Schedule

    @property
    def node(self) -> NodeRecord:
        return self.attempt.nodes[self.rank]
