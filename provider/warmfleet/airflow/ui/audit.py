"""Each action taken from the page goes into Airflow's audit log, as Airflow's own do."""

import json
from typing import Any

from airflow.models import Log
from airflow.utils.session import create_session

from warmfleet.airflow.ui.connections import Connection
from warmfleet.model.identity import Owner


def record_action(connection: Connection, action: str, owner: Owner | None, **details: object) -> None:
    access = connection.access
    run: dict[str, Any] = {"dag_id": owner.dag_id, "run_id": owner.run_id} if owner and access.is_local(owner) else {}
    extra = json.dumps({"conn_id": connection.conn_id, **details})
    with create_session(scoped=False) as session:
        session.add(Log(f"warmfleet_{action}", owner=access.user.get_name(), extra=extra, **run))
