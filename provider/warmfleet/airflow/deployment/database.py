"""Reads this deployment's name and its Warmfleet connections from Airflow's database.

Only the scheduler and the API server may import this module, since a task has no access to that database.
"""

import contextlib
import os
import secrets
from collections.abc import Iterable, Iterator

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from warmfleet.airflow import config
from warmfleet.airflow.compat import Connection, Variable, create_session
from warmfleet.airflow.deployment.identity import DEPLOYMENT_VARIABLE, UNNAMED_DEPLOYMENT
from warmfleet.airflow.deployment.team_names import with_team
from warmfleet.airflow.deployment.teams import all_teams
from warmfleet.airflow.provider_info import CONN_TYPE, DEFAULT_CONN_ID

_CONNECTION_PREFIX = "AIRFLOW_CONN_"


def known_conn_ids(also: Iterable[str] = ()) -> list[str | None]:
    """Return the names of the Warmfleet connections in the database, the environment, the configuration and `also`.

    The first is None, which stands for the controller that a task without a `conn_id` reaches. A team's connection is
    named `CONN_ID@TEAM`, so open each with `hook_for`.
    """
    teams = all_teams()
    with create_session(scoped=False) as session:
        rows = session.execute(
            select(Connection.conn_id, Connection.team_name).where(Connection.conn_type == CONN_TYPE)
        )
        found = {with_team(conn_id, team if teams else None) for conn_id, team in rows}
    found.update(_in_environment(teams), config.names("connections"), config.names("executor_conn_id"), also)
    return [None, *sorted(name for name in found if name and name != DEFAULT_CONN_ID)]


def _in_environment(teams: set[str]) -> Iterator[str | None]:
    """Yield the Warmfleet connections in variables. A team's variable is `AIRFLOW_CONN__TEAM___CONN_ID`."""
    for variable, value in os.environ.items():
        if variable.startswith(_CONNECTION_PREFIX) and (value.startswith(f"{CONN_TYPE}:") or f'"{CONN_TYPE}"' in value):
            rest = variable.removeprefix(_CONNECTION_PREFIX).lower()
            prefix, separator, conn_id = rest.rpartition("___")
            if separator and prefix.startswith("_"):
                yield from (with_team(conn_id, team) for team in teams if f"_{team.lower()}" == prefix)
            else:
                yield rest


def deployment_name() -> str:
    """Return what this Airflow is called in the owners of its fleets and jobs."""
    if name := config.text("deployment"):
        return name
    with create_session(scoped=False) as session:
        variable = session.scalar(select(Variable).where(Variable.key == DEPLOYMENT_VARIABLE))
        return (variable and variable.val) or UNNAMED_DEPLOYMENT


def name_deployment() -> None:
    """Give this Airflow a random name, unless it has a name.

    If two Airflows on one controller had the same name, the sweep of each would take the other's runs for deleted ones.
    """
    if deployment_name() == UNNAMED_DEPLOYMENT:
        description = "Tells this Airflow from others that use the same Warmfleet controller. Never copy it to one."
        # An IntegrityError means that another scheduler has just stored a name.
        with contextlib.suppress(IntegrityError), create_session(scoped=False) as session:
            name = secrets.token_hex(6)
            session.add(Variable(key=DEPLOYMENT_VARIABLE, val=name, description=description))  # type: ignore[no-untyped-call]
    # The tasks that this process forks then need not ask the API server for the name.
    os.environ["AIRFLOW__WARMFLEET__DEPLOYMENT"] = deployment_name()
