"""The bodies of the requests that clients send to the controller."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from warmfleet.model.base import Count, Digest, FleetKind, Frozen, Label, Name, Tagged, UpdateMode
from warmfleet.model.identity import Owner, Work
from warmfleet.model.limits import MAX_BATCH_ITEMS, MAX_IDS_PER_QUERY, MAX_JOBS_PER_REQUEST, MAX_WAIT_SECONDS
from warmfleet.model.spec import JobOutputs, Size, Spec, Upload

JobIds = Annotated[tuple[Count, ...], Field(max_length=MAX_JOBS_PER_REQUEST)]


class ApplyFleet(Frozen):
    """Create or update the service or pool that `spec` describes."""

    name: Name
    spec: Spec
    request_id: Label  # the same on every repeat of one call
    # What to do if a fleet has this name already. "same" accepts that fleet only if its spec is identical.
    if_exists: Literal["update", "reuse", "fail", "same"] = "update"
    must_exist: bool = False
    mode: UpdateMode = "rolling"
    promote: bool = True  # False: the version waits behind the preview endpoint
    owner: Owner | None = None  # the DAG run that is asking, if any; an unpromoted version is discarded when it ends
    owned: bool = False  # the whole fleet belongs to `owner`, and is not shared


class RemoveFleet(Frozen):
    """Remove a service or pool."""

    cancel_jobs: bool = False
    purge: bool = False
    owner: Owner | None = None  # if given, a fleet of another run, or of a later generation, is refused


class Resize(Frozen):
    """Change the range in which a fleet scales."""

    min_replicas: Size
    max_replicas: Size | None = None  # None: the same as the minimum


class Prewarm(Frozen):
    """Keep a shared pool awake for `seconds`, and run on its workers the loaders of this DAG's last run there."""

    seconds: Annotated[float, Field(gt=0, le=86_400)]
    deployment: Label
    dag_id: Label
    run_at: float  # when the run is due, which tells one run from the next; the controller does not act on this time
    begun: bool = False  # that time has passed, so nothing more is loaded


class Promote(Frozen):
    """Send a service's traffic to the version that is waiting behind the preview endpoint."""

    version: Count | None = None  # None: whichever version is pending


class Rollback(Frozen):
    """Discard the pending `version` (`None` means whichever is pending), or apply `to_version` as a new version."""

    version: Count | None = None
    to_version: Count | None = None
    keep_size: bool = False  # take the fleet's present size, instead of the size that `to_version` had


class FunctionSource(Frozen):
    """Python source that defines `name` at its top level. Its line 1 is line `first_line` of `filename`.

    A function that uses anything outside its `def` has `code`, which takes the place of `source`. If it has a `source`
    as well, that is enough for an agent of release 0.1.0.
    """

    name: Label
    source: str
    filename: str = "<function>"
    first_line: Annotated[int, Field(ge=1, le=1_000_000)] = 1
    code: str | None = Field(default=None, repr=False)  # as `warmfleet.runtime.building` reads it; kept encrypted
    fingerprint: Digest | None = None  # of what the code says; it decides whether two calls run the same code


class FunctionCall(Frozen):
    """The call `function(*args, **kwargs)`, with one more keyword for the result of each `warm` loader."""

    function: FunctionSource
    args: tuple[JsonValue, ...] = ()
    kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    warm: dict[str, FunctionSource] = Field(default_factory=dict)
    modules: Upload | None = None  # an archive of the user's own modules that the code imports
    masked: tuple[str, ...] = Field(default=(), repr=False)  # text in the code's constants to mask like a secret
    # The seconds that the loaders may take together, which do not count against the job's own limit. None is an hour.
    load_timeout: Annotated[float, Field(gt=0, le=1e9)] | None = None
    encoded: bool = False  # the arguments are in the form of `warmfleet.runtime.values`, and not plain JSON

    @property
    def sources(self) -> tuple[FunctionSource, ...]:
        return self.function, *self.warm.values()


