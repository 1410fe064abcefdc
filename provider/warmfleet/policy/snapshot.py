"""A fleet at one moment, as the planners see it. Nothing in it can be changed."""

from collections.abc import Mapping
from typing import NamedTuple

from warmfleet.model.base import FleetKind
from warmfleet.model.records import Shape
from warmfleet.model.spec import Accelerator, FleetSection, Spec
from warmfleet.model.statuses import FleetStatus, JobStatus, ReplicaStatus, VersionStatus

REPLICA_NOUNS: Mapping[FleetKind, str] = {"pool": "worker", "service": "replica"}


class VersionSnapshot(NamedTuple):
    number: int
    spec: Spec
    digest: str  # of everything that matters in the spec
    template: str  # a digest of what a replica is made from; versions with the same template share replicas
    status: VersionStatus
    reason: str | None = None
    open: bool = False  # its replicas may take the fleet's traffic
    gated: bool = False  # it was applied as a candidate
    awaits_promotion: bool = False
    proven: bool = False  # one of its replicas has been ready
    failures: int = 0  # rounds of launches in a row that failed
    failed_at: float = 0
    crashed: bool = False  # its last failure came after the replica was ready
    job_status: JobStatus = JobStatus.FAILED_SETUP  # what its last failure means for a job that waits
    refused: bool = False  # its last launch found no capacity
    most_ready: int = 0
    progress_at: float = 0  # when `most_ready` last rose

    @property
    def section(self) -> FleetSection:
        section = self.spec.service or self.spec.pool
        assert section is not None
        return section

    @property
    def can_fail(self) -> bool:
        """Whether failed launches would end it. A version that has been live and has worked is retried instead."""
        return self.status.pending or not self.proven


class ReplicaSnapshot(NamedTuple):
    id: int
    version: int
    template: str
    status: ReplicaStatus
    reason: str | None = None
    active: bool = True  # it is still wanted, and counts towards the fleet's size
    created_at: float = 0
    ready_at: float | None = None
    no_capacity_since: float | None = None  # while its backend has no room for it
    spot: bool = False
    alternative: int = 0  # its position among its version's resources
    accelerator: Accelerator | None = None
    shape: Shape | None = None  # known once its agent has reported
    jobs: int = 0
    bad_requirements: bool = False  # it failed as its requirements cannot be resolved
    outdated: bool = False  # its agent is of an earlier release
    exposed: bool = False  # it belongs behind the main endpoint
    held_port: int | None = None  # the declared port that it occupies on a machine shared with other replicas

    @property
    def ready(self) -> bool:
        return self.status is ReplicaStatus.READY

    @property
    def waits_for_capacity(self) -> bool:
        return self.no_capacity_since is not None


class FleetSnapshot(NamedTuple):
    kind: FleetKind
    versions: Mapping[int, VersionSnapshot]
    wanted: VersionSnapshot
    live: VersionSnapshot | None = None
    replicas: tuple[ReplicaSnapshot, ...] = ()  # until confirmed gone
    target: int = 0
    asleep: bool = False
    removing: str | None = None  # why
    one_off: bool = False  # it is the pool of one job
    status: FleetStatus = FleetStatus.CONTROLLER_INIT
    reason: str | None = None
    was_ready: bool = False  # the last step found the wanted version ready
    waiting: str | None = None  # what holds its next launch back
    registered: bool = True  # a service is once its endpoint has a port
    balancer_in_sync: bool = True
    balancer_problem: str | None = None

    @property
    def governing(self) -> VersionSnapshot:
        """The version whose policy applies to the fleet's traffic or jobs."""
        return self.wanted if self.wanted.open else self.live or self.wanted

    @property
    def noun(self) -> str:
        return REPLICA_NOUNS[self.kind]

    @property
    def failed(self) -> bool:
        return self.wanted.status is VersionStatus.FAILED

    @property
    def active(self) -> list[ReplicaSnapshot]:
        return [replica for replica in self.replicas if replica.active]

    @property
    def ready_count(self) -> int:
        """How many replicas of the wanted version are ready."""
        return sum(replica.ready and replica.template == self.wanted.template for replica in self.replicas)

    @property
    def awaited_replica(self) -> ReplicaSnapshot | None:
        """The first replica that is wanted and not ready."""
        return next((replica for replica in self.replicas if replica.active and not replica.ready), None)

    @property
    def trial_size(self) -> int:
        """How many ready replicas a pending version needs to be tried out, even if its minimum is lower."""
        if self.kind == "pool":
            return min(1, self.target)
        return int(self.wanted.gated or (self.live is not None and self.live.template != self.wanted.template))

    @property
    def minimum(self) -> int:
        """How many ready replicas make the wanted version ready."""
        wanted = self.wanted
        if self.asleep:
            return 0
        if not wanted.open and self.live is not None and self.live.template == wanted.template:
            return 1
        return max(wanted.section.min_replicas, self.trial_size if wanted.status.pending else 0)
