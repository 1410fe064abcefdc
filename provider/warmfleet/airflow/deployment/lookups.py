"""Looks up connections and variables that may be absent.

Airflow also says "not found" when a lookup has merely failed. Believing that would send a task to another controller,
or there under another deployment's name. So a miss counts only once the task's supervisor has confirmed it.
"""

import asyncio
import contextlib

import tenacity
from airflow.sdk import BaseHook, Connection, Variable
from airflow.sdk.exceptions import AirflowNotFoundException

from warmfleet.airflow import compat
from warmfleet.backoff import Backoff
from warmfleet.model.errors import UnavailableError

_retry_failed_lookup = tenacity.retry(
    retry=tenacity.retry_if_exception_type(UnavailableError),
    stop=tenacity.stop_after_attempt(3),
    wait=Backoff(first=0.1, longest=1).__call__,  # mypy does not take a NamedTuple for a callable
    reraise=True,
)


@_retry_failed_lookup
def find_connection(conn_id: str) -> Connection | None:
    with contextlib.suppress(AirflowNotFoundException):
        return BaseHook.get_connection(conn_id)
    if compat.connection_is_missing(conn_id):
        return None
    raise _lookup_failed(f"connection {conn_id!r}")


@_retry_failed_lookup
async def afind_connection(conn_id: str) -> Connection | None:
    with contextlib.suppress(AirflowNotFoundException):
        return await BaseHook.aget_connection(conn_id)
    if await asyncio.to_thread(compat.connection_is_missing, conn_id):
        return None
    raise _lookup_failed(f"connection {conn_id!r}")


@_retry_failed_lookup
def find_variable(key: str) -> str | None:
    if (value := Variable.get(key, default=None)) is not None:
        return str(value)
    if compat.variable_is_missing(key):
        return None
    raise _lookup_failed(f"variable {key!r}")


def _lookup_failed(what: str) -> UnavailableError:
    return UnavailableError(f"Airflow's API server failed to look up the {what}. Its log may say why.")
