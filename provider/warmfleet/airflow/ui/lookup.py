"""Finds one fleet or job, and refuses it to a user who lacks the right."""

import contextlib
from typing import Annotated, TypeVar

from fastapi import Path

from warmfleet.airflow.ui.access import CHANGING_RIGHTS, Right
from warmfleet.airflow.ui.connections import UserConnection
from warmfleet.client import Client, FleetHandle
from warmfleet.model.errors import ForbiddenError, NotFoundError
from warmfleet.model.views import Fleet, Job

Subject = TypeVar("Subject", Fleet, Job)

FLEET_ID_PATTERN = r"^[\w-]{1,100}$"
FleetId = Annotated[str, Path(pattern=FLEET_ID_PATTERN)]
Number = Annotated[int, Path(ge=0, le=2**53)]

_REFUSALS: dict[Right, str] = {
    "edit": "You may not change this. It takes the permission to edit its DAG or, if it is shared, its connection.",
    "cancel": (
        "You may not cancel this. It takes the permissions to edit its DAG and that DAG's task instances or, if it is "
        "shared, its connection."
    ),
    "read_logs": "You may not read the task logs of this DAG.",
    "read_results": "You may not read the XComs of this DAG.",
}


def find_fleet(client: Client, fleet_id: str) -> Fleet | None:
    return client.find(_handle(fleet_id))


def fleet_for(connection: UserConnection, client: Client, fleet_id: str, right: Right) -> Fleet:
    """Return the fleet if the user has the right on it, and raise otherwise."""
    return require(connection, find_fleet(client, fleet_id), right, "This fleet has been taken down")


def kept_fleet_for(connection: UserConnection, client: Client, fleet_id: str, right: Right) -> Fleet:
    """Do as `fleet_for` does, but also find a fleet that has been removed."""
    fleet = None
    with contextlib.suppress(NotFoundError):
        fleet = client.last_known(_handle(fleet_id))
    return require(connection, fleet, right, "This fleet does not exist or is no longer kept")


def _handle(fleet_id: str) -> FleetHandle:
    # Only the id of a handle is sent.
    return FleetHandle(controller_id="", id=fleet_id, name=fleet_id, kind="pool")


def job_for(connection: UserConnection, client: Client, job_id: int, right: Right) -> Job:
    """Return the job if the user has the right on it, and raise otherwise."""
    job = None
    with contextlib.suppress(NotFoundError):
        job = client.job(job_id)
    return require(connection, job, right, f"Job {job_id} does not exist or is no longer kept")


def require(connection: UserConnection, subject: Subject | None, right: Right, missing: str) -> Subject:
    """Return a fleet or job if it exists and the user has the right on it, and raise otherwise.

    The error does not let a user tell what is hidden from what does not exist, whether the user reads or tries to act.
    """
    access, conn_id = connection.access, connection.conn_id
    if subject is not None and access.allows(right, conn_id, subject.owner):
        if right in CHANGING_RIGHTS and connection.read_only:
            raise ForbiddenError(f"The connection {conn_id!r} has a read-only token, so it can change nothing.")
        return subject
    if right in CHANGING_RIGHTS:
        forbidden = subject is not None or not access.on_connection("edit", conn_id)
    else:
        forbidden = subject is not None and access.allows("read", conn_id, subject.owner)
    raise ForbiddenError(_REFUSALS[right]) if forbidden else NotFoundError(f"{missing}, or you may not see it.")
