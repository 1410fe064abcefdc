"""The routes that look back: the fleets that have been removed, and the job that a task has waited for."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from warmfleet.airflow.ui.access import AccessDep
from warmfleet.airflow.ui.connections import DEFAULT, ConnectionsDep, UserConnection, ask_each
from warmfleet.airflow.ui.filters import ListingFilter, ListingFilterDep
from warmfleet.airflow.ui.fleet_routes import describe_fleet
from warmfleet.airflow.ui.links import JobLink
from warmfleet.client import Client
from warmfleet.model.base import Name
from warmfleet.model.limits import MAX_IDS_PER_QUERY
from warmfleet.model.views import Fleet

router = APIRouter()

_PAGE = 50
# More are read than a page shows, since the user may not see them all.
_READ_AT_ONCE = 200


@router.get("/removed-fleets")
def removed_fleets(
    connections: ConnectionsDep,
    access: AccessDep,
    listing_filter: ListingFilterDep,
    name: Name | None = None,
    before: Annotated[float | None, Query(allow_inf_nan=False)] = None,
) -> dict[str, Any]:
    """List the removed fleets that the user may read, the latest first. For the next page, pass `next` as `before`."""
    queries = _queries(listing_filter, listing_filter.linked_fleet_ids(access), access.deployment)

    def search(_: UserConnection, client: Client) -> list[list[Fleet]]:
        return [client.removed_fleets(name, before=before, limit=_READ_AT_ONCE, **query) for query in queries]

    answers = ask_each(connections, search)
    pages = [(connection, page) for connection, found in answers.found for page in found]
    # Nothing older than the end of a full page is shown yet, or that page's next fleets would be skipped.
    horizon = max((_removed_at(page[-1]) for _, page in pages if len(page) == _READ_AT_ONCE), default=0)
    # Several connections may reach one controller.
    readable = {
        (fleet.controller_id, fleet.id): (connection, fleet)
        for connection, page in reversed(pages)
        for fleet in page
        if _removed_at(fleet) >= horizon and access.allows("read", connection.conn_id, fleet.owner)
    }
    latest = sorted(readable.values(), key=lambda each: -_removed_at(each[1]))
    return {
        "fleets": [describe_fleet(connection, fleet, whole=False) for connection, fleet in latest[:_PAGE]],
        "next": _removed_at(latest[_PAGE - 1][1]) if len(latest) > _PAGE else horizon or None,
        "unreachable": answers.unreachable,
    }


def _queries(listing_filter: ListingFilter, linked: set[str], deployment: str) -> list[dict[str, Any]]:
    """Return the searches that together find what the filter selects."""
    fields, ids = listing_filter.fields, sorted(linked)
    by_id = [{"ids": ids[start : start + MAX_IDS_PER_QUERY]} for start in range(0, len(ids), MAX_IDS_PER_QUERY)]
    if "task_id" in fields:
        return by_id
    run = {name: fields[name] for name in ("dag_id", "run_id") if name in fields}
    return [*by_id, {**run, "deployment": deployment} if fields else {}]


def _removed_at(fleet: Fleet) -> float:
    assert fleet.removed_at is not None
    return fleet.removed_at


@router.get("/linked-jobs")
def linked_jobs(access: AccessDep, listing_filter: ListingFilterDep) -> list[dict[str, Any]]:
    """List the jobs that a task's links name. The controller does not know a job as that of a sensor."""
    links = listing_filter.links(JobLink(), access) if "task_id" in listing_filter.fields else ()
    return [{"id": int(job_id), "conn_id": conn_id or DEFAULT} for job_id, conn_id in links if job_id.isdecimal()]
