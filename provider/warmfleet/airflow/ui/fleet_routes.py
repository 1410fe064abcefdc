"""The read-only routes under `/warmfleet/api/fleets`."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from warmfleet.airflow.ui.connections import ConnectionDep, ConnectionsDep, UserConnection, ask_each
from warmfleet.airflow.ui.filters import ListingFilterDep
from warmfleet.airflow.ui.job_routes import describe_job
from warmfleet.airflow.ui.logs import LogWindowDep
from warmfleet.airflow.ui.lookup import FleetId, fleet_for, kept_fleet_for
from warmfleet.airflow.ui.summaries import WORST_FIRST, differences, health_of, last_user_line
from warmfleet.client.http.calls import LogSource
from warmfleet.model.views import Event, Fleet, LogPage, Sample, Version

router = APIRouter(prefix="/fleets")

_NOT_IN_A_LISTING = {"replicas", "past_replicas", "versions", "text", "log_tail", "packages", "warnings"}
_EVENTS = 500


def describe_fleet(connection: UserConnection, fleet: Fleet, *, whole: bool) -> dict[str, Any]:
    """Return a fleet as JSON for this user. Without `whole`, leave out what a listing does not show."""
    access, conn_id = connection.access, connection.conn_id
    health, reason = health_of(fleet)
    shown = fleet.model_dump(mode="json", exclude=None if whole else _NOT_IN_A_LISTING)
    log_tail = fleet.log_tail if fleet.log_tail and access.allows("read_logs", conn_id, fleet.owner) else ""
    if whole:
        shown |= {"log_tail": log_tail, "versions": [_describe_version(connection, each) for each in fleet.versions]}
    rights = connection.describe_rights("edit", fleet.owner)
    rights["may_cancel"] = connection.may_change("cancel", fleet.owner)
    if fleet.removed_at is not None:
        rights = dict.fromkeys(rights, False)
    return shown | {
        "conn_id": conn_id,
        "health": health,
        "reason": reason,
        "last_log_line": last_user_line(log_tail),
        "owner": access.describe_owner(conn_id, fleet.owner),
        **rights,
    }


def _describe_version(connection: UserConnection, version: Version) -> dict[str, Any]:
    owner = connection.access.describe_owner(connection.conn_id, version.owner)
    return version.model_dump(mode="json", exclude={"spec", "log_tail"}) | {"owner": owner}


@router.get("")
def listing(connections: ConnectionsDep, listing_filter: ListingFilterDep) -> dict[str, Any]:
    """List the fleets that the user may read, the least healthy first."""
    answers = ask_each(connections, lambda _, client: client.fleets())
    # Several connections may reach one controller. A fleet shows once, under one that lets the user act, if any does.
    fleets: dict[tuple[str, str], dict[str, Any]] = {}
    for connection, found in answers.found:
        for fleet in listing_filter.narrow(found, connection.access):
            if connection.access.allows("read", connection.conn_id, fleet.owner):
                described = describe_fleet(connection, fleet, whole=False)
                if fleets.setdefault((fleet.controller_id, fleet.id), described)["may_edit"] < described["may_edit"]:
                    fleets[fleet.controller_id, fleet.id] = described
    return {
        "fleets": sorted(fleets.values(), key=lambda fleet: (WORST_FIRST.index(fleet["health"]), fleet["name"])),
        "unreachable": answers.unreachable,
        "shared_hidden": any(not each.access.on_connection("read", each.conn_id) for each, _ in answers.found),
    }


@router.get("/{fleet_id}")
def show(connection: ConnectionDep, fleet_id: FleetId, removed: bool = False) -> dict[str, Any]:
    """Describe one fleet. Without `removed`, a 404 tells a caller that its removal is complete."""
    look_up = kept_fleet_for if removed else fleet_for
    with connection.client() as client:
        return describe_fleet(connection, look_up(connection, client, fleet_id, "read"), whole=True)


@router.get("/{fleet_id}/queue")
def queue(
    connection: ConnectionDep, fleet_id: FleetId, limit: Annotated[int, Query(ge=1, le=500)] = 50
) -> list[dict[str, Any]]:
    """List the waiting jobs of a pool, in the order in which they will start."""
    access, conn_id = connection.access, connection.conn_id
    with connection.client() as client:
        pool = kept_fleet_for(connection, client, fleet_id, "read")
        if pool.removed_at is not None:
            return []
        found = client.jobs(pool, queue_order=True, limit=limit, **access.job_filters(conn_id, None))
    return [describe_job(connection, job) for job in found.jobs if access.allows("read", conn_id, job.owner)]


@router.get("/{fleet_id}/samples")
def samples(connection: ConnectionDep, fleet_id: FleetId, after: float = 0) -> list[Sample]:
    with connection.client() as client:
        return [
            each for each in client.samples(kept_fleet_for(connection, client, fleet_id, "read")) if each.at > after
        ]


@router.get("/{fleet_id}/events")
def events(connection: ConnectionDep, fleet_id: FleetId) -> list[Event]:
    with connection.client() as client:
        return client.events(kept_fleet_for(connection, client, fleet_id, "read_logs"), _EVENTS)


@router.get("/{fleet_id}/versions")
def versions(connection: ConnectionDep, fleet_id: FleetId) -> list[dict[str, Any]]:
    """List the fleet's versions, newest first, each with its difference from the version that was live before it."""
    with connection.client() as client:
        found = client.versions(kept_fleet_for(connection, client, fleet_id, "read"))
    return [
        _describe_version(connection, version) | difference
        for version, difference in zip(found, differences(found), strict=True)
    ][::-1]


@router.get("/{fleet_id}/logs")
def logs(
    connection: ConnectionDep,
    fleet_id: FleetId,
    window: LogWindowDep,
    source: LogSource = "controller",
    replica: Annotated[int | None, Query(ge=0, le=2**53)] = None,
) -> LogPage:
    with connection.client() as client:
        fleet = kept_fleet_for(connection, client, fleet_id, "read_logs")
        return window.read(lambda **query: client.fleet_log_page(fleet, replica, source=source, **query))
