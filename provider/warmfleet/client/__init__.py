"""The clients of the controller's HTTP API.

Each folder imports only those below it:

    sync/, aio/    `Client` and `AsyncClient`
    waiting/       when a wait is over, without I/O
    uploads/       local files and a batch's items, on their way to the controller
    http/          the calls, their transports and their retries
    embedded/      the controller that a client starts when it has no URL
"""

from typing import TYPE_CHECKING, Any

from warmfleet.client.handles import FleetHandle, FleetRef, JobRef
from warmfleet.client.http.target import NotRunningError
from warmfleet.client.sync.client import Client
from warmfleet.client.waiting.readiness import describe_wait, is_gone, is_ready, is_registered

if TYPE_CHECKING:
    from warmfleet.client.aio.client import AsyncClient

__all__ = [
    "AsyncClient",
    "Client",
    "FleetHandle",
    "FleetRef",
    "JobRef",
    "NotRunningError",
    "describe_wait",
    "is_gone",
    "is_ready",
    "is_registered",
]


def __getattr__(name: str) -> Any:
    # `AsyncClient` is imported on first use, so that a synchronous program does not pay for it.
    if name != "AsyncClient":
        raise AttributeError(f"module 'warmfleet.client' has no attribute {name!r}")
    from warmfleet.client.aio.client import AsyncClient

    return AsyncClient
