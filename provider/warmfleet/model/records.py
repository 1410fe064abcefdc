"""What the controller stores. Each is written as JSON without its defaults, so a default must never change."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from warmfleet.model.base import FleetKind, JobKind, UpdateMode
from warmfleet.model.identity import Owner, Work
from warmfleet.model.spec import DEFAULT_TASKS_PER_WORKER, Accelerator, BackendName
from warmfleet.model.statuses import FleetStatus, JobStatus, ReplicaStatus, VersionStatus
from warmfleet.model.usage import Usage, combined

Outcome = Literal["succeeded", "failed", "failed_setup", "bad_requirements", "stopped", "timed_out", "error", "lost"]
WHOLE_RESULT = -1
_MOST_WARNINGS = 20


@dataclass(frozen=True, slots=True)
class Shape:
    """What one worker offers to jobs."""

    cpus: float
    memory_gib: float
    accelerator: str | None = None  # None with devices: their type is not known
    devices: float = 0
    slots: int = DEFAULT_TASKS_PER_WORKER  # for workloads


@dataclass(frozen=True, slots=True)
class Share:
    """The part of a worker that one job holds."""

    whole: bool = False
    cpus: float = 0
    memory_gib: float = 0
    devices: tuple[int, ...] = ()  # positions in the worker's list
    fraction: float = 1  # of each of those
    slots: int = 0
    alone: bool = False  # no other job may use the rest of the worker


@dataclass(frozen=True, slots=True)
class EndpointPlace:
    """Where a backend runs a service's balancers."""

    backend: BackendName
    handle: dict[str, Any]


@dataclass(slots=True, eq=False, kw_only=True)
class FleetRecord:
    id: str
    name: str
    kind: FleetKind
    created_at: float
    leased_at: float  # a `max_lifetime` that the user set counts from here
    lease_seconds: float | None = None
    status: FleetStatus = FleetStatus.CONTROLLER_INIT
    reason: str | None = None
    wanted: int = 0
    live: int | None = None
    ready_version: int | None = None  # equal to `wanted` while the fleet is ready
    last_replica: int = 0
    last_version: int = 0  # as of the controller's start; after a restore, it is above that of any version here
    target: int = 0
    asleep: bool = False
    removing: str | None = None  # why
    owner: Owner | None = None
    one_off_job: int | None = None
    endpoint_place: EndpointPlace | None = None  # None: a service's balancer is a process beside the controller
    endpoint_host: str | None = None  # with a place
    port: int | None = None
    preview_port: int | None = None
    ready_at: float | None = None
    expires_at: float | None = None


@dataclass(slots=True, eq=False, kw_only=True)
class VersionRecord:
    fleet_id: str
    number: int
    body: str  # the spec as JSON, without its secrets
    sealed: str | None = None  # the whole spec, encrypted, if it has any
    digest: str  # of everything that matters in the spec
    template: str  # of what a replica is made from
    request_id: str
    created_at: float
    status: VersionStatus = VersionStatus.ROLLING_OUT
    reason: str | None = None
    log_tail: str = ""
    mode: UpdateMode = "rolling"
    gated: bool = False  # it was applied as a candidate
    promoted: bool = False
    open: bool = False  # its replicas may take the fleet's traffic
    proven: bool = False  # one of its replicas has been ready
    owner: Owner | None = None
    warnings: tuple[str, ...] = ()
    unusable: tuple[int, ...] = ()  # alternatives that their backend refused
    resolution: str | None = None  # the id of the resolution of its requirements
    failures: int = 0  # rounds of launches in a row that failed
    failed_at: float = 0
    job_status: JobStatus = JobStatus.FAILED_SETUP  # what the last failure means for a job that waits


@dataclass(slots=True, eq=False, kw_only=True)
class ReplicaRecord:
    fleet_id: str
    id: int
    name: str
    version: int
    template: str
    backend: BackendName
    choices: tuple[int, ...]  # positions among its version's resources
    infra: str
    resources: str
    created_at: float
    spot: bool = False
    status: ReplicaStatus = ReplicaStatus.PENDING
    reason: str | None = None
    handle: dict[str, Any] = field(default_factory=dict)
    # This, `launched`, `ending`, `lost` and `ended_at` record its history, from which a restart finds its phase.
    launch_began_at: float | None = None
    launched: bool = False  # the backend's `launch` has returned
    granted_cpus: float | None = None
    granted_memory_gib: float | None = None
    granted_accelerator: Accelerator | None = None
    granted_host: str | None = None
    granted_port: int | None = None
    granted_hourly_cost: float | None = None
    metered_until: float | None = None  # its time up to here is in the rows of `WorkerTimeRecord`
    session: str | None = None  # of its agent
    protocol: int = 0  # of its agent
    shape: Shape | None = None
    gpus: tuple[str, ...] = ()
    host: str | None = None
    port: int | None = None
    fixed_port: bool = False
    exposed: bool = False  # it belongs behind the main endpoint
    log_base: int = 0  # where the agent's output starts in its log
    ready_at: float | None = None
    ready_log_size: int | None = None
    ending: ReplicaStatus | None = None  # the status to show once it is gone
    drain_until: float | None = None  # None while ending: for as long as its work takes
    lost: bool = False  # it is ending, and nothing on it is waited for
    ended_at: float | None = None  # when the backend confirmed that it is gone


