"""Clients of the controller's HTTP API. `docs/client.md` describes them."""

from typing import TYPE_CHECKING, Any

from warmfleet.client.client import Client
from warmfleet.client.handles import FleetHandle, FleetRef, JobRef
from warmfleet.client.judging import describe_wait, is_gone, is_ready, is_registered
from warmfleet.client.target import NotRunningError

if TYPE_CHECKING:
    from warmfleet.client.async_client import AsyncClient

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
    if name != "AsyncClient":
        raise AttributeError(f"module 'warmfleet.client' has no attribute {name!r}")
    from warmfleet.client.async_client import AsyncClient

    return AsyncClient