class Workload(Frozen):
    """A task, callback or connection test of Airflow's, which the executor submits. It is a secret of its one job.

    The job's `workdir` is the DAG bundle, its `file_mounts` hold the plugins, and its variables Airflow's options.
    It takes one of a worker's `tasks_per_worker`, is never started again, and does not end with its DAG run.
    """

    body: str = Field(repr=False)  # JSON, which only the worker reads
    token: str = Field(repr=False)  # for Airflow's execution API


class BatchResults(Tagged):
    """Stands for the results of an ended batch's successful items, in order."""

    type: Literal["results"] = "results"
    job_id: Count
    failed_items: bool = False  # stand instead for its items that have not succeeded, whether or not they ran


class Batch(Frozen):
    """Run the job once for each item, or for each chunk of items.

    `items` is a JSON Lines file, or another batch's results. A command finds its item in `$WARMFLEET_ITEM` (a string
    as it is, anything else as JSON), and a function gets the item as its first argument.

    With `chunk_size`, each run gets a list of items instead. If its result is a list of the same length, each item gets
    its own element of that list. Otherwise every item of the chunk gets the whole result.
    """

    items: Annotated[Upload | JobOutputs | BatchResults, Field(discriminator="type")]
    chunk_size: Annotated[int, Field(ge=1, le=MAX_BATCH_ITEMS)] | None = None
    max_concurrency: Annotated[int, Field(ge=1, le=MAX_BATCH_ITEMS)] | None = None
    item_retries: Annotated[int, Field(ge=0, le=1000)] = 0
    item_timeout: Annotated[float, Field(gt=0, le=1e9)] | None = None
    max_failures: Count = 0  # how many items may fail; one more failure stops the batch and fails it
    resume_on_clear: bool = False
    split_failed_chunks: bool = False  # run each half of a failed chunk again, down to single items
    encoded: bool = False  # the items are in the form of `warmfleet.runtime.values`, which only a function can take
    value_uploads: tuple[Digest, ...] = ()  # the uploads that encoded items refer to; the controller fills this in
    # For `cache`: a JSON Lines file with a value for each item, such as the checksum of the file that the item names.
    # An item is reused only if that value is the same too.
    item_versions: Upload | None = None


class Cache(Frozen):
    """Reuse the results of the same work, if it has succeeded before with `cache` in any run of the owner's DAG."""

    max_age: Annotated[float, Field(gt=0, le=1e9)] | None = None  # in seconds since the work was done
    refresh: bool = False  # reuse nothing, and let the new results take the place of the old


class NewJob(Frozen):
    """A job to submit: a command (`spec.run`), a `function`, a `batch` of either, a `workload`, or a reservation.

    A reservation is `RUNNING` while it holds its whole worker, and a cancel releases the worker. `spec.timeout` limits
    each attempt from its start. `deadline_seconds` limits the whole job from now, time in the queue included.
    """

    spec: Spec = Spec()
    function: FunctionCall | None = None
    batch: Batch | None = None
    reserve: bool = False
    workload: Workload | None = None
    name: Name | None = None  # None: the spec's name
    priority: Annotated[int, Field(ge=-1000, le=1000)] | None = None  # None: the spec's priority
    key: Label | None = None  # submitting the same key and spec again returns the same job
    work: Work | None = None  # the task instance that the job belongs to; the request must then have an `owner`
    deadline_seconds: Annotated[float, Field(gt=0, le=1e9)] | None = None
    cache: Cache | None = None
    # What to show in place of the spec's `setup` or `run`, if that holds a secret which is not among the spec's.
    masked_scripts: dict[str, str] | None = None
    rank: Count = 0
    num_jobs: Count = 1


