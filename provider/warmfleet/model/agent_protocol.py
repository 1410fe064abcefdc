"""The exchange between an agent and the controller: `POST /v1/agent/exchange`.

Each side states how things are, not what changed, so a message may be lost or repeated freely.

- The agent numbers its exchanges. It acts only on the answer to its latest one; the controller ignores an exchange
  whose number is not above the last that it saw. To speak during a long poll, the agent starts a new exchange on
  its second connection, which makes the controller answer the old one with `superseded`.
- An answer that is not `superseded` acknowledges every log chunk and ending in its exchange. An exchange that carries
  any is answered at once, with the next job if there is one.
- `start` lists what is assigned here and was in neither `running` nor `ended`. Since an older answer is never acted
  on, no attempt starts twice, and one that the agent does not list is known not to have started.
- `boot` changes when the controller restarts. An exchange that names another boot has its logs and endings taken, but
  is answered at once and assigns nothing, as the controller cannot tell how old it is.
- HTTP 410 means that this replica is no longer wanted or known: stop everything and exit.
"""

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from warmfleet.model.base import Count, Digest, Report
from warmfleet.model.limits import MAX_WAIT_SECONDS
from warmfleet.model.requests import FunctionCall
from warmfleet.spec.models import Port, ReadinessProbe, Upload

REPLICA_LOG = "replica"
Text = Annotated[str, Field(max_length=10_000)]


class Machine(Report):
    """What the replica has, container limits included."""

    pid: Count
    host: Text  # its address on the route to the controller
    cpus: Annotated[float, Field(gt=0)]
    memory_gib: Annotated[float, Field(gt=0)]
    gpus: tuple[Text, ...] = ()  # ids for CUDA_VISIBLE_DEVICES


class ReplicaState(Report):
    # A worker is ready once `setup` has passed; a service's replica while its probe passes.
    phase: Literal["starting", "ready", "not_ready", "failed"]
    reason: Text | None = None
    failure: Literal["setup", "exited", "initial_delay", "probing"] | None = None
    port: Port | None = None  # where the service answers
    fixed_port: bool = False  # that is its declared port, on a machine shared with other replicas
    warm: tuple[Text, ...] = ()  # the `warm_key` of each resident process that has loaded


class LogChunk(Report):
    stream: Text  # `REPLICA_LOG` or an attempt's key
    offset: Count
    data: str  # base64


class Ending(Report):
    """Sent once every descendant is dead and the outputs are uploaded, with or after the last of its log."""

    key: Text
    # "failed" is the script's or function's own failure; "error" is ours, such as a mount that could not be fetched.
    outcome: Literal["succeeded", "failed", "failed_setup", "stopped", "timed_out", "error"]
    exit_code: Annotated[int, Field(ge=0, le=1000)] | None = None  # 128 plus the number, for a signal
    signal: Text | None = None
    reason: Text | None = None
    result: str | None = None  # JSON text
    outputs: Digest | None = None


class AgentReport(Report):
    number: Count
    session: Text  # random for each agent process
    boot: Count | None = None  # from the last answer
    wait: Annotated[float, Field(ge=0, le=MAX_WAIT_SECONDS)] = 0
    configured: bool = False  # it has its `ReplicaPlan`
    machine: Machine
    state: ReplicaState
    running: tuple[Text, ...] = ()  # keys of attempts that have been started and are not in `ended`
    logs: tuple[LogChunk, ...] = ()
    ended: tuple[Ending, ...] = ()


class Scripts(Report):
    setup: str | None = None
    run: str | None = None
    workdir: Upload | None = None
    file_mounts: dict[str, Upload] = Field(default_factory=dict)
    envs: dict[str, str] = Field(default_factory=dict)  # the user's, and the WARMFLEET_ and SKYPILOT_ ones known here
    secrets: dict[str, str] = Field(default_factory=dict)  # also variables, and masked in logs


class ServicePlan(Report):
    port: Port  # the declared one
    probe: ReadinessProbe


class ReplicaPlan(Scripts):
    """What a replica does once. A worker has no `run` and no `service`."""

    service: ServicePlan | None = None
    stop_grace_seconds: float = 10  # from TERM to KILL
    shared_machine: bool  # so a service is offered a free port in $WARMFLEET_PORT and $PORT, not its declared one


class Assignment(Scripts):
    """One node of one attempt. Its variables go on top of the replica's; the agent adds RESULT and OUTPUTS."""

    key: str  # "JOB.ATTEMPT.RANK"
    kind: Literal["command", "function"]
    function: FunctionCall | None = None
    warm_key: str | None = None  # calls with the same key may share a resident process
    item: tuple[JsonValue] | None = None  # a batch's item, to go before the function's `args`
    gpus: tuple[str, ...] | None = None  # for CUDA_VISIBLE_DEVICES; None leaves it as it is
    timeout: float | None = None  # seconds from now


class AgentOrders(Report):
    number: int
    boot: int
    superseded: bool = False
    plan: ReplicaPlan | None = None  # until the agent says that it is configured
    start: tuple[Assignment, ...] = ()
    stop: tuple[str, ...] = ()  # sent until they end, though only a new one cuts a long poll short
    overdue: tuple[str, ...] = ()  # past their time limit: stop them, unless they are only sending outputs
    lifetime: float | None = None  # seconds from now, after which the agent stops everything and exits
