"""The bodies of the controller's answers. Times are seconds since the epoch. Nothing here holds a secret."""

from typing import Literal

from pydantic import Field, JsonValue

from warmfleet.model.base import FleetKind, JobKind, Report, UpdateMode
from warmfleet.model.identity import Owner, Work
from warmfleet.model.statuses import FleetStatus, JobStatus, ReplicaStatus, VersionStatus
from warmfleet.model.usage import Load, Usage

# In a job's log, these lines stand before and after the output of `setup`.
SETUP_BEGINS = "[warmfleet] setup begins"
SETUP_ENDS = "[warmfleet] setup ends"


class ErrorBody(Report):
    """The body of an error response. `error_from_code` turns it back into an exception."""

    code: str
    message: str


class ControllerInfo(Report):
    """A controller's identity, version, limits and load."""

    id: str
    version: str
    api_version: int
    pid: int
    url: str
    embedded: bool
    started_at: float
    default_backend: str
    fleets: int
    active_jobs: int
    limits: dict[str, float]
    revision: int
    requests: int  # answered since the start, not counting those of agents and balancers
    read_only: bool = False  # the caller's token can only read


class Replica(Report):
    """A worker of a pool, or a replica of a service."""

    id: int
    name: str  # its name in its backend
    status: ReplicaStatus
    reason: str | None = None
    version: int
    gone: bool = False  # confirmed stopped; listed only in `Fleet.past_replicas`
    backend: str
    infra: str
    resources: str
    spot: bool = False
    used_by: tuple[int, ...] = ()  # the ids of the jobs that run on it
    load: Load | None = None  # what those jobs are using now
    warnings: tuple[str, ...] = ()  # about commands that failed in the middle of its setup
    pid: int | None = None  # its agent's process id, on the `local` backend
    address: str | None = None  # host:port, for a service
    created_at: float
    ready_at: float | None = None
    ready_log_size: int | None = None  # the bytes of its log that it wrote before it was first ready
    ended_at: float | None = None


class Version(Report):
    """One version of a fleet's spec, and how its rollout went."""

    number: int
    status: VersionStatus
    reason: str | None = None
    log_tail: str = ""  # the end of the log of the replica that made the version fail
    mode: UpdateMode
    gated: bool = False  # it takes no traffic until it is promoted
    min_replicas: int | None = None  # None from a controller of release 0.1.0
    max_replicas: int | None = None
    bad_requirements: bool = False  # it failed as its requirements cannot be resolved, so a retry is of no use
    owner: Owner | None = None
    created_at: float


class VersionDetail(Version):
    """A version together with its spec."""

    text: str  # the YAML as the user wrote it
    spec: dict[str, JsonValue]
    packages: dict[str, tuple[str, ...]] = Field(default_factory=dict)  # as in `Fleet`


class Fleet(Report):
    """A service or pool, with its versions and replicas."""

    id: str
    controller_id: str
    name: str
    kind: FleetKind
    status: FleetStatus
    reason: str | None = None
    log_tail: str = ""  # the end of the log of the replica that `reason` is about
    registered: bool  # always true for a pool; true for a service once its endpoint has a port
    ready: bool  # the wanted version has its minimum of ready replicas, which is zero for a fleet scaled to zero
    removing: bool = False
    version: int  # the wanted version
    live_version: int | None = None
    active_versions: tuple[int, ...] = ()  # the versions that have a ready replica
    versions: tuple[Version, ...] = ()  # the latest versions, oldest first
    endpoint: str | None = None
    preview_endpoint: str | None = None  # only while a gated version is pending
    replicas: tuple[Replica, ...] = ()  # all that exist; those that count towards the size come first
    past_replicas: tuple[Replica, ...] = ()  # the latest replicas that are gone, whose logs can still be read
    ready_replicas: int
    staged_replicas: int = 0  # those of a service's ready replicas that take none of its traffic yet
    target: int  # how many replicas the fleet should have now
    min_replicas: int
    max_replicas: int
    can_autoscale: bool = False  # it may have a range of sizes, as a pool or a service with a scaling target
    policy: str  # how the fleet scales, in words
    requested_resources: str
    text: str = ""  # the wanted version's YAML as the user wrote it
    # What the wanted version's requirements were resolved to, such as "pandas==2.3.1", by Python and platform.
    packages: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    queued_jobs: int = 0  # a batch counts once for each of its items, or chunks, that waits
    running_jobs: int = 0
    owner: Owner | None = None
    one_off_job: int | None = None  # the job for which this pool was made, if that job named no pool
    created_at: float
    ready_at: float | None = None
    expires_at: float | None = None
    removed_at: float | None = None
    revision: int


class Applied(Report):
    """The answer to applying a spec to a fleet."""

    fleet: Fleet
    version: int  # the version that this call made or found
    changed: bool


class Removal(Report):
    """The answer to removing a fleet."""

    name: str
    gone: bool  # if false, the removal is under way: watch the fleet until it is not found
    leaked: tuple[str, ...] = ()  # what a purge could not confirm as stopped


class Refreshed(Report):
    """The answer to a request to resolve requirements afresh."""

    count: int  # the sets of requirements that had been resolved


