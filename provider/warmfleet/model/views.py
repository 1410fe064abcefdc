"""What the controller answers. Times are seconds since the epoch. Nothing here holds a secret."""

from typing import Literal

from pydantic import JsonValue

from warmfleet.model.base import FleetKind, JobKind, Report, UpdateMode
from warmfleet.model.identity import Owner, Work
from warmfleet.model.statuses import FleetStatus, JobStatus, ReplicaStatus, VersionStatus

# A job's log brackets the output of `setup` with these lines.
SETUP_BEGINS = "[warmfleet] setup begins"
SETUP_ENDS = "[warmfleet] setup ends"


class ErrorBody(Report):
    code: str
    message: str


class ControllerInfo(Report):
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


class Replica(Report):
    id: int
    name: str  # as its backend knows it
    status: ReplicaStatus
    reason: str | None = None
    version: int
    gone: bool = False  # confirmed stopped; listed only in `Fleet.past_replicas`
    backend: str
    infra: str
    resources: str
    spot: bool = False
    used_by: tuple[int, ...] = ()  # job ids
    pid: int | None = None  # its agent's, on `local`
    address: str | None = None  # host:port, for a service
    created_at: float
    ready_at: float | None = None
    ended_at: float | None = None


class Version(Report):
    number: int
    status: VersionStatus
    reason: str | None = None
    log_tail: str = ""  # of the replica that made it fail
    mode: UpdateMode
    gated: bool = False
    owner: Owner | None = None
    created_at: float


class VersionDetail(Version):
    text: str  # the YAML as the user wrote it
    spec: dict[str, JsonValue]


class Fleet(Report):
    id: str
    controller_id: str
    name: str
    kind: FleetKind
    status: FleetStatus
    reason: str | None = None
    log_tail: str = ""  # of the replica that `reason` is about
    registered: bool
    ready: bool  # the wanted version has its minimum, which for a sleeping fleet is zero
    removing: bool = False
    version: int  # the wanted one
    live_version: int | None = None
    active_versions: tuple[int, ...] = ()  # those with a ready replica
    versions: tuple[Version, ...] = ()  # the latest, oldest first
    endpoint: str | None = None
    preview_endpoint: str | None = None  # only while a gated version is pending
    replicas: tuple[Replica, ...] = ()  # all that exist; those that count towards the size come first
    past_replicas: tuple[Replica, ...] = ()  # the latest that are gone, whose logs can still be read
    ready_replicas: int
    target: int
    min_replicas: int
    max_replicas: int
    policy: str  # in words
    requested_resources: str
    text: str = ""  # the wanted version's YAML as the user wrote it
    warnings: tuple[str, ...] = ()
    queued_jobs: int = 0
    running_jobs: int = 0
    owner: Owner | None = None
    one_off_job: int | None = None  # set on the pool made for a job that named none
    created_at: float
    ready_at: float | None = None
    expires_at: float | None = None
    revision: int


class Applied(Report):
    fleet: Fleet
    version: int  # the version that this call made or found
    changed: bool


class Removal(Report):
    name: str
    gone: bool  # else watch the fleet until it is not found
    leaked: tuple[str, ...] = ()  # what a purge could not confirm as stopped


class Sample(Report):
    at: float
    target: int
    ready: int
    busy: int = 0
    queued: int = 0
    requests_per_second: float = 0
    errors_per_second: float = 0
    latency_p50: float | None = None  # seconds
    latency_p95: float | None = None


class Event(Report):
    at: float
    level: Literal["info", "warning", "error"]
    message: str


class Attempt(Report):
    number: int
    replica_ids: tuple[int, ...]  # by node rank
    started_at: float
    ended_at: float | None = None
    exit_code: int | None = None
    reason: str | None = None


class BatchProgress(Report):
    """Counted in items, including those that an earlier try finished (`resumed`)."""

    total: int
    succeeded: int
    failed: int
    running: int
    resumed: int = 0
    first_failed_jobs: tuple[int, ...] = ()


class Job(Report):
    id: int
    controller_id: str
    name: str | None = None
    kind: JobKind
    status: JobStatus
    reason: str | None = None
    queue_position: int | None = None  # from 1
    pool: str | None = None  # None for a job with a worker of its own
    pool_id: str | None = None
    priority: int = 0
    resources: str = ""
    warnings: tuple[str, ...] = ()  # what in its spec has no effect
    exit_code: int | None = None  # 128 plus the number, if a signal ended it
    signal: str | None = None
    timed_out: bool = False
    result: JsonValue = None  # left out of listings
    outputs: str | None = None  # "job://ID", if it left files
    replica_id: int | None = None
    attempts: int = 0
    history: tuple[Attempt, ...] = ()
    batch: BatchProgress | None = None
    parent_id: int | None = None
    chunk: int | None = None  # which of its batch's items, or chunks of items, it runs, from 0
    owner: Owner | None = None
    work: Work | None = None
    epoch: int = 0
    submitted_at: float
    started_at: float | None = None
    ended_at: float | None = None
    revision: int


class JobList(Report):
    jobs: tuple[Job, ...]
    next: int | None = None


class Cancelled(Report):
    ids: tuple[int, ...]


class ItemResult(Report):
    index: int
    status: JobStatus | None  # None: it never ran
    result: JsonValue = None
    job_id: int | None = None
    reason: str | None = None


class ResultPage(Report):
    items: tuple[ItemResult, ...]
    next: int | None = None


class LogPage(Report):
    """Whole characters of one log, from byte `offset` up to `next_offset`.

    `offset` is above the one asked for if rotation has dropped what lay between.
    """

    text: str
    offset: int
    next_offset: int
    size: int  # of the log so far
    complete: bool  # nothing will ever follow this page in this log
    attempt: int | None = None  # of a job
    attempts: int | None = None  # how many the job has made
    job_ended: bool | None = None


class Changes(Report):
    """What changed after the revision asked for. With `resync`, that is not known: read everything again."""

    revision: int
    resync: bool = False
    fleets: tuple[str, ...] = ()
    jobs: tuple[int, ...] = ()
    job_logs: tuple[int, ...] = ()
