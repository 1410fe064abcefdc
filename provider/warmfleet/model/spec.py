"""The models of a spec that has been read: each thing has one spelling, and variables are filled in.

A field's name, type, default and bounds stand only here. `warmfleet.spec.sections.schema` derives from them how the
field is read from YAML and written back, so adding a field to a model also adds it to the YAML format. Clients send
these models to the controller, which relies on their bounds.
"""

from enum import Enum, auto
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from warmfleet.model.base import Count, Digest, Frozen, Name, Seconds, Tagged
from warmfleet.model.limits import MAX_ALTERNATIVES, MAX_QUANTITY, MAX_REPLICAS

DEFAULT_TASKS_PER_WORKER = 16
MAX_TASKS_PER_WORKER = 1000


class InYaml(Enum):
    """A note on how a field is written in YAML, for what its name and type do not say. Pydantic ignores it."""

    TIME = auto()  # a number of seconds, or a time such as 30m
    SHORTHAND = auto()  # a lone value may stand for the whole map, and then sets this field
    UNDER_RESOURCES = auto()  # the key stands under `resources`, and all alternatives must agree on it
    UNDER_REPLICA_POLICY = auto()  # in a service the key stands under `replica_policy`; a pool has no such level
    NO_KEY = auto()  # no key has this name: the value is worked out from other keys, or set later


SpecKind = Literal["service", "pool", "job"]
BackendName = Literal["local", "kubernetes", "skypilot"]
Port = Annotated[int, Field(ge=1, le=65535)]
Size = Annotated[int, Field(ge=0, le=MAX_REPLICAS)]  # a number of replicas
Positive = Annotated[float, Field(gt=0, le=MAX_QUANTITY)]
Price = Annotated[float, Field(ge=0, le=MAX_QUANTITY)]  # US dollars
Duration = Annotated[Positive, InYaml.TIME]  # seconds, above zero
Delay = Annotated[Seconds, InYaml.TIME]  # seconds, zero included


class Infra(Frozen):
    """Where replicas run. A part that is `None` may be anything. On Kubernetes, `region` is the context."""

    cloud: str | None = None
    region: str | None = None
    zone: str | None = None

    @property
    def backend(self) -> BackendName | None:
        """The backend that serves this cloud, or `None` to use the controller's default."""
        if self.cloud is None:
            return None
        return "local" if self.cloud == "local" else "kubernetes" if self.cloud == "kubernetes" else "skypilot"

    def __str__(self) -> str:
        return (
            "/".join(part or "*" for part in (self.cloud, self.region, self.zone)).removesuffix("/*").removesuffix("/*")
        )


class Cpus(Frozen):
    """A request for CPUs."""

    count: Positive
    at_least: bool = False  # written `4+`: more will do as well


class Memory(Frozen):
    """A request for memory."""

    gib: Positive
    at_least: bool = False  # written `16+`: more will do as well
    per_cpu: bool = False  # written `4x`: `gib` is for each CPU


class Accelerator(Frozen):
    """A request for GPUs, or other accelerators, of one type. A fraction asks for a share of one."""

    name: str
    count: Annotated[float, Field(gt=0, le=4096)] = 1

    def __str__(self) -> str:
        return f"{self.name}:{self.count:g}"


class Resources(Frozen):
    """One alternative of what a replica or job may run on, with a single place and at most one accelerator type."""

    infra: Infra = Infra()
    cpus: Cpus | None = None
    memory: Memory | None = None
    accelerator: Annotated[Accelerator | None, InYaml.NO_KEY] = None  # one of those listed under `accelerators`
    use_spot: bool = False
    hourly_cost: Price | None = Field(default=None, repr=False)  # of one replica; only for estimates of cost
    image_id: str | dict[str, str] | None = None  # one image, or an image for each region
    ports: tuple[tuple[Port, Port], ...] = ()  # ranges, each from its first port to its last
    # The keys that only a backend interprets, such as `disk_size` and `labels`, as they were written.
    hardware: Annotated[dict[str, JsonValue], InYaml.NO_KEY] = Field(default_factory=dict)


class JobRecovery(Frozen):
    """When a job is started again after it has lost its worker or has failed."""

    strategy: Annotated[Literal["eager_next_region", "failover", "none"], InYaml.SHORTHAND] = "eager_next_region"
    max_restarts_on_errors: Annotated[int, Field(ge=0, le=1000)] = 0
    recover_on_exit_codes: tuple[int, ...] = ()