@dataclass(frozen=True, slots=True, kw_only=True)
class RemovedFleetRecord:
    """A fleet as callers could see it at its removal. The last three fields are views, as JSON."""

    id: str
    name: str
    kind: FleetKind
    owner: Owner | None
    one_off_job: int | None
    removed_at: float
    summary: str
    versions: str
    samples: str


@dataclass(frozen=True, slots=True)
class PastReplicaRecord:
    """A replica that has ended and left the controller's memory. `details` is its view, as JSON."""

    fleet_id: str
    id: int
    ended_at: float
    details: str


@dataclass(frozen=True, slots=True)
class DefinitionRecord:
    """What a job runs, shared by all jobs that run the same."""

    digest: str
    body: str
    sealed: str | None
    uploads: tuple[str, ...]


@dataclass(slots=True, eq=False, kw_only=True)
class NodeRecord:
    replica_id: int
    share: Share
    lane: str | None = None  # the name of the lane in which it takes turns with other jobs at that share
    log_base: int = 0
    ended: bool = False  # nothing of it runs any more
    usage: Usage | None = None


@dataclass(slots=True, eq=False, kw_only=True)
class AttemptRecord:
    started_at: float
    nodes: list[NodeRecord]
    held: bool = False  # it waits in a lane, and its agent has not told of its start
    stopping: bool = False
    overdue: bool = False  # it is being stopped for passing its time limit
    failed_loading: bool = False  # a warm loader failed, so the function was never called
    out_of_memory: Literal["alone", "shared"] | None = None  # it was on a worker that was killed for its memory
    outcome: Outcome | None = None  # of the first node that did not succeed
    exit_code: int | None = None
    signal: str | None = None
    reason: str | None = None
    ended_at: float | None = None


@dataclass(frozen=True, slots=True)
class Verdict:
    """How a job that has been told to stop will end."""

    status: JobStatus
    reason: str
    timed_out: bool = False


