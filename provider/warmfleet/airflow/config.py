"""The `[warmfleet]` section of Airflow's configuration."""

import contextlib

from airflow.sdk.configuration import conf

from warmfleet.airflow.provider_info import OPTIONS
from warmfleet.model.errors import InvalidInputError

_SCHEDULER_LOOP_SECONDS = 5
_TRUTH = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def text(name: str) -> str:
    return str(conf.get("warmfleet", name, fallback=OPTIONS[name][1])).strip()


def number(name: str) -> float:
    return parse_number(text(name), f"[warmfleet] {name}")


def parse_number(written: object, what: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (value := float(str(written))) <= 1e9:
            return value
    raise InvalidInputError(f"{what} is {written!r}. Set it to a number, 0 or above.")


def flag(name: str) -> bool:
    if (value := _TRUTH.get(text(name).lower())) is None:
        raise InvalidInputError(f"[warmfleet] {name} is {text(name)!r}. Set it to True or False.")
    return value


def min_deferral_seconds() -> float:
    """A task that resumes before the scheduler has seen it defer is failed with "state mismatch".

    A task's supervisor often notices its exit only at the next heartbeat, and the scheduler then needs a loop.
    """
    if text("min_deferral_seconds").lower() != "auto":
        return number("min_deferral_seconds")
    return float(conf.getfloat("workers", "min_heartbeat_interval")) + _SCHEDULER_LOOP_SECONDS


def allow_embedded() -> bool:
    if text("allow_embedded").lower() != "auto":
        return flag("allow_embedded")
    # An entry may carry a team, an alias and a module path: "team=alias:path.LocalExecutor".
    executors = str(conf.get("core", "executor", fallback="LocalExecutor")).replace(";", ",").split(",")
    return all(executor.strip().endswith("LocalExecutor") for executor in executors)
