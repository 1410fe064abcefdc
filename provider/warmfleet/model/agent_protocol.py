"""The messages between an agent and the controller, in `POST /v1/agent/exchange`.

An exchange is one request, an `AgentReport`, and its answer, `AgentOrders`. Each side states how things are, not what
changed, so a message may be lost or repeated without harm.

- The agent numbers its exchanges, and acts only on the answer to the latest. The controller ignores an exchange whose
  number is not above the last number that it saw. To report during a long poll, the agent starts a new exchange on
  its second connection, which makes the controller answer the older exchange with `superseded`.
- An answer that is not `superseded` acknowledges every log chunk and ending in its exchange. An exchange that carries
  a chunk or an ending is answered at once, with the next job if there is one.
- `start` lists the attempts that are assigned to this replica and were in neither `running` nor `ended`. Since the
  agent never acts on an older answer, no attempt starts twice, and an attempt that the agent does not list is known
  not to have started.
- `runs` sends short jobs ahead. The agent lists each in `held` until it starts it, and may drop it until then. A run is
  sent only once, so a held attempt that the agent does not list has not started and never will, and is taken back.
- `boot` changes when the controller restarts. The controller cannot tell how old an exchange from another boot is, so
  it takes that exchange's logs and endings, but answers at once and assigns nothing.
- HTTP 410 means that this replica is no longer wanted or known: the agent must stop everything and exit.
- An agent outlives an upgrade of the controller, and ignores the fields that it does not know. So it reports its
  `protocol`, and a job that needs a newer field is never assigned to an agent whose number is below `PROTOCOL`.
"""

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from warmfleet.model.base import Count, Digest, Report, Seconds
from warmfleet.model.limits import MAX_WAIT_SECONDS
from warmfleet.model.requests import FunctionCall, Workload
from warmfleet.model.sessions import CommandState, SessionOrder
from warmfleet.model.spec import Port, ReadinessProbe, Requirements, Upload
from warmfleet.model.usage import Load, Usage

# Raise this, and its twin in `agent/link/exchange.py`, in a release that adds orders which must not be ignored.
PROTOCOL = 1
REPLICA_LOG = "replica"
Text = Annotated[str, Field(max_length=10_000)]


class Machine(Report):
    """The hardware that a replica has, with any container limits applied."""

    pid: Count
    host: Text  # the replica's own address on the network that leads to the controller
    cpus: Annotated[float, Field(gt=0)]
    memory_gib: Annotated[float, Field(gt=0)]
    gpus: tuple[Text, ...] = ()  # ids for CUDA_VISIBLE_DEVICES


class ReplicaState(Report):
    """Whether a replica can take work, as its agent sees it."""

    # A worker is ready once `setup` has passed. A service's replica is ready while its probe passes.
    phase: Literal["starting", "ready", "not_ready", "failed"]
    reason: Text | None = None
    failure: Literal["requirements", "setup", "exited", "initial_delay", "probing"] | None = None
    port: Port | None = None  # where the service answers
    fixed_port: bool = False  # it answers on its declared port, though it shares the machine with other replicas
    warm: tuple[Text, ...] = ()  # the `warm_key` of each resident process that has finished loading
    warnings: tuple[Text, ...] = ()  # about its setup


class LogChunk(Report):
    """A piece of the replica's log or of an attempt's log."""

    stream: Text  # `REPLICA_LOG` or an attempt's key
    offset: Count
    data: str  # base64


class Ending(Report):
    """How an attempt ended.

    The agent sends this once all of the attempt's processes are dead and its outputs are uploaded, with or after the
    last chunk of its log.
    """

    key: Text
    # "failed" is the script's or function's own failure; "error" is Warmfleet's, such as a mount that
    # could not be fetched. "bad_requirements" cannot be resolved, however often that is tried.
    outcome: Literal["succeeded", "failed", "failed_setup", "bad_requirements", "stopped", "timed_out", "error"]
    exit_code: Annotated[int, Field(ge=0, le=1000)] | None = None  # after a signal, 128 plus its number
    signal: Text | None = None
    reason: Text | None = None
    result: str | None = None  # JSON text
    encoded: bool = False  # the result is in the form of `warmfleet.runtime.values`
    outputs: Digest | None = None
    failed_loading: bool = False  # a warm loader failed or ran out of time, so the function was not called
    warnings: tuple[Text, ...] = ()  # these are in its log too
    usage: Usage | None = None
    seconds: Seconds | None = None  # for how long it occupied the worker


class LiveUsage(Report):
    """What a running attempt has used so far, and what it is using now."""

    total: Usage
    load: Load


