"""Connections and variables that may be absent.

Airflow says "not found" for a lookup that merely failed, too. Believing that would send a task to another controller,
or under another name, so a miss is confirmed by asking the task's supervisor directly.
"""

import asyncio
import contextlib
import sys
from typing import Any

from airflow.sdk import BaseHook, Connection, Variable
from airflow.sdk.exceptions import AirflowNotFoundException, AirflowRuntimeError, ErrorType
from airflow.sdk.execution_time.comms import GetConnection, GetVariable

from warmfleet.model.errors import UnavailableError

_ROUNDS = 3


def find_connection(conn_id: str) -> Connection | None:
    for _ in range(_ROUNDS):
        with contextlib.suppress(AirflowNotFoundException):
            return BaseHook.get_connection(conn_id)
        if _is_missing(GetConnection(conn_id=conn_id)):
            return None
    raise _unanswered(f"connection {conn_id!r}")


async def afind_connection(conn_id: str) -> Connection | None:
    for _ in range(_ROUNDS):
        with contextlib.suppress(AirflowNotFoundException):
            return await BaseHook.aget_connection(conn_id)
        if await asyncio.to_thread(_is_missing, GetConnection(conn_id=conn_id)):
            return None
    raise _unanswered(f"connection {conn_id!r}")


def find_variable(key: str) -> str | None:
    for _ in range(_ROUNDS):
        if (value := Variable.get(key, default=None)) is not None:
            return str(value)
        if _is_missing(GetVariable(key=key)):
            return None
    raise _unanswered(f"variable {key!r}")


def _is_missing(request: Any) -> bool:
    supervisor = getattr(sys.modules.get("airflow.sdk.execution_time.task_runner"), "SUPERVISOR_COMMS", None)
    if supervisor is None:
        return True
    try:
        answer = supervisor.send(request)
    except AirflowRuntimeError as error:
        answer = error.error
    return getattr(answer, "error", None) in (ErrorType.CONNECTION_NOT_FOUND, ErrorType.VARIABLE_NOT_FOUND)


def _unanswered(what: str) -> UnavailableError:
    return UnavailableError(f"Airflow's API server failed to look up the {what}. Its log may say why.")