@dataclass(slots=True, eq=False, kw_only=True)
class BatchRecord:
    items: str  # the digest of a JSON Lines file
    total: int
    chunk_size: int | None = None
    next_chunk: int = 0
    succeeded: int = 0
    failed: int = 0
    resumed: int = 0
    cached: int = 0  # items whose results are those of earlier work
    manifest: str | None = None  # with `cache`: the digest of the file that `jobs.cache.manifest` describes
    positional: bool = False  # with `cache`: its code asks where an item stands, so that is part of the item's key
    first_failed_jobs: tuple[int, ...] = ()
    load_failure: str | None = None  # about the latest item that failed for good because of a warm loader
    usage: Usage | None = None  # of its items that have ended
    encoded: bool = False  # the items are in the form of `warmfleet.runtime.values`
    parts: tuple[tuple[int, int], ...] = ()  # the parts of split chunks that have no job yet

    def items_in(self, child: "JobRecord | JobOutcome") -> range:
        """Return the indexes of the items that one of the batch's jobs runs."""
        return range(*child.part) if child.part else self.items_of(child.chunk or 0)

    def items_of(self, chunk: int) -> range:
        size = self.chunk_size or 1
        return range(chunk * size, min((chunk + 1) * size, self.total))

    @property
    def chunks(self) -> int:
        return -(-self.total // (self.chunk_size or 1))


@dataclass(slots=True, eq=False, kw_only=True)
class JobRecord:
    id: int
    kind: JobKind
    digest: str  # of its definition
    pool_id: str
    submitted_at: float
    pool: str | None = None  # None: it gets a worker of its own
    name: str | None = None
    status: JobStatus = JobStatus.PENDING
    reason: str | None = None
    priority: int = 0
    resources: str = ""
    warnings: tuple[str, ...] = ()
    unusable: tuple[int, ...] = ()  # for a worker of its own: alternatives that their backend refused
    reservation: int | None = None
    resolution: str | None = None  # the id of the resolution of its requirements, from its first start on
    key: str | None = None
    request_id: str | None = None  # only without a key, which finds the job by itself
    identity: str | None = None  # with a key and a function: like `digest`, but blind to the layout of the code
    owner: Owner | None = None
    work: Work | None = None
    masked_scripts: dict[str, str] | None = None  # as in `NewJob`
    workload: bool = False
    sealed_workload: str | None = None  # encrypted, and kept only until the job ends
    epoch: int = 0
    rank: int = 0
    num_jobs: int = 1
    deadline_at: float | None = None
    not_before: float = 0
    verdict: Verdict | None = None
    history: tuple[AttemptRecord, ...] = ()
    recoveries: int = 0
    restarts: int = 0
    timed_out: bool = False
    result: str | None = None  # JSON text
    encoded: bool = False  # the result is in the form of `warmfleet.runtime.values`
    outputs: str | None = None  # a digest
    cache_key: str | None = None  # with `cache`: the digest of its work
    cached_from: int | None = None  # the job whose result and outputs it has taken, instead of running
    batch: BatchRecord | None = None
    parent_id: int | None = None
    root_id: int | None = None  # the first try of a batch; later tries build on its items' results
    chunk: int | None = None
    part: tuple[int, int] | None = None  # the range of the batch's items that it runs, if not its whole chunk
    span: tuple[int, int] | None = None  # where its items stand in the batch's file, in bytes
    span_checksum: int | None = None  # the CRC-32 of those bytes
    started_at: float | None = None
    ended_at: float | None = None

    def add_warnings(self, warnings: Iterable[str]) -> None:
        """Add the warnings that are new, as far as there is room. Each attempt and item tends to repeat the same."""
        for warning in warnings:
            if warning not in self.warnings and len(self.warnings) < _MOST_WARNINGS:
                self.warnings += (warning,)

    @property
    def must_run_alone(self) -> bool:
        """Whether it may be what made a worker run out of memory. Only an attempt with no other job beside it tells."""
        return any(attempt.out_of_memory for attempt in self.history)

    @property
    def usage(self) -> Usage | None:
        """What it has used over all its attempts and nodes, or None if no agent has told."""
        if self.batch is not None:
            return self.batch.usage
        return combined(node.usage for attempt in self.history for node in attempt.nodes)


@dataclass(slots=True, eq=False, kw_only=True)
class JobOutcome:
    """The fields of a `JobRecord` that a batch's results need. They are read in a quarter of the time of all."""

    id: int
    status: JobStatus = JobStatus.PENDING
    reason: str | None = None
    result: str | None = None
    encoded: bool = False
    outputs: str | None = None
    chunk: int | None = None
    part: tuple[int, int] | None = None


@dataclass(slots=True, eq=False, kw_only=True)
class ResolutionRecord:
    """The versions that one set of requirements was resolved to at one time."""

    id: str
    question: str  # a digest of the requirements and of the settings that decide where packages come from
    created_at: float
    locks: dict[str, str] = field(default_factory=dict)  # by Python and platform; a lock never changes
    resolved_at: float | None = None  # when it got its first lock
    pinned: bool = False  # the requirements name every version themselves
    withdrawn: bool = False  # no new version or job may use it


@dataclass(slots=True, eq=False)
class CacheEntryRecord:
    """Says which job last did a piece of work."""

    key: str
    job_id: int
    position: int  # of the item in its chunk's result, or WHOLE_RESULT


@dataclass(frozen=True, slots=True)
class ReuseRecord:
    """Keeps a job for as long as another that reuses its result. A batch is named by its first try."""

    job_id: int
    source_id: int


@dataclass(frozen=True, slots=True)
class EndedRunRecord:
    key: str
    generation: int
    ended_at: float


@dataclass(slots=True, eq=False)
class WorkerTimeRecord:
    """Time that a fleet's replicas spent for one task, one run or no run on one day. Rows of the same kind add up."""

    boot: int  # of the controller that wrote it
    number: int
    day: str  # in UTC, as 2025-01-31
    fleet: str  # its name
    deployment: str | None = None
    dag_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None
    busy_seconds: float = 0
    idle_seconds: float = 0
    unpriced_seconds: float = 0
    priced_cost: float | None = None


Record = (
    FleetRecord
    | VersionRecord
    | ReplicaRecord
    | RemovedFleetRecord
    | PastReplicaRecord
    | DefinitionRecord
    | JobRecord
    | EndedRunRecord
    | ResolutionRecord
    | CacheEntryRecord
    | ReuseRecord
    | WorkerTimeRecord
)