class AgentReport(Report):
    """The agent's half of an exchange: the state of its replica and of its attempts."""

    number: Count
    session: Text  # random for each agent process
    protocol: Count = 0  # release 0.1.0 sends none
    boot: Count | None = None  # from the last answer
    wait: Annotated[float, Field(ge=0, le=MAX_WAIT_SECONDS)] = 0  # how long the answer may be held back
    configured: bool = False  # whether the agent has received its `ReplicaPlan`
    machine: Machine
    state: ReplicaState
    running: tuple[Text, ...] = ()  # keys of attempts that have been started and are not in `ended`
    held: tuple[Text, ...] = ()  # keys of attempts that came in a run, and have not been started
    usage: dict[Text, LiveUsage] = Field(default_factory=dict)  # by key, of the attempts that have been sampled
    sessions: dict[Text, CommandState] = Field(default_factory=dict)  # by id
    logs: tuple[LogChunk, ...] = ()
    ended: tuple[Ending, ...] = ()


class Scripts(Report):
    """The scripts to run, with the files and variables that they need."""

    resolution: str | None = None  # stands for the requirements, which the agent asks for with a `LockQuestion`
    setup: str | None = None
    run: str | None = None
    workdir: Upload | None = None
    file_mounts: dict[str, Upload] = Field(default_factory=dict)
    envs: dict[str, str] = Field(default_factory=dict)  # the user's, and the controller's WARMFLEET_* and SKYPILOT_*
    secrets: dict[str, str] = Field(default_factory=dict)  # variables whose values are masked in logs


class ServicePlan(Report):
    """Where a service's server listens, and how the agent probes it."""

    port: Port  # the port that the spec declares
    probe: ReadinessProbe


class ReplicaPlan(Scripts):
    """What a replica does once, when it starts. A pool's worker has no `run` and no `service`."""

    service: ServicePlan | None = None
    stop_grace_seconds: float = 10  # the time between SIGTERM and SIGKILL
    # On a shared machine, a service is offered a free port in $WARMFLEET_PORT and $PORT instead of its declared port.
    shared_machine: bool


class Assignment(Scripts):
    """An order to run one attempt of a job, or one node's part of the attempt.

    Its variables are added to the replica's variables. The agent adds `WARMFLEET_RESULT` and `WARMFLEET_OUTPUTS`.
    """

    key: str  # "JOB.ATTEMPT.RANK"
    kind: Literal["command", "function", "workload"]
    workload: Workload | None = None
    function: FunctionCall | None = None
    warm_key: str | None = None  # calls with the same key may share a resident process
    item: tuple[JsonValue] | None = None  # a batch's item, to go before the function's `args`
    item_encoded: bool = False  # the item is in the form of `warmfleet.runtime.values`
    gpus: tuple[str, ...] | None = None  # for CUDA_VISIBLE_DEVICES; None leaves it as it is
    timeout: float | None = None  # seconds from now, not counting the time that warm loaders take
    load_timeout: float | None = None  # the seconds that warm loaders may take
    memory_limit_mib: float | None = None  # the attempt fails as soon as it is seen to hold more


class JobPart(Report):
    """What tells a job's assignment from those of the other jobs in its run. Its variables are added to theirs."""

    key: str
    envs: dict[str, str]
    resolution: str | None = None
    item: tuple[JsonValue] | None = None


class Run(Report):
    """Attempts to start one at a time, after those that the lane already has."""

    lane: str  # the key of the attempt that opened the lane, which came in `start`
    hold_seconds: float  # the agent drops those that it has not started by then
    common: Assignment
    jobs: tuple[JobPart, ...]


class AgentOrders(Report):
    """The controller's half of an exchange: what the agent must start and stop."""

    number: int
    boot: int
    superseded: bool = False
    plan: ReplicaPlan | None = None  # sent until the agent reports that it is configured
    start: tuple[Assignment, ...] = ()
    runs: tuple[Run, ...] = ()
    recall: tuple[str, ...] = ()  # held attempts to drop, unless they have started meanwhile
    # The keys of attempts to stop. A key is sent until its attempt ends, but only a new key cuts a long poll short.
    stop: tuple[str, ...] = ()
    overdue: tuple[str, ...] = ()  # attempts past their time limit, to stop unless they are only sending outputs
    sessions: tuple[SessionOrder, ...] = ()
    lifetime: float | None = None  # seconds from now, after which the agent stops everything and exits


class LockQuestion(Report):
    """The body of `POST /v1/agent/lock`, which asks for the lock of a resolution, and may offer one."""

    resolution: Text
    platform: Text  # the worker's Python, system and C library
    lock: Annotated[str, Field(max_length=10_000_000)] | None = None  # in the format of `requirements.txt`


class LockAnswer(Report):
    """The lock that every worker of that platform must install. If there is none yet, the agent makes one."""

    requirements: Requirements
    lock: str | None = None
    preferred: str = ""  # another platform's lock, whose versions the agent keeps where it can
