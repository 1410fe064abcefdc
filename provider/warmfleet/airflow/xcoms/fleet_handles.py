"""The XComs of a task that has applied or waited for a fleet: its handle, its version and its endpoints."""

from typing import Any

from airflow.sdk import Context

from warmfleet.client import FleetHandle
from warmfleet.model.views import Applied


def handle_json(applied: Applied, conn_id: str | None) -> dict[str, Any]:
    """Return a fleet's handle as an XCom. It names its connection, so the tasks that take it need no `conn_id`."""
    fleet = applied.fleet
    gated = any(each.number == applied.version and each.gated and each.status.pending for each in fleet.versions)
    return {**FleetHandle.of(applied).to_json(), "conn_id": conn_id, "owned": fleet.owner is not None, "gated": gated}


def push_fleet_xcoms(context: Context, handle: Any, fleet: FleetHandle | None) -> dict[str, Any]:
    """Push the version and a service's endpoints, and return the handle with those values added."""
    values = {"version": handle["version"]}
    if fleet is not None and fleet.kind == "service":
        # A gated version never gets the live endpoint, or its tests would pass against the old version.
        preview = fleet.preview_endpoint if handle.get("gated") else fleet.endpoint
        values |= {"endpoint": fleet.endpoint, "preview_endpoint": preview}
    for key, value in values.items():
        context["ti"].xcom_push(key=key, value=value)
    return {**handle, **values}
