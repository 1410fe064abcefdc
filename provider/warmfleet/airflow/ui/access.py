"""Decides what one user may see and do, by asking Airflow's auth manager.

What a DAG run owns follows the permissions on its DAG, and what is shared follows those on the connection. A run of
another Airflow on the same controller needs both, since a DAG of the same name here is not the same DAG.
"""

import functools
from typing import Annotated, Any, Literal

from fastapi import Depends
from sqlalchemy import select

from warmfleet.airflow.compat import (
    Connection,
    ConnectionDetails,
    DagAccessEntity,
    DagDetails,
    DagModel,
    GetUserDep,
    create_session,
    get_auth_manager,
)
from warmfleet.airflow.deployment.database import deployment_name
from warmfleet.airflow.deployment.team_names import split_team
from warmfleet.airflow.provider_info import DEFAULT_CONN_ID
from warmfleet.model.identity import Owner

Right = Literal["read", "read_logs", "read_results", "edit", "cancel"]
CHANGING_RIGHTS: tuple[Right, ...] = ("edit", "cancel")

_ENTITIES = {
    "read_logs": DagAccessEntity.TASK_LOGS,
    "read_results": DagAccessEntity.XCOM,
    "cancel": DagAccessEntity.TASK_INSTANCE,
}
_MOST_DAG_IDS = 20_000  # in one search


class Access:
    """The rights of one request's user. It asks the auth manager each question only once."""

    def __init__(self, user: GetUserDep) -> None:
        self.user = user
        self._manager: Any = get_auth_manager()
        self.on_dag = functools.cache(self._on_dag)
        self.on_connection = functools.cache(self._on_connection)

    @functools.cached_property
    def deployment(self) -> str:
        return deployment_name()

    def is_local(self, owner: Owner | None) -> bool:
        """Tell whether the owner is a DAG run of this Airflow."""
        return owner is not None and owner.deployment == self.deployment

    def allows(self, right: Right, conn_id: str, owner: Owner | None) -> bool:
        """Tell whether the user has a right on a fleet or job with this owner, reached through this connection."""
        if owner is not None and not self.on_dag(right, owner.dag_id):
            return False
        return self.is_local(owner) or self.on_connection(right, conn_id)

    def job_filters(self, conn_id: str, dag_id: str | None) -> dict[str, Any]:
        """Return filters that narrow a search to what the user may read, so that its pages come back full.

        The caller must still check each job with `allows`.
        """
        if dag_id is not None:
            dag_ids = [dag_id] if self.on_dag("read", dag_id) else []
            return {"dag_ids": dag_ids, "unowned": False, "deployment": self.deployment}
        shared = self.on_connection("read", conn_id)
        return {"dag_ids": self._readable_dags, "unowned": shared, "deployment": None if shared else self.deployment}

    def describe_owner(self, conn_id: str, owner: Owner | None) -> dict[str, Any] | None:
        """Return the owner as JSON, or None if there is none or the user may not see it."""
        if owner is None or not self.allows("read", conn_id, owner):
            return None
        return {**owner.model_dump(), "local": self.is_local(owner)}

    @functools.cached_property
    def _readable_dags(self) -> list[str] | None:
        """The ids of the DAGs that the user may read, or None for no filter, which also finds deleted DAGs' jobs."""
        readable = self._manager.get_authorized_dag_ids(user=self.user)
        with create_session(scoped=False) as session:
            unrestricted = readable and readable.issuperset(session.scalars(select(DagModel.dag_id)))
        return None if unrestricted or len(readable) > _MOST_DAG_IDS else sorted(readable)

    def _on_dag(self, right: Right, dag_id: str) -> bool:
        if right != "read" and not self.on_dag("edit" if right == "cancel" else "read", dag_id):
            return False
        details = DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id))
        return bool(
            self._manager.is_authorized_dag(
                method=_method(right), access_entity=_ENTITIES.get(right), details=details, user=self.user
            )
        )

    def _on_connection(self, right: Right, name: str) -> bool:
        conn_id, team = split_team(name)
        conn_id = conn_id or DEFAULT_CONN_ID
        details = ConnectionDetails(conn_id=conn_id, team_name=team or Connection.get_team_name(conn_id))
        return bool(self._manager.is_authorized_connection(method=_method(right), details=details, user=self.user))


def _method(right: Right) -> str:
    return "PUT" if right in CHANGING_RIGHTS else "GET"


AccessDep = Annotated[Access, Depends(Access)]