class LocalPath(Tagged):
    """A file or folder on the caller's machine. The client turns it into an `Upload`; the controller never reads it."""

    type: Literal["local"] = "local"
    path: str  # as the user wrote it
    spec_folder: str | None = None  # a relative path is tried here first, then in the current folder


class GitRepository(Tagged):
    """A git repository, which the client fetches and turns into an `Upload`."""

    type: Literal["git"] = "git"
    url: str
    ref: str | None = None


class JobOutputs(Tagged):
    """The files that a job left, written `job://ID` or `job://ID/path`. The controller turns this into an `Upload`."""

    type: Literal["job"] = "job"
    job_id: Count
    path: str = ""


class Upload(Tagged):
    """A tar archive in the controller's file store. `path` picks one file or folder in it; empty means all of it."""

    type: Literal["upload"] = "upload"
    digest: Digest
    path: str = ""


class Bucket(Tagged):
    """A bucket's URL or a storage map, which is passed to the SkyPilot backend as it was written."""

    type: Literal["bucket"] = "bucket"
    storage: str | dict[str, JsonValue]


# Where the files of a workdir or a mount come from.
Source = Annotated[LocalPath | GitRepository | JobOutputs | Upload | Bucket, Field(discriminator="type")]


class Requirements(Frozen):
    """The packages of a Python environment, as a list gave them or as the client has read them from a file."""

    lines: tuple[str, ...] = ()  # in the format of `requirements.txt`; if there are none, `project` lists the packages
    constraints: tuple[str, ...] = ()  # limits on the versions of packages, which do not ask for those packages
    project: str | None = None  # the text of a `pyproject.toml`
    complete: bool = False  # `lines` come from a lock, and so hold every dependency with its version


class ReadinessProbe(Frozen):
    """The HTTP request that tells whether a service's replica can take traffic."""

    path: Annotated[str, InYaml.SHORTHAND] = "/"
    post_data: JsonValue = None  # a body, which makes the request a POST
    headers: dict[str, str] = Field(default_factory=dict)
    initial_delay_seconds: Delay = 1200  # the deadline for becoming ready, not a wait
    timeout_seconds: Duration = 15  # for one request
    endpoint_probe_interval_seconds: Duration = 10
    consecutive_failure_threshold_timeout: Delay = 180  # how long a replica may keep failing before it is replaced


class LoadBalancer(Frozen):
    """The options of the balancer in front of a service's replicas."""

    stream_timeout_seconds: Duration = 120
    port: Port | None = None  # None: the controller picks a port
    auth_token: str | None = Field(default=None, repr=False)  # the bearer token that requests must carry
    max_body_mb: Positive | None = None
    drain_timeout_seconds: Delay = 120  # how long a replica that is being removed may take to finish its requests


class UpdatePolicy(Frozen):
    """How fast an update may replace a service's replicas."""

    max_surge: Size | None = None  # how many replicas may exist beyond the target; None: as many as the target
    max_unavailable: Size = 0  # how far the number of ready replicas may fall below the target
    progress_deadline_seconds: Duration | None = None


class Tls(Frozen):
    """The balancer's private key and certificate. The client reads the two files into the `_pem` fields."""

    keyfile: LocalPath
    certfile: LocalPath
    key_pem: Annotated[str | None, InYaml.NO_KEY] = Field(default=None, repr=False)
    cert_pem: Annotated[str | None, InYaml.NO_KEY] = Field(default=None, repr=False)


class FleetSection(Frozen):
    """The fields that `service` and `pool` share. A delay of `None` means the default for that kind of fleet."""

    min_replicas: Annotated[Size, InYaml.UNDER_REPLICA_POLICY] = 1  # a pool's YAML says `min_workers`
    max_replicas: Annotated[Size, InYaml.UNDER_REPLICA_POLICY] = 1  # a pool's YAML says `max_workers`
    upscale_delay_seconds: Annotated[Delay | None, InYaml.UNDER_REPLICA_POLICY] = None
    downscale_delay_seconds: Annotated[Delay | None, InYaml.UNDER_REPLICA_POLICY] = None
    idle_timeout: Duration | None = None  # the fleet shrinks to zero once it has been idle for this long
    max_lifetime: Duration | None = None  # the fleet is removed after this long


class PoolSection(FleetSection):
    """The `pool` section: how many workers a pool has, and when that number changes."""

    queue_length_threshold: Count | None = None
    # How many of the executor's tasks share a worker.
    tasks_per_worker: Annotated[int, Field(ge=1, le=MAX_TASKS_PER_WORKER)] = DEFAULT_TASKS_PER_WORKER


