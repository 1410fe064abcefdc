"""The route `/warmfleet/api/usage`: worker time and its estimated cost, as far as the user may read it."""

from collections import defaultdict
from typing import Annotated, Any

from fastapi import APIRouter, Query

from warmfleet.airflow.ui.connections import ConnectionsDep, UserConnection, ask_each
from warmfleet.client import Client
from warmfleet.model.base import Label
from warmfleet.model.identity import Owner
from warmfleet.model.worker_time import Grouping, UsageReport, UsageRow, WorkerTime, add_up, group_fields, report_order

router = APIRouter()


@router.get("/usage")
def usage(
    connections: ConnectionsDep,
    by: Annotated[list[Grouping] | None, Query(max_length=5)] = None,
    days: Annotated[int | None, Query(ge=1, le=100_000)] = None,
    dag_id: Label | None = None,
    run_id: Label | None = None,
) -> dict[str, Any]:
    """Add up the time of all controllers. The total covers only what the user may read."""
    groupings = by or ["day", "dag"]
    permitted = {each.conn_id: each.access.job_filters(each.conn_id, dag_id) for each in connections}

    def ask(connection: UserConnection, client: Client) -> UsageReport:
        # Rights are decided by DAG, so each row must name its own.
        return client.usage(list({*groupings, "dag"}), days=days, run_id=run_id, **permitted[connection.conn_id])

    answers = ask_each(connections, ask)
    fields = group_fields(groupings)
    # Several connections may reach one controller, whose time must count once.
    groups: dict[tuple[Any, ...], dict[tuple[str | None, ...], UsageRow]] = defaultdict(dict)
    for connection, report in answers.found:
        for row in report.rows:
            if connection.access.allows("read", connection.conn_id, _owner_of(row)):
                group = groups[tuple(getattr(row, name) for name in fields)]
                group[report.controller_id, row.deployment, row.dag_id] = row
    rows = [
        UsageRow.model_validate(dict(zip(fields, key, strict=True)) | add_up(parts.values()))
        for key, parts in groups.items()
    ]
    deployment = connections[0].access.deployment
    return {
        "rows": [
            row.model_dump(mode="json") | {"local": row.deployment == deployment}
            for row in sorted(rows, key=report_order)
        ],
        "total": WorkerTime.model_validate(add_up(rows)).model_dump(),
        "unreachable": answers.unreachable,
        "shared_hidden": any(not each.access.on_connection("read", each.conn_id) for each, _ in answers.found),
    }


def _owner_of(row: UsageRow) -> Owner | None:
    """Return a stand-in for the runs of the row's DAG, all of which take the same rights."""
    if row.deployment is None or row.dag_id is None:
        return None
    return Owner(deployment=row.deployment, dag_id=row.dag_id, run_id="any")
