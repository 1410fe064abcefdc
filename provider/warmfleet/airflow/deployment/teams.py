"""Reaches the connections of Airflow's teams, which a lookup finds only if it names the team.

Only the scheduler and the API server may import this module. A task's lookups are made for its team by Airflow.
"""

from airflow.sdk import conf
from airflow.sdk.exceptions import AirflowNotFoundException

from warmfleet.airflow.compat import Connection, DagModel, Team
from warmfleet.airflow.deployment.team_names import split_team
from warmfleet.airflow.provider_info import DEFAULT_CONN_ID


def all_teams() -> set[str]:
    return Team.get_all_team_names() if _has_teams() else set()


def team_of_dag(dag_id: str) -> str | None:
    return DagModel.get_team_name(dag_id) if _has_teams() else None


def without_needless_team(name: str) -> str:
    """Return the bare id if the name's team has no connection of its own, and so uses the one that all teams share."""
    conn_id, team = split_team(name)
    if team is None:
        return name
    conn_id = conn_id or DEFAULT_CONN_ID
    own, shared = team_connection(conn_id, team), team_connection(conn_id, None)
    return conn_id if (own and own.get_uri()) == (shared and shared.get_uri()) else name


def team_connection(conn_id: str, team: str | None) -> Connection | None:
    try:
        return Connection.get_connection_from_secrets(conn_id, team_name=team) if _has_teams() else None
    except AirflowNotFoundException:
        return None


def _has_teams() -> bool:
    return bool(conf.getboolean("core", "multi_team", fallback=False))
