"""What a backend implements if it can run services' balancers itself, so that they serve without the controller."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Handle = Mapping[str, Any]  # JSON that the controller stores for the backend, and hands back


@dataclass(frozen=True)
class Endpoint:
    """One address in front of a service's balancers."""

    fleet_id: str
    fleet_name: str  # any printable text
    handle: Handle
    token: str = field(repr=False)  # with which its balancers call the controller
    port: int
    preview_port: int
    drain_seconds: float  # how long a balancer that leaves may take to finish its requests
    opened_before: bool = False  # an earlier `open` has succeeded


@dataclass(frozen=True)
class BalancerObservation:
    """The state of one balancer, as `list` found it."""

    state: Literal["starting", "running", "ended"]
    ready: bool = False  # the endpoint sends it new connections, or is about to
    leaving: bool = False  # it has been told to stop, and may still be finishing requests
    current: bool = True  # it is what `launch` would start now
    reason: str | None = None  # why it does not start, or has ended


@dataclass(frozen=True)
class EndpointObservation:
    """What exists of one endpoint."""

    handle: Handle
    open: bool  # its address exists
    balancers: Mapping[str, BalancerObservation]  # by name
    error: str | None = None  # why nothing is known of it at present


class EndpointHost(ABC):
    """Makes endpoints and their balancers. Each call can be repeated, and a failure raises `BackendError`."""

    size: int  # how many balancers a service should have; with 0, a new service gets its balancer from the controller

    @abstractmethod
    async def place(self) -> Handle:
        """Return where a new endpoint belongs, or raise if none can be made there. Create nothing."""

    @abstractmethod
    async def open(self, endpoint: Endpoint) -> str:
        """Create what is missing of the endpoint, apart from its balancers. Return its host, which never changes."""

    @abstractmethod
    async def launch(self, endpoint: Endpoint, name: str) -> None:
        """Start a balancer of an open endpoint. The name is never used twice."""

    @abstractmethod
    async def list(self, known: Mapping[str, Handle]) -> Mapping[str, EndpointObservation]:
        """Return every endpoint of this controller of which anything exists, by fleet id, whether `known` or not.

        A balancer whose `launch` had returned before this call, and that is left out, no longer exists. So a known
        endpoint that cannot be looked at must have an `error`. This is called every second.
        """

    @abstractmethod
    async def stop(self, handle: Handle, name: str) -> None:
        """Have a balancer hand its clients to the others and then exit. Do not wait for that."""

    @abstractmethod
    async def remove(self, fleet_id: str, handle: Handle) -> None:
        """End the endpoint's balancers at once, and return when nothing of it is left."""
