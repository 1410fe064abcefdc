"""A spec after reading: one spelling for each thing, variables filled in, alternatives written out.

These models are also the wire format, so they hold the bounds that the controller relies on.
"""

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from warmfleet.model.base import Count, Digest, Frozen, Name, Seconds, Tagged
from warmfleet.model.limits import MAX_REPLICAS

SpecKind = Literal["service", "pool", "job"]
BackendName = Literal["local", "kubernetes", "skypilot"]
Port = Annotated[int, Field(ge=1, le=65535)]
Size = Annotated[int, Field(ge=0, le=MAX_REPLICAS)]
Positive = Annotated[float, Field(gt=0, le=1e9)]


class Infra(Frozen):
    """Where to run. `None` means any. On Kubernetes, `region` is the context."""

    cloud: str | None = None
    region: str | None = None
    zone: str | None = None

    @property
    def backend(self) -> BackendName | None:
        if self.cloud is None:
            return None
        return "local" if self.cloud == "local" else "kubernetes" if self.cloud == "kubernetes" else "skypilot"

    def __str__(self) -> str:
        return (
            "/".join(part or "*" for part in (self.cloud, self.region, self.zone)).removesuffix("/*").removesuffix("/*")
        )


class Cpus(Frozen):
    count: Positive
    at_least: bool = False


class Memory(Frozen):
    gib: Positive
    at_least: bool = False
    per_cpu: bool = False


class Accelerator(Frozen):
    name: str
    count: Annotated[float, Field(gt=0, le=4096)] = 1

    def __str__(self) -> str:
        return f"{self.name}:{self.count:g}"


class Resources(Frozen):
    """One alternative: a single place and at most one accelerator type."""

    infra: Infra = Infra()
    cpus: Cpus | None = None
    memory: Memory | None = None
    accelerator: Accelerator | None = None
    use_spot: bool = False
    image_id: str | dict[str, str] | None = None
    ports: tuple[tuple[Port, Port], ...] = ()  # inclusive ranges
    hardware: dict[str, JsonValue] = Field(default_factory=dict)  # `disk_size`, `labels` and the like, as written


class JobRecovery(Frozen):
    strategy: Literal["eager_next_region", "failover", "none"] = "eager_next_region"
    max_restarts_on_errors: Annotated[int, Field(ge=0, le=1000)] = 0
    recover_on_exit_codes: tuple[int, ...] = ()


class LocalPath(Tagged):
    """On the caller's machine. The client turns it into an `Upload`; the controller never reads one."""

    type: Literal["local"] = "local"
    path: str  # as written
    spec_folder: str | None = None  # tried before the current folder


class GitRepository(Tagged):
    """Fetched by the client, which turns it into an `Upload`."""

    type: Literal["git"] = "git"
    url: str
    ref: str | None = None


class JobOutputs(Tagged):
    """`job://ID` or `job://ID/path`. The controller turns it into an `Upload`."""

    type: Literal["job"] = "job"
    job_id: Count
    path: str = ""


class Upload(Tagged):
    """A tar archive in the controller's file store. `path` picks one file or folder in it; empty means all of it."""

    type: Literal["upload"] = "upload"
    digest: Digest
    path: str = ""


class Bucket(Tagged):
    """A bucket URL or storage map, as written, for the SkyPilot backend."""

    type: Literal["bucket"] = "bucket"
    storage: str | dict[str, JsonValue]


Source = Annotated[LocalPath | GitRepository | JobOutputs | Upload | Bucket, Field(discriminator="type")]


class ReadinessProbe(Frozen):
    path: str = "/"
    post_data: JsonValue = None
    headers: dict[str, str] = Field(default_factory=dict)
    initial_delay_seconds: Seconds = 1200
    timeout_seconds: Positive = 15
    endpoint_probe_interval_seconds: Positive = 10
    consecutive_failure_threshold_timeout: Seconds = 180


class LoadBalancer(Frozen):
    stream_timeout_seconds: Positive = 120
    port: Port | None = None
    auth_token: str | None = Field(default=None, repr=False)
    max_body_mb: Positive | None = None
    drain_timeout_seconds: Seconds = 120


class UpdatePolicy(Frozen):
    max_surge: Size | None = None  # None: as many as the target
    max_unavailable: Size = 0
    progress_deadline_seconds: Positive | None = None


class Tls(Frozen):
    """The client reads the two files into the `_pem` fields."""

    keyfile: LocalPath
    certfile: LocalPath
    key_pem: str | None = Field(default=None, repr=False)
    cert_pem: str | None = Field(default=None, repr=False)


class FleetSection(Frozen):
    """What `service` and `pool` have in common. A delay of `None` means the kind's default."""

    min_replicas: Size = 1
    max_replicas: Size = 1
    upscale_delay_seconds: Seconds | None = None
    downscale_delay_seconds: Seconds | None = None
    idle_timeout: Positive | None = None
    max_lifetime: Positive | None = None


class PoolSection(FleetSection):
    queue_length_threshold: Count | None = None


class ServiceSection(FleetSection):
    port: Port
    readiness_probe: ReadinessProbe = ReadinessProbe()
    num_overprovision: Size = 0
    target_qps_per_replica: Positive | dict[str, Positive] | None = None
    target_concurrency_per_replica: Positive | None = None
    base_ondemand_fallback_replicas: Size = 0
    dynamic_ondemand_fallback: bool = False
    spot_placer: Literal["dynamic_fallback"] | None = None
    load_balancing_policy: Literal["least_load", "round_robin", "instance_aware_least_load"] = "least_load"
    load_balancer: LoadBalancer = LoadBalancer()
    update: UpdatePolicy = UpdatePolicy()
    tls: Tls | None = None


class Spec(Frozen):
    name: Name | None = None
    setup: str | None = None
    run: str | None = None
    workdir: Source | None = None
    file_mounts: dict[str, Source] = Field(default_factory=dict)
    envs: dict[str, str] = Field(default_factory=dict)
    secrets: dict[str, str] = Field(default_factory=dict, repr=False)
    num_nodes: Annotated[int, Field(ge=1, le=MAX_REPLICAS)] = 1
    volumes: dict[str, JsonValue] = Field(default_factory=dict)
    config: dict[str, JsonValue] = Field(default_factory=dict)
    timeout: Positive | None = None
    resources: Annotated[tuple[Resources, ...], Field(min_length=1, max_length=1000)] = (Resources(),)
    resources_ordered: bool = False  # else any of them
    priority: Annotated[int, Field(ge=-1000, le=1000)] = 0
    job_recovery: JobRecovery = JobRecovery()
    service: ServiceSection | None = None
    pool: PoolSection | None = None
    text: str = Field(default="", repr=False)  # a fleet's YAML as the user wrote it, with secret values masked
    warnings: tuple[str, ...] = ()
    filled_in: tuple[str, ...] = ()  # the variables whose values have been filled in

    @property
    def kind(self) -> SpecKind:
        return "service" if self.service else "pool" if self.pool else "job"
