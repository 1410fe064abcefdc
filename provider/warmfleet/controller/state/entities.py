"""The stored records as the running controller holds them, with the fields that it can rebuild after a restart."""

from __future__ import annotations

import asyncio
import math
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Literal

from warmfleet.controller.state.balancer_link import BalancerLink
from warmfleet.controller.state.definitions import Definition
from warmfleet.model.agent_protocol import PROTOCOL, ReplicaState
from warmfleet.model.base import JobKind
from warmfleet.model.records import (
    AttemptRecord,
    FleetRecord,
    JobRecord,
    NodeRecord,
    ReplicaRecord,
    Shape,
    VersionRecord,
)
from warmfleet.model.spec import Accelerator, FleetSection, Resources, Spec
from warmfleet.model.statuses import REPLICA_PHASE_CHANGES, ReplicaPhase, ReplicaStatus, VersionStatus, legal_change
from warmfleet.model.usage import Load, combined
from warmfleet.policy.autoscaling import Trend
from warmfleet.policy.demand import Demand, ceiling_of
from warmfleet.policy.snapshot import REPLICA_NOUNS
from warmfleet.policy.spot import Location
from warmfleet.policy.workers import Worker

JobVariant = JobKind | Literal["one_off"]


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

    @property
    def can_fail(self) -> bool:
        """Whether failed launches would end it. A version that has been live and has worked is retried instead."""
        return self.status.pending or not self.proven

    @property
    def previewed(self) -> bool:
        """Whether the preview endpoint serves this version."""
        return self.gated and self.status.pending

    def locations_for(self, spot: bool) -> list[Location]:
        """Return what has lately happened with each of the spec's alternatives, in one market."""
        if spot not in self.locations:
            closed = (math.inf if index in self.unusable else 0 for index in range(len(self.spec.resources)))
            self.locations[spot] = [Location(closed_until=until) for until in closed]
        return self.locations[spot]


@dataclass(slots=True, eq=False, kw_only=True, repr=False)
class Replica(ReplicaRecord):
    fleet: Fleet
    phase: ReplicaPhase = field(init=False)

    # Its agent.
    due: float  # when the agent should next report
    reporting: bool = False  # it has reported to this run of the controller, and has not been silent since
    connected_at: float | None = None
    exchange: int = -1
    reported: ReplicaState | None = None
    machine: tuple[float, float] | None = None  # CPUs and memory, as the agent sees them

    # Its jobs, if it is a worker.
    allocations: dict[str, Allocation] = field(default_factory=dict)
    lanes: dict[str, Lane] = field(default_factory=dict)
    worker: Worker | None = None
    stops_sent: frozenset[str] = frozenset()

    # Its backend.
    task: asyncio.Task[None] | None = None  # its launch or its stop
    retry_at: float = 0
    retries: int = 0
    no_capacity_since: float | None = None

    def __post_init__(self) -> None:
        # A stop that a restart cut short simply begins again, so STOPPING and PURGING are not stored.
        if self.ended_at is not None:
            self.phase = ReplicaPhase.GONE
        elif self.ending is not None:
            self.phase = ReplicaPhase.LOST if self.lost else ReplicaPhase.DRAINING
        elif self.launch_began_at is not None:
            self.phase = ReplicaPhase.RUNNING if self.launched else ReplicaPhase.LAUNCHING
        else:
            self.phase = ReplicaPhase.QUEUED

    def enter(self, phase: ReplicaPhase) -> None:
        self.phase = legal_change(REPLICA_PHASE_CHANGES, self.phase, phase)

    @property
    def ready(self) -> bool:
        return self.status is ReplicaStatus.READY

    @property
    def has_bad_requirements(self) -> bool:
        return self.reported is not None and self.reported.failure == "requirements"

    @property
    def gone(self) -> bool:
        return self.phase is ReplicaPhase.GONE

    @property
    def outdated(self) -> bool:
        """Whether its agent was started by an earlier release, and lacks what some jobs need."""
        return self.session is not None and self.protocol < PROTOCOL

    @property
    def spec(self) -> Spec:
        return self.fleet.versions[self.version].spec

    @property
    def stated(self) -> Resources:
        """The alternative of its spec's resources that it was launched with."""
        return self.spec.resources[self.choices[0]]

    @property
    def accelerator(self) -> Accelerator | None:
        return self.granted_accelerator or self.stated.accelerator

    @property
    def load(self) -> Load | None:
        """What its jobs are using now, or None if none of them has been sampled."""
        return combined(allocation.load for allocation in self.allocations.values())

    @property
    def address(self) -> str | None:
        return self.granted_host or self.host


