"""Records each action taken from the page in Airflow's audit log, beside Airflow's own actions."""

import json
from typing import Any

from warmfleet.airflow.compat import Log, create_session
from warmfleet.airflow.ui.connections import UserConnection
from warmfleet.model.identity import Owner


def record_action(connection: UserConnection, action: str, owner: Owner | None, **details: object) -> None:
    """Add an entry in the user's name. It is linked to the owner's DAG run if that is a run of this Airflow."""
    access = connection.access
    run: dict[str, Any] = {"dag_id": owner.dag_id, "run_id": owner.run_id} if owner and access.is_local(owner) else {}
    extra = json.dumps({"conn_id": connection.conn_id, **details})
    with create_session(scoped=False) as session:
        session.add(Log(f"warmfleet_{action}", owner=access.user.get_name(), extra=extra, **run))