class Sample(Report):
    """A fleet's size and load at one moment."""

    at: float
    target: int
    ready: int
    busy: int = 0
    queued: int = 0
    requests_per_second: float = 0
    errors_per_second: float = 0
    latency_p50: float | None = None  # seconds
    latency_p95: float | None = None
    latency_is_rough: bool = False  # release 0.1.0 started the balancer, which counts in wide buckets
    # What a pool's running jobs use together, as in `Load`.
    cpus: float | None = None
    memory_mib: float | None = None
    gpus: float | None = None
    gpu_memory_mib: float | None = None


class Event(Report):
    """A line of the event log."""

    at: float
    level: Literal["info", "warning", "error"]
    message: str


class Attempt(Report):
    """One run of a job. A job that is restarted has several attempts."""

    number: int
    replica_ids: tuple[int, ...]  # by node rank
    started_at: float
    ended_at: float | None = None
    exit_code: int | None = None
    reason: str | None = None


class BatchProgress(Report):
    """How far a batch has come, counted in items. The counts include items that an earlier try finished."""

    total: int
    succeeded: int
    failed: int
    running: int
    resumed: int = 0  # the items that an earlier try finished
    cached: int = 0  # the items whose results `cache` has reused; they count as succeeded too
    uses_cache: bool = False  # whether its items were looked up in the cache, or are entered in it
    first_failed_jobs: tuple[int, ...] = ()
    chunk_size: int | None = None
    waiting_jobs: int = 0  # the items, or with `chunk_size` the chunks, that have yet to start
    waiting_reason: str | None = None

    def items_in(self, child: "Job") -> range:
        """Return the indexes of the items that one of the batch's jobs runs."""
        size, chunk = self.chunk_size or 1, child.chunk or 0
        return range(*child.part) if child.part else range(chunk * size, min((chunk + 1) * size, self.total))


class Job(Report):
    """A job, with its status and, once it has ended, its outcome."""

    id: int
    controller_id: str
    name: str | None = None
    kind: JobKind
    workload: bool = False  # its function is a task, callback or connection test of Airflow's
    status: JobStatus
    reason: str | None = None
    queue_position: int | None = None  # counted from 1
    pool: str | None = None  # None for a job with a worker of its own
    pool_id: str | None = None
    priority: int = 0
    resources: str = ""
    warnings: tuple[str, ...] = ()  # what in its spec has no effect, and what went wrong without failing it
    exit_code: int | None = None  # if a signal ended the job, 128 plus the signal's number
    signal: str | None = None
    timed_out: bool = False
    result: JsonValue = None  # left out of listings
    encoded: bool = False  # the result is more than plain JSON, and is in the form of `warmfleet.runtime.values`
    outputs: str | None = None  # "job://ID", if it left files
    cached_from: int | None = None  # the job whose result and outputs it has reused, instead of running
    replica_id: int | None = None
    attempts: int = 0
    history: tuple[Attempt, ...] = ()
    usage: Usage | None = None  # so far, over all its attempts; for a batch, over its items
    batch: BatchProgress | None = None
    parent_id: int | None = None
    chunk: int | None = None  # the index, from 0, of the batch's item or chunk of items that this job runs
    part: tuple[int, int] | None = None  # if its chunk was split: its first item's index, and the one after its last
    owner: Owner | None = None
    work: Work | None = None
    epoch: int = 0
    submitted_at: float
    started_at: float | None = None
    ended_at: float | None = None
    revision: int


class JobDefinition(Report):
    """What a job runs, with its secrets masked. An item has the definition of its batch."""

    setup: str | None = None
    run: str | None = None
    function: str | None = None  # its name
    max_failures: int | None = None  # of a batch


class JobList(Report):
    """One page of jobs. `next`, if set, is the `before` that asks for the following page."""

    jobs: tuple[Job, ...]
    next: int | None = None


class Cancelled(Report):
    """The ids of the jobs that a request cancelled."""

    ids: tuple[int, ...]


class ItemResult(Report):
    """The outcome of one item of a batch."""

    index: int
    status: JobStatus | None  # None: the item never ran
    result: JsonValue = None
    job_id: int | None = None
    reason: str | None = None
    encoded: bool = False  # as in `Job`
    item: JsonValue = None
    item_encoded: bool = False
    outputs: str | None = None  # "job://ID", if its job left files


class ResultPage(Report):
    """One page of a batch's results. `next`, if set, is where the following page starts."""

    items: tuple[ItemResult, ...]
    next: int | None = None


class LogPage(Report):
    """One page of a log: whole characters, from byte `offset` up to `next_offset`.

    `offset` is above the offset that was asked for if log rotation has dropped the bytes in between.
    """

    text: str
    offset: int
    next_offset: int
    size: int  # the log's size so far, in bytes
    complete: bool  # nothing will ever follow this page in this log
    attempt: int | None = None  # in a job's log, the attempt that this page is from
    attempts: int | None = None  # how many attempts the job has made
    job_ended: bool | None = None


class Changes(Report):
    """What changed after the revision that was asked for. `resync` means that this is unknown: read all again."""

    revision: int
    resync: bool = False
    fleets: tuple[str, ...] = ()
    jobs: tuple[int, ...] = ()
    job_logs: tuple[int, ...] = ()