class ServiceSection(FleetSection):
    """The `service` section: how a service is probed, scaled, balanced and updated."""

    port: Annotated[Port, InYaml.NO_KEY]  # where replicas take traffic, from `service.ports` or `resources.ports`
    readiness_probe: ReadinessProbe = ReadinessProbe()
    num_overprovision: Annotated[Size, InYaml.UNDER_REPLICA_POLICY] = 0  # replicas beyond what the traffic needs
    # One number, or a number for each accelerator.
    target_qps_per_replica: Annotated[Positive | dict[str, Positive] | None, InYaml.UNDER_REPLICA_POLICY] = None
    target_concurrency_per_replica: Annotated[Positive | None, InYaml.UNDER_REPLICA_POLICY] = None
    base_ondemand_fallback_replicas: Annotated[Size, InYaml.UNDER_REPLICA_POLICY] = 0
    dynamic_ondemand_fallback: Annotated[bool, InYaml.UNDER_REPLICA_POLICY] = False
    spot_placer: Annotated[Literal["dynamic_fallback"] | None, InYaml.UNDER_REPLICA_POLICY] = None
    load_balancing_policy: Literal["least_load", "round_robin", "instance_aware_least_load"] = "least_load"
    load_balancer: LoadBalancer = LoadBalancer()
    update: UpdatePolicy = UpdatePolicy()
    tls: Tls | None = None


class Spec(Frozen):
    """What to run and where: a service if it has `service`, a pool if it has `pool`, and otherwise a job."""

    name: Name | None = None
    requirements: Requirements | LocalPath | None = None  # the client reads a path into `Requirements`
    requirements_max_age: Delay | None = None  # None: `policy.resolutions.DEFAULT_MAX_AGE_SECONDS`
    setup: str | None = None
    run: str | None = None
    workdir: Source | None = None
    file_mounts: dict[str, Source] = Field(default_factory=dict)  # by destination
    envs: dict[str, str] = Field(default_factory=dict)
    secrets: dict[str, str] = Field(default_factory=dict, repr=False)
    num_nodes: Annotated[int, Field(ge=1, le=MAX_REPLICAS)] = 1
    volumes: dict[str, JsonValue] = Field(default_factory=dict)  # passed to the backend
    config: dict[str, JsonValue] = Field(default_factory=dict)  # passed to the backend
    timeout: Duration | None = None  # the time limit of each attempt of a job
    # A factory, as pydantic would deep-copy a plain default each time that a job starts.
    resources: Annotated[tuple[Resources, ...], Field(min_length=1, max_length=MAX_ALTERNATIVES)] = Field(
        default_factory=lambda: (Resources(),)
    )
    resources_ordered: Annotated[bool, InYaml.NO_KEY] = False  # whether an earlier alternative is preferred
    priority: Annotated[int, Field(ge=-1000, le=1000), InYaml.UNDER_RESOURCES] = 0  # higher goes first
    enforce_memory: Annotated[bool, InYaml.UNDER_RESOURCES] = False  # a job that passes its `memory` is stopped
    job_recovery: Annotated[JobRecovery, InYaml.UNDER_RESOURCES] = JobRecovery()
    service: ServiceSection | None = None
    pool: PoolSection | None = None
    # A fleet's YAML as the user wrote it, with secret values masked.
    text: Annotated[str, InYaml.NO_KEY] = Field(default="", repr=False)
    warnings: Annotated[tuple[str, ...], InYaml.NO_KEY] = ()  # about what was written but has no effect
    filled_in: Annotated[tuple[str, ...], InYaml.NO_KEY] = ()  # the variables whose values have been filled in

    def without_prices(self) -> "Spec":
        """Return the spec as far as it bears on what runs. A new price changes neither a replica nor a result."""
        if all(each.hourly_cost is None for each in self.resources):
            return self
        unpriced = tuple(each.model_copy(update={"hourly_cost": None}) for each in self.resources)
        return self.model_copy(update={"resources": unpriced})

    @property
    def tasks_per_worker(self) -> int:
        return self.pool.tasks_per_worker if self.pool else DEFAULT_TASKS_PER_WORKER

    @property
    def read_requirements(self) -> Requirements | None:
        """The requirements, unless they are still the path of a file."""
        return self.requirements if isinstance(self.requirements, Requirements) else None

    @property
    def kind(self) -> SpecKind:
        return "service" if self.service else "pool" if self.pool else "job"