@dataclass(slots=True, eq=False, kw_only=True, repr=False)
class Fleet(FleetRecord):
    revision: int
    active_at: float  # when it last had work
    versions: dict[int, Version] = field(default_factory=dict)
    replicas: dict[int, Replica] = field(default_factory=dict)  # until confirmed gone
    past: deque[Replica] = field(default_factory=deque)
    trend: Trend | None = None
    waiting: str | None = None  # what holds its next launch back
    leaked: list[str] = field(default_factory=list)
    gone: bool = False

    # Its reconciling.
    timer: asyncio.Handle | None = None
    timer_at: float = math.inf
    not_before: float = 0
    errors: int = 0

    # Only for a pool.
    cordoned: frozenset[int] = frozenset()  # surplus workers that are still busy, and get no new job
    measured_shapes: dict[tuple[str, int], Shape] = field(default_factory=dict)  # by template and alternative

    # Only for a service.
    link: BalancerLink | None = None

    @property
    def balancer(self) -> BalancerLink:
        assert self.link is not None, "only a service has balancers"
        return self.link

    @property
    def noun(self) -> str:
        """What messages call one of its replicas."""
        return REPLICA_NOUNS[self.kind]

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
    def registered(self) -> bool:
        """Whether it can be used, which for a service means that its endpoint has a port."""
        return self.kind == "pool" or self.port is not None

    @property
    def failed(self) -> bool:
        return self.wanted_version.status is VersionStatus.FAILED

    @property
    def ready(self) -> bool:
        return self.ready_version == self.wanted and not self.removing

    def active_replicas(self) -> list[Replica]:
        """Return the replicas that count towards its size."""
        return [replica for replica in self.replicas.values() if replica.phase.active]

    def possible_versions(self) -> list[Version]:
        """Return the wanted version and, while that can still fail, the versions that the fleet may go back to."""
        wanted = self.wanted_version
        if not wanted.can_fail:
            return [wanted]
        worked = (each for each in reversed(self.versions.values()) if each.proven and each is not wanted)
        last_good = next((each for each in worked if each.status is not VersionStatus.FAILED), None)
        return list(dict.fromkeys(filter(None, (wanted, self.live_version, last_good))))

    def worker_shapes(self, version: Version | None = None) -> dict[int, Shape]:
        """Return what a worker of each usable alternative has, or the most that it may have if none has been seen."""
        version = version or self.wanted_version
        return {
            index: self.measured_shapes.get((version.template, index))
            or ceiling_of(resources, version.spec.tasks_per_worker)
            for index, resources in enumerate(version.spec.resources)
            if index not in version.unusable
        }

    def __str__(self) -> str:
        return f"{self.kind} {self.name!r}"


@dataclass(slots=True, eq=False, kw_only=True, repr=False)
class Job(JobRecord):
    definition: Definition
    demand: Demand
    run_key: str  # its owner's key, or empty
    revision: int = 0
    queued: bool = False
    overtaken: int = 0
    allocations: tuple[Allocation, ...] = ()  # of the attempt under way
    holder: Job | None = None  # its batch or reservation, which cannot end before it
    dependents: dict[int, Job] | None = None  # the jobs that it holds
    timer: asyncio.Handle | None = None  # for a back-off or an attempt's time limit
    deadline_timer: asyncio.Handle | None = None

    @property
    def variant(self) -> JobVariant:
        return "one_off" if self.pool is None else self.kind

    @property
    def runs_on_agent(self) -> bool:
        """Whether its attempts are processes. A reservation only occupies a worker, whose agent never hears of it."""
        return self.kind != "reservation"

    @property
    def warm_key(self) -> str | None:
        return self.definition.warm_key

    @property
    def values(self) -> tuple[str, ...]:
        return self.definition.values

    @property
    def is_held(self) -> bool:
        """Whether it waits on a worker, behind other jobs of a lane."""
        return bool(self.history) and self.history[-1].held

    @property
    def attempt(self) -> AttemptRecord | None:
        """The attempt under way."""
        return self.history[-1] if self.history and self.history[-1].ended_at is None else None


@dataclass(slots=True, eq=False)
class Allocation:
    """One node of an attempt on one worker, from its placement until nothing of it runs."""

    key: str  # "JOB.ATTEMPT.RANK"
    job: Job
    attempt: AttemptRecord
    rank: int
    replica: Replica
    worker: Worker
    load: Load | None = None
    lane: Lane | None = None
    unsent: bool = False  # it is held, and no answer has carried it to its agent yet

    @property
    def node(self) -> NodeRecord:
        return self.attempt.nodes[self.rank]

    @property
    def is_alone(self) -> bool:
        """Whether no other allocation uses its share of the worker."""
        return self.lane is None or len(self.lane.allocations) == (self.key in self.lane.allocations)


@dataclass(slots=True, eq=False)
class Lane:
    """One share of a worker, in which like jobs run one after another. `jobs/lanes.py` fills it."""

    name: str
    replica: Replica
    worker: Worker
    allocations: dict[str, Allocation] = field(default_factory=dict)  # by key

    @property
    def first(self) -> Job:
        return next(iter(self.allocations.values())).job
