"""Loads in the scheduler what every Warmfleet task needs, so that the tasks forked from it need not."""

from importlib import import_module

from pydantic import BaseModel

from warmfleet.airflow import config
from warmfleet.model.base import Frozen, Report

_MODULES = ("blocks", "decorators.task", "operators.batch", "operators.jobs", "operators.reservations", "sensors")


def preload_for_local_tasks() -> None:
    """Preload in the scheduler. Only the local executor forks tasks from there, and gains."""
    if config.uses_local_executor():
        preload_operators()


def preload_operators() -> None:
    """Import the operators and build the models. The fork server of the executor's workers calls this too."""
    for name in _MODULES:
        import_module(f"warmfleet.airflow.{name}")
    # The client imports this module, and with it `requests`, only when a `Client` is made.
    import_module("warmfleet.client.http.session")
    # Models are built on first use, which would cost each task more than its job does.
    models: list[type[BaseModel]] = [Frozen, Report]
    for model in models:
        model.model_rebuild(raise_errors=False)
        models += model.__subclasses__()
