"""Makes hooks for the connections of Airflow's teams. Only the scheduler and the API server may import this module."""

from typing import Any

from warmfleet.airflow.deployment.team_names import split_team
from warmfleet.airflow.deployment.teams import team_connection
from warmfleet.airflow.hook import WarmfleetHook
from warmfleet.airflow.provider_info import DEFAULT_CONN_ID


def hook_for(name: str | None, **client_options: Any) -> WarmfleetHook:
    """Return a hook for a connection's name, which may be `CONN_ID@TEAM`. None is the default connection."""
    conn_id, team = split_team(name)
    return _TeamHook(conn_id, team, **client_options) if team else WarmfleetHook(conn_id, **client_options)


class _TeamHook(WarmfleetHook):
    def __init__(self, conn_id: str | None, team: str, **client_options: Any) -> None:
        super().__init__(conn_id, **client_options)
        self._team = team

    def _find_connection(self) -> Any:
        return team_connection(self.conn_id or DEFAULT_CONN_ID, self._team)
