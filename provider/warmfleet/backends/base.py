"""The interface of a backend. `tests/backends/contract.py` tests every backend against it."""

import builtins
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from warmfleet.backends.endpoints import EndpointHost
from warmfleet.backends.endpoints import Handle as Handle
from warmfleet.home import Home
from warmfleet.model.spec import Accelerator, Resources, Spec
from warmfleet.settings import Settings


class BackendError(Exception):
    """A call failed. The message is shown to users as a reason, so it says what to do."""


class NoCapacityError(BackendError):
    """There is no room now. The controller backs off and tries the next alternative, without counting a failure."""


class NeverFitsError(BackendError):
    """This alternative of the spec's resources can never be launched, so the controller does not retry it."""


class BackendUnreachableError(BackendError):
    """Nothing is known about the outcome. The controller repeats the same call later and concludes nothing."""


@dataclass(frozen=True)
class BackendContext:
    """What the controller gives a backend when it creates it."""

    controller_id: str  # 8 lower-case hexadecimal digits
    settings: Settings
    home: Home
    controller_url: str  # as agents reach it
    controller_ca_pem: str | None  # what agents should verify it against, if not the system's authorities
    changed: Callable[[], None]  # call on the event loop when `list` would answer differently


@dataclass(frozen=True)
class Launch:
    """A request to start one replica."""

    # "wf-CONTROLLER-FLEET-N": lower case, at most 30 characters, never used twice.
    name: str
    fleet_name: str  # any printable text
    token: str = field(repr=False)  # with which its agent calls the controller
    spec: Spec = field(repr=False)  # for its volumes, config and bucket mounts; the agent fetches the rest
    # In order of preference. More than one only for a backend that `chooses`.
    choices: tuple[Resources, ...]
    handle: Handle  # what an earlier, interrupted call saved
    save: Callable[[Handle], Awaitable[None]]  # returns once the handle is durable
    log: Callable[[str], None]  # appends text to the replica's log


@dataclass(frozen=True)
class Launched:
    """What a launch made. A field left `None` is taken from the first choice, or from what the agent reports."""

    handle: Handle = field(default_factory=dict)
    infra: str | None = None
    accelerator: Accelerator | None = None
    cpus: float | None = None
    memory_gib: float | None = None
    host: str | None = None  # where the balancer and other nodes reach it
    port: int | None = None  # where the balancer reaches the service, if the backend maps its port
    hourly_cost: float | None = None  # in US dollars, if the backend knows it


@dataclass(frozen=True)
class Observation:
    """The state of one replica, as `list` found it."""

    # "ended": its agent will not run again, though `stop` must still confirm that nothing of it is left.
    # "unreachable": it may well be running.
    state: Literal["starting", "running", "ended", "unreachable"]
    reason: str | None = None
    preempted: bool = False
    no_capacity: bool = False  # while starting: it waits for room
    host: str | None = None
    log_tail: str = ""  # what it printed, if it ended before its agent could report
    capacity_coming: bool = False  # with `no_capacity`: room is being made for it, so no alternative should replace it
    out_of_memory: bool = False  # with "ended": the whole replica was killed for the memory that it used


class Backend(ABC):
    """Makes replicas through `launch`, `list` and `stop`. Each can be repeated, and none may block the event loop."""

    name: ClassVar[str]
    shared_machine: ClassVar[bool] = False  # replicas share one machine's ports
    chooses: ClassVar[bool] = False  # it picks among several alternatives itself
    protects: ClassVar[bool] = False  # it implements `protect`
    list_interval: ClassVar[float] = 30  # seconds between the calls to `list` that nothing prompted
    endpoints: EndpointHost | None = None  # if it can run services' balancers

    def __init__(self, context: BackendContext) -> None:
        self.context = context

    @abstractmethod
    def check(self, spec: Spec, resources: Resources) -> builtins.list[str]:
        """Raise `SpecError`, naming the field, for what can never work here; return what will have no effect.

        Called in a thread, when a spec is applied.
        """

    @abstractmethod
    async def launch(self, launch: Launch) -> Launched:
        """Start the replica, or find the one that an earlier call with this name started.

        It may take minutes and may be cancelled. Whatever the outcome, `stop` follows some day.
        """

    @abstractmethod
    async def list(self, known: Mapping[str, Handle], silent: Collection[str]) -> Mapping[str, Observation]:
        """Return every replica of this controller that exists, by name, whether `known` or not.

        A name whose `launch` had returned before this call, and that is left out, no longer exists. Raise rather
        than answer in part. The agents of `silent` have stopped reporting, so check those replicas afresh.
        """

    @abstractmethod
    async def stop(self, name: str, handle: Handle, grace_seconds: float) -> None:
        """Return only once nothing of the replica runs or ever will, even from a launch that was cut short.

        Stopping what is gone, or never was, succeeds. The handle is empty for a replica that only `list` knew of.
        """

    async def protect(self, busy: Collection[str]) -> None:  # noqa: B027
        """Ask the infrastructure not to take away these workers, which have jobs. Called every second if `protects`."""

    async def close(self) -> None:  # noqa: B027
        """Drop connections and watches. Replicas keep running."""
