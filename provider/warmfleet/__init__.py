"""Pools of warm workers, HTTP services and a fast job scheduler for Apache Airflow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from warmfleet.version import __version__ as __version__

if TYPE_CHECKING:
    from warmfleet.client import AsyncClient, Client
    from warmfleet.model.errors import WarmfleetError
    from warmfleet.model.statuses import FleetStatus, JobStatus, ReplicaStatus
    from warmfleet.spec import Spec, load_spec

__all__ = ["AsyncClient", "Client", "FleetStatus", "JobStatus", "ReplicaStatus", "Spec", "WarmfleetError", "load_spec"]

# Loaded on first use, so that the command line and Airflow's provider scan start quickly.
_MODULES = {
    "AsyncClient": "warmfleet.client",
    "Client": "warmfleet.client",
    "FleetStatus": "warmfleet.model.statuses",
    "JobStatus": "warmfleet.model.statuses",
    "ReplicaStatus": "warmfleet.model.statuses",
    "Spec": "warmfleet.spec",
    "WarmfleetError": "warmfleet.model.errors",
    "load_spec": "warmfleet.spec",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'warmfleet' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
