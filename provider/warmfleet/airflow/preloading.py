"""The local executor forks its tasks from the scheduler, so what is loaded there once, no task loads again."""

from importlib import import_module

from pydantic import BaseModel

from warmfleet.model.base import Frozen, Report

_MODULES = ("blocks", "decorators.task", "operators.batch", "operators.jobs", "operators.reservations", "sensors")


def preload() -> None:
    for name in _MODULES:
        import_module(f"warmfleet.airflow.{name}")
    # Models are built on first use, which would cost each task more than its job does.
    models: list[type[BaseModel]] = [Frozen, Report]
    for model in models:
        model.model_rebuild(raise_errors=False)
        models += model.__subclasses__()
