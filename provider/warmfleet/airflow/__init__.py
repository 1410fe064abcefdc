"""Warmfleet's operators, sensors, blocks, triggers and hook. Import them from this package."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from warmfleet.airflow.batch_progress import BatchTrigger as BatchTrigger
    from warmfleet.airflow.blocks import gated_release as gated_release
    from warmfleet.airflow.blocks import running_service as running_service
    from warmfleet.airflow.blocks import warm_pool as warm_pool
    from warmfleet.airflow.decorators.typed import task as task
    from warmfleet.airflow.executor.executor import WarmfleetExecutor as WarmfleetExecutor
    from warmfleet.airflow.hook import WarmfleetHook as WarmfleetHook
    from warmfleet.airflow.operators.batch import PoolBatchOperator as PoolBatchOperator
    from warmfleet.airflow.operators.down import PoolDownOperator as PoolDownOperator
    from warmfleet.airflow.operators.down import ReplicaDownOperator as ReplicaDownOperator
    from warmfleet.airflow.operators.down import ServiceDownOperator as ServiceDownOperator
    from warmfleet.airflow.operators.jobs import JobCancelOperator as JobCancelOperator
    from warmfleet.airflow.operators.jobs import OneOffJobOperator as OneOffJobOperator
    from warmfleet.airflow.operators.jobs import PoolJobOperator as PoolJobOperator
    from warmfleet.airflow.operators.releases import ServicePromoteOperator as ServicePromoteOperator
    from warmfleet.airflow.operators.releases import ServiceRollbackOperator as ServiceRollbackOperator
    from warmfleet.airflow.operators.releases import ServiceUpdateOperator as ServiceUpdateOperator
    from warmfleet.airflow.operators.reservations import WorkerAcquireOperator as WorkerAcquireOperator
    from warmfleet.airflow.operators.reservations import WorkerReleaseOperator as WorkerReleaseOperator
    from warmfleet.airflow.operators.up import PoolUpOperator as PoolUpOperator
    from warmfleet.airflow.operators.up import ServiceUpOperator as ServiceUpOperator
    from warmfleet.airflow.sensors import JobSensor as JobSensor
    from warmfleet.airflow.sensors import PoolReadySensor as PoolReadySensor
    from warmfleet.airflow.sensors import RegistrationSensor as RegistrationSensor
    from warmfleet.airflow.sensors import ServiceReadySensor as ServiceReadySensor
    from warmfleet.airflow.triggers import FleetTrigger as FleetTrigger
    from warmfleet.airflow.triggers import JobTrigger as JobTrigger

# Loaded on first use: every Airflow process imports this package, for the provider's description.
_NAMES = {
    "batch_progress": ("BatchTrigger",),
    "blocks": ("gated_release", "running_service", "warm_pool"),
    "decorators.typed": ("task",),
    "executor.executor": ("WarmfleetExecutor",),
    "hook": ("WarmfleetHook",),
    "operators.batch": ("PoolBatchOperator",),
    "operators.down": ("PoolDownOperator", "ReplicaDownOperator", "ServiceDownOperator"),
    "operators.jobs": ("JobCancelOperator", "OneOffJobOperator", "PoolJobOperator"),
    "operators.releases": ("ServicePromoteOperator", "ServiceRollbackOperator", "ServiceUpdateOperator"),
    "operators.reservations": ("WorkerAcquireOperator", "WorkerReleaseOperator"),
    "operators.up": ("PoolUpOperator", "ServiceUpOperator"),
    "sensors": ("JobSensor", "PoolReadySensor", "RegistrationSensor", "ServiceReadySensor"),
    "triggers": ("FleetTrigger", "JobTrigger"),
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}
# Only Airflow's configuration names the executor, which would load the server's side into a DAG that imports `*`.
__all__ = sorted(_MODULES.keys() - {"WarmfleetExecutor"})


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
