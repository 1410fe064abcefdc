"""The routes that change something. Each checks the right to edit, acts on what it checked, and is audited."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from warmfleet.airflow.ui.audit import record_action
from warmfleet.airflow.ui.cancelling import consequences, why_needless
from warmfleet.airflow.ui.connections import ConnectionDep, ConnectionsDep, UserConnection, ask_each
from warmfleet.airflow.ui.job_routes import describe_job
from warmfleet.airflow.ui.lookup import FLEET_ID_PATTERN, FleetId, Number, find_fleet, fleet_for, job_for, require
from warmfleet.model.errors import ConflictError, UnavailableError
from warmfleet.model.requests import Promote, Resize, Rollback
from warmfleet.model.views import Applied, Fleet, Removal

router = APIRouter()


@router.get("/jobs/{job_id}/cancel")
def explain_cancel(connection: ConnectionDep, job_id: Number) -> dict[str, str]:
    """Say what cancelling the job would lead to."""
    with connection.client() as client:
        job = job_for(connection, client, job_id, "cancel")
        return {"message": why_needless(job) or consequences(connection.access, client, job)}


@router.post("/jobs/{job_id}/cancel")
def cancel(connection: ConnectionDep, job_id: Number) -> dict[str, Any]:
    """Cancel a job. The answer's `changed` tells whether this request stopped it, and `message` what follows."""
    reason, follows = f"It was cancelled by {connection.access.user.get_name()}.", None
    with connection.client() as client:
        job = job_for(connection, client, job_id, "cancel")
        if not why_needless(job):
            follows = consequences(connection.access, client, job)
            job = client.cancel(job, reason)
    # The job may have ended, or been stopped for another reason, since it was read.
    changed = follows is not None and job.reason == reason
    if changed:
        record_action(connection, "cancel_job", job.owner, job_id=job.id)
    message = f"You cancelled job {job.id}. {follows}" if changed else f"{why_needless(job)} Nothing was changed."
    return describe_job(connection, job) | {"changed": changed, "message": message}


@router.post("/fleets/{fleet_id}/resize")
def resize(connection: ConnectionDep, fleet_id: FleetId, size: Resize) -> dict[str, Any]:
    with connection.client() as client:
        fleet = fleet_for(connection, client, fleet_id, "edit")
        return _audit_change(
            connection, "resize", client.resize(fleet, size.min_replicas, size.max_replicas), **dict(size)
        )


@router.post("/fleets/{fleet_id}/promote")
def promote(connection: ConnectionDep, fleet_id: FleetId, request: Promote | None = None) -> dict[str, Any]:
    with connection.client() as client:
        fleet = fleet_for(connection, client, fleet_id, "edit")
        return _audit_change(connection, "promote", client.promote(fleet, request.version if request else None))


@router.post("/fleets/{fleet_id}/rollback")
def roll_back(connection: ConnectionDep, fleet_id: FleetId, request: Rollback | None = None) -> dict[str, Any]:
    request = request or Rollback()
    with connection.client() as client:
        fleet = fleet_for(connection, client, fleet_id, "edit")
        applied = client.rollback(fleet, request.version, to_version=request.to_version, keep_size=request.keep_size)
    return _audit_change(connection, "roll_back", applied, request=request.model_dump(exclude_defaults=True))


@router.post("/fleets/{fleet_id}/replicas/{replica_id}/down", status_code=204)
def remove_replica(connection: ConnectionDep, fleet_id: FleetId, replica_id: Number, purge: bool = False) -> None:
    with connection.client() as client:
        fleet = client.replica_down(fleet_for(connection, client, fleet_id, "edit"), replica_id, purge=purge)
    record_action(connection, "remove_replica", fleet.owner, fleet=fleet.name, replica=replica_id, purge=purge)


@router.delete("/fleets/{name:path}")
def take_down(
    connections: ConnectionsDep,
    name: str,
    fleet_id: Annotated[str | None, Query(alias="id", pattern=FLEET_ID_PATTERN)] = None,
    cancel_jobs: bool = False,
    purge: bool = False,
) -> Removal:
    """Take down a fleet. If `id` is given it wins over the name, so a later fleet of that name is left alone."""
    connection, fleet = _only_fleet(connections, name, fleet_id)
    if cancel_jobs:
        require(connection, fleet, "cancel", "")
    with connection.client() as client:
        (removal,) = client.down(fleet, cancel_jobs, purge, wait=False)
    record_action(connection, "take_down", fleet.owner, fleet=fleet.name, cancel_jobs=cancel_jobs, purge=purge)
    return removal


def _only_fleet(connections: list[UserConnection], name: str, fleet_id: str | None) -> tuple[UserConnection, Fleet]:
    """Find the fleet on whichever controller has it. Raise unless there is exactly one that the user may edit."""
    answers = ask_each(connections, lambda _, client: find_fleet(client, fleet_id) if fleet_id else client.find(name))
    found = [(connection, fleet) for connection, fleet in answers.found if fleet is not None]
    editable = {
        fleet.controller_id: (connection, fleet)
        for connection, fleet in reversed(found)
        if connection.may_change("edit", fleet.owner)
    }
    if len(editable) > 1:
        listed = ", ".join(sorted(connection.conn_id for connection, _ in editable.values()))
        raise ConflictError(f"Several controllers have a fleet named {name!r}. Add ?conn= with one of: {listed}.")
    if editable:
        return next(iter(editable.values()))
    connection, fleet = found[0] if found else (connections[0], None)
    if fleet is None and answers.unreachable and connection.access.on_connection("edit", connection.conn_id):
        raise UnavailableError(answers.unreachable[0]["message"])
    return connection, require(connection, fleet, "edit", f"There is no service or pool named {name!r}")


def _audit_change(connection: UserConnection, action: str, applied: Applied, **details: object) -> dict[str, Any]:
    """Audit an action if it changed the fleet, and return the route's answer."""
    fleet = applied.fleet
    if applied.changed:
        record_action(connection, action, fleet.owner, fleet=fleet.name, version=applied.version, **details)
    return {"version": applied.version, "changed": applied.changed}