class SubmitJobs(Frozen):
    """Submit jobs, of which all are accepted or none. With no pool or reservation, each gets a worker of its own."""

    jobs: Annotated[tuple[NewJob, ...], Field(min_length=1, max_length=MAX_JOBS_PER_REQUEST)]
    request_id: Label  # the same on every repeat of one call
    repeat: bool = False  # set from the second try on, so that a first try need not search the database
    pool: Name | None = None
    pool_id: Label | None = None  # the pool's id from a handle, which takes precedence over `pool`
    reservation: Count | None = None  # the id of the job that holds the worker
    owner: Owner | None = None


class WaitJobs(Frozen):
    """Wait until all of the jobs have ended or `wait` seconds have passed, and return them as they then are."""

    ids: JobIds
    wait: Annotated[float, Field(ge=0, le=MAX_WAIT_SECONDS)] = 0
    only_ended: bool = False  # leave unfinished jobs out of the answer


class WatchJob(Frozen):
    """Become the job's watcher. The answer has a new `epoch`, and a cancel that names an older epoch is refused."""

    work: Work | None = None  # refused if a later try has taken the job over


class CancelJob(Frozen):
    """Cancel one job."""

    reason: Annotated[str, Field(max_length=2000)] | None = None
    epoch: Count | None = None  # refused if a later watcher has taken the job over
    work: Work | None = None  # refused if a later try has taken the job over


class CancelJobs(Frozen):
    """Cancel the unfinished jobs that match every filter given. At least one filter must be given."""

    ids: JobIds | None = None
    name: Name | None = None
    pool: Name | None = None
    pool_id: Label | None = None
    reason: Annotated[str, Field(max_length=2000)] | None = None


class JobQuery(Frozen):
    """The filters for listing jobs, newest first. They are sent as a query string."""

    pool: Name | None = None
    pool_id: Label | None = None
    name: Name | None = None
    status: Annotated[list[str], Field(max_length=20)] = Field(default_factory=list)
    active: bool | None = None  # True: only unfinished jobs; False: only ended ones
    waiting: bool = False  # only jobs that wait for a worker, and batches with items that do
    batch: Count | None = None  # list the items of this batch; items are otherwise left out
    with_items: bool = False
    deployment: Label | None = None
    dag_id: Label | None = None
    run_id: Label | None = None
    task_id: Label | None = None
    map_index: Annotated[int, Field(ge=-1, le=2**31 - 1)] | None = None
    queue_order: bool = False  # with `pool_id`: list the pool's waiting jobs, next to start first, as one page
    before: Count | None = None  # the previous page's `next`
    limit: Annotated[int, Field(ge=1, le=1000)] = 100


class SearchJobs(JobQuery):
    """A `JobQuery` that is sent as a body, for a caller that may see only some DAGs."""

    dag_ids: Annotated[list[Label], Field(max_length=20_000)] | None = None  # None: any DAG
    unowned: bool = True  # whether jobs of no DAG run match


class RemovedFleetQuery(Frozen):
    """Selects removed fleets. The pools of jobs that had a worker of their own are found only by `id` or `name`."""

    id: list[Label] = Field(default_factory=list, max_length=MAX_IDS_PER_QUERY)
    name: Name | None = None
    kind: FleetKind | None = None
    deployment: Label | None = None
    dag_id: Label | None = None
    run_id: Label | None = None
    before: float | None = None  # for the next page, the `removed_at` of the last fleet on this one
    limit: Annotated[int, Field(ge=1, le=1000)] = 50


class KeepAlive(Frozen):
    """Restart the default lifetime of these fleets, and of these jobs' fleets, since a task still waits on them."""

    fleet_ids: Annotated[tuple[Label, ...], Field(max_length=MAX_JOBS_PER_REQUEST)] = ()
    job_ids: JobIds = ()


class EndOwner(Frozen):
    """Remove what this generation of the run, or an earlier generation, owns, and let it submit nothing more."""

    owner: Owner
    reason: Annotated[str, Field(max_length=2000)] | None = None
