"""Reads the `[warmfleet]` section of Airflow's configuration. `provider_info.OPTIONS` describes the options."""

import contextlib
import os
from collections.abc import Callable
from typing import TypeVar

from airflow.sdk import conf
from airflow.sdk.exceptions import AirflowConfigException

from warmfleet.airflow.provider_info import OPTIONS
from warmfleet.model.errors import InvalidInputError

T = TypeVar("T")

_OUR_EXECUTOR = "WarmfleetExecutor"
# Executors set one of these in a container that they start for a single task.
_TASK_CONTAINER_VARIABLES = ("AIRFLOW_IS_K8S_EXECUTOR_POD", "AIRFLOW_IS_EXECUTOR_CONTAINER")
_SCHEDULER_LOOP_SECONDS = 5
_LARGEST_NUMBER = 1e9
_FIX_NUMBER = "Set it to a number, 0 or above."


def text(name: str) -> str:
    return str(_get(conf.get, name)).strip()


def names(name: str) -> list[str]:
    """Return the entries of a comma-separated option."""
    return list(filter(None, _get(conf.getlist, name)))


def flag(name: str) -> bool:
    return bool(_get(conf.getboolean, name, fix="Set it to True or False."))


def number(name: str) -> float:
    return require_number(_get(conf.getfloat, name, fix=_FIX_NUMBER), f"[warmfleet] {name}")


def require_number(value: object, what: str) -> float:
    """Return a number of 0 or above from an option, a connection's extra or a template. An error calls it `what`."""
    with contextlib.suppress(ValueError):
        if 0 <= (parsed := float(str(value))) <= _LARGEST_NUMBER:
            return parsed
    raise InvalidInputError(f"{what} is {value!r}. {_FIX_NUMBER}")


def min_deferral_seconds() -> float:
    """Return how long a trigger must run before it may fire.

    Airflow fails a task with "state mismatch" if it resumes before the scheduler has seen it defer. The task's
    supervisor often notices the deferral only at its next heartbeat, and the scheduler then needs one more loop.
    """
    if not _is_auto("min_deferral_seconds"):
        return number("min_deferral_seconds")
    return float(conf.getfloat("workers", "min_heartbeat_interval")) + _SCHEDULER_LOOP_SECONDS


def allow_embedded() -> bool:
    """Tell whether a task may start a controller on its machine. By default it may if all tasks share that machine."""
    if not _is_auto("allow_embedded"):
        return flag("allow_embedded")
    # The Kubernetes executor's pod templates name the local executor, so the configuration cannot be believed there.
    if any(os.environ.get(name) for name in _TASK_CONTAINER_VARIABLES):
        return False
    # The Warmfleet executor sets this option for each of its workers.
    return all(each.endswith(("LocalExecutor", _OUR_EXECUTOR)) for each in _executors())


def uses_local_executor() -> bool:
    return any(each.endswith("LocalExecutor") for each in _executors())


def warmfleet_executor_names() -> set[str | None]:
    """Return each value of a task's `executor` that means the Warmfleet executor. None does if it is the default."""
    names: set[str | None] = set()
    for position, executor in enumerate(_executors()):
        if executor.endswith(_OUR_EXECUTOR):
            names |= {*executor.lstrip("=").split(":"), _OUR_EXECUTOR, *([] if position else [None])}
    return names


def _executors() -> list[str]:
    # Semicolons separate teams. An entry may carry a team, an alias and a module: "team=alias:path.LocalExecutor".
    executors = str(conf.get("core", "executor", fallback="LocalExecutor")).replace(";", ",").split(",")
    return [executor.strip() for executor in executors]


def _is_auto(name: str) -> bool:
    return text(name).lower() == "auto"


def _get(getter: Callable[..., T], name: str, fix: str = "") -> T:
    try:
        return getter("warmfleet", name, fallback=OPTIONS[name].default)
    except AirflowConfigException as error:
        # As an InvalidInputError, it fails a task without retries, which could not cure it.
        raise InvalidInputError(f"{error} {fix}".rstrip()) from None
