"""Names a connection together with the team that sees it, as `CONN_ID@TEAM`.

In an Airflow with teams, each team may have its own connection under one id. Airflow allows no `@` in either part.
"""

from warmfleet.airflow.provider_info import DEFAULT_CONN_ID


def with_team(conn_id: str | None, team: str | None) -> str | None:
    """Return the name of what a task of this team reaches with this `conn_id`. With no team, that is the `conn_id`."""
    return f"{conn_id or DEFAULT_CONN_ID}@{team}" if team else conn_id


def split_team(name: str | None) -> tuple[str | None, str | None]:
    """Return the `conn_id` and the team of a name. For the default connection, which may be absent, the id is None."""
    conn_id, _, team = (name or "").partition("@")
    return None if conn_id in ("", DEFAULT_CONN_ID) else conn_id, team or None
