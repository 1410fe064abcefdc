"""The read-only routes under `/warmfleet/api/jobs`."""

import heapq
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, Query

from warmfleet.airflow.ui.batch_items import describe_items
from warmfleet.airflow.ui.connections import ConnectionDep, ConnectionsDep, UserConnection, ask_each
from warmfleet.airflow.ui.filters import ListingFilterDep
from warmfleet.airflow.ui.logs import LogWindowDep
from warmfleet.airflow.ui.lookup import Number, job_for
from warmfleet.client import Client
from warmfleet.model.base import Label, Name
from warmfleet.model.errors import InvalidInputError
from warmfleet.model.statuses import JobStatus
from warmfleet.model.views import Job, JobDefinition, JobList, LogPage

router = APIRouter(prefix="/jobs")

_Id = Annotated[int | None, Query(ge=0, le=2**53)]


def describe_job(connection: UserConnection, job: Job) -> dict[str, Any]:
    """Return a job as JSON for this user, without its result unless the user may read XComs."""
    access, conn_id = connection.access, connection.conn_id
    results_shown = access.allows("read_results", conn_id, job.owner)
    return job.model_dump(mode="json") | {
        "conn_id": conn_id,
        "result": job.result if results_shown else None,
        "result_hidden": not results_shown,
        "owner": access.describe_owner(conn_id, job.owner),
        **connection.describe_rights("cancel", job.owner),
    }


def _with_item(described: dict[str, Any], item: dict[str, Any] | None) -> dict[str, Any]:
    # An item often comes from an XCom, so it takes the same right as a result.
    return described | {"item": {**item, "value": None} if described["result_hidden"] else item} if item else described


@router.get("")
def listing(
    connections: ConnectionsDep,
    listing_filter: ListingFilterDep,
    status: Annotated[list[JobStatus] | None, Query(max_length=20)] = None,
    active: bool | None = None,
    waiting: bool = False,
    name: Name | None = None,
    pool: Name | None = None,
    pool_id: Label | None = None,
    batch: _Id = None,
    with_items: bool = False,
    before: str = "",
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
) -> dict[str, Any]:
    """List the jobs that the user may read, newest first. Pass the answer's `next` as `before` for the next page."""
    filters: dict[str, Any] = {"status": [each.value for each in status or ()], "active": active, "waiting": waiting}
    filters |= {"name": name, "pool": pool, "pool_id": pool_id, "batch": batch, "with_items": with_items}
    filters |= listing_filter.fields
    cursor = _read_cursor(before)
    permitted = {each.conn_id: each.access.job_filters(each.conn_id, listing_filter.dag_id) for each in connections}

    items: dict[str, dict[int, dict[str, Any]]] = {}

    def search(connection: UserConnection, client: Client) -> JobList:
        conn_id = connection.conn_id
        found = client.jobs(**filters, **permitted[conn_id], before=cursor.get(conn_id), limit=limit)
        items[conn_id] = {} if batch is None else describe_items(client, batch, found.jobs)
        return found

    answers = ask_each(connections, search)
    streams = [[(connection, job) for job in found.jobs] for connection, found in answers.found]
    # Several connections may reach one controller, and then bring the same jobs.
    taken: dict[tuple[str, int], dict[str, Any] | None] = {}
    more = any(found.next is not None for _, found in answers.found)
    for connection, job in heapq.merge(*streams, key=lambda each: (-each[1].submitted_at, -each[1].id)):
        key = (job.controller_id, job.id)
        if key not in taken and len(taken) == limit:
            more = True
            break
        cursor[connection.conn_id] = job.id
        shown = taken.setdefault(key, None)
        if not (shown and shown["may_edit"]) and connection.access.allows("read", connection.conn_id, job.owner):
            described = _with_item(describe_job(connection, job), items[connection.conn_id].get(job.id))
            taken[key] = described if shown is None or described["may_edit"] else shown
    return {
        "jobs": [job for job in taken.values() if job],
        "next": urlencode(cursor) if more else None,
        "unreachable": answers.unreachable,
    }


def _read_cursor(written: str) -> dict[str, int]:
    """Return, for each connection, the id of the last job that an earlier page has shown."""
    pairs = parse_qsl(written)
    if (written and not pairs) or not all(job_id.isdecimal() and len(job_id) < 16 for _, job_id in pairs):
        raise InvalidInputError("`before` must be the `next` of an earlier page.")
    return {conn_id: int(job_id) for conn_id, job_id in pairs}


@router.get("/{job_id}")
def show(connection: ConnectionDep, job_id: Number) -> dict[str, Any]:
    with connection.client() as client:
        job = job_for(connection, client, job_id, "read")
        items = {} if job.parent_id is None else describe_items(client, job.parent_id, [job])
    return _with_item(describe_job(connection, job), items.get(job.id))


@router.get("/{job_id}/definition")
def definition(connection: ConnectionDep, job_id: Number) -> JobDefinition:
    with connection.client() as client:
        return client.job_definition(job_for(connection, client, job_id, "read_logs"))


@router.get("/{job_id}/logs")
def logs(
    connection: ConnectionDep, job_id: Number, window: LogWindowDep, attempt: _Id = None, rank: _Id = None
) -> LogPage:
    with connection.client() as client:
        job = job_for(connection, client, job_id, "read_logs")
        return window.read(lambda **query: client.log_page(job, attempt=attempt, rank=rank, **query))
