"""The controllers that this Airflow may use. For the scheduler and the API server, which can read its database."""

import os
from collections.abc import Iterable

from airflow.models import Connection, Variable
from airflow.utils.session import create_session
from sqlalchemy import select

from warmfleet.airflow import config
from warmfleet.airflow.hook import WarmfleetHook
from warmfleet.airflow.identity import DEPLOYMENT_VARIABLE, UNNAMED_DEPLOYMENT

_PREFIX = "AIRFLOW_CONN_"


def known_conn_ids(also: Iterable[str] = ()) -> list[str | None]:
    """Every Warmfleet connection that can be listed. The first, None, is what a task without a `conn_id` reaches."""
    with create_session(scoped=False) as session:
        found = set(session.scalars(select(Connection.conn_id).where(Connection.conn_type == WarmfleetHook.conn_type)))
    for name, value in os.environ.items():
        if name.startswith(_PREFIX) and (value.startswith("warmfleet:") or '"warmfleet"' in value):
            found.add(name.removeprefix(_PREFIX).lower())
    found |= {conn_id.strip() for conn_id in config.text("connections").split(",")}
    return [None, *sorted(found.union(also) - {"", WarmfleetHook.default_conn_name})]


def deployment_name() -> str:
    """What this Airflow is called in the owners of fleets and jobs."""
    if name := config.text("deployment"):
        return name
    with create_session(scoped=False) as session:
        variable = session.scalar(select(Variable).where(Variable.key == DEPLOYMENT_VARIABLE))
        return (variable and variable.val) or UNNAMED_DEPLOYMENT
