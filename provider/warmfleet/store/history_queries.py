"""The reads of removed fleets and of past replicas. Each blocks, like those in `queries.py`."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, select

from warmfleet.model.requests import RemovedFleetQuery
from warmfleet.store.tables import past_replicas, removed_fleets


def search(connection: Connection, query: RemovedFleetQuery) -> list[str]:
    """Return the summaries of the matching fleets, the last one removed first."""
    columns = removed_fleets.c
    equal = ("name", "kind", "deployment", "dag_id", "run_id")
    where: list[ColumnElement[bool]] = [
        columns[name] == value for name in equal if (value := getattr(query, name)) is not None
    ]
    if query.id:
        where.append(columns.id.in_(query.id))
    elif query.name is None:
        where.append(columns.one_off_job.is_(None))
    if query.before is not None:
        where.append(columns.removed_at < query.before)
    statement = select(columns.summary).where(*where).order_by(columns.removed_at.desc()).limit(query.limit)
    return list(connection.scalars(statement))


def parts_of(connection: Connection, fleet_id: str, *columns: str) -> Sequence[str] | None:
    """Return these columns of a removed fleet, or None if there is no such fleet."""
    statement = select(*(removed_fleets.c[name] for name in columns)).where(removed_fleets.c.id == fleet_id)
    return connection.execute(statement).first()


def last_replicas(connection: Connection, fleet_id: str, limit: int) -> list[str]:
    """Return the views of the fleet's newest past replicas, oldest first."""
    statement = select(past_replicas.c.details).where(past_replicas.c.fleet_id == fleet_id)
    return list(connection.scalars(statement.order_by(past_replicas.c.id.desc()).limit(limit)))[::-1]


def replica_ids(connection: Connection, fleet_id: str) -> list[int]:
    return list(connection.scalars(select(past_replicas.c.id).where(past_replicas.c.fleet_id == fleet_id)))


def fleet_ids(connection: Connection) -> set[str]:
    return set(connection.scalars(select(removed_fleets.c.id)))


def expired_fleets(connection: Connection, before: float, limit: int) -> dict[str, list[int]]:
    """Return the fleets that were removed before this time, each with the ids of its replicas."""
    statement = select(removed_fleets.c.id).where(removed_fleets.c.removed_at < before).limit(limit)
    return {fleet_id: replica_ids(connection, fleet_id) for fleet_id in connection.scalars(statement).all()}


def expired_replicas(connection: Connection, before: float, limit: int) -> list[tuple[str, int]]:
    """Return the replicas that ended before this time. Those of a removed fleet are kept for as long as it is."""
    statement = select(past_replicas.c.fleet_id, past_replicas.c.id).where(
        past_replicas.c.ended_at < before,
        ~select(removed_fleets.c.id).where(removed_fleets.c.id == past_replicas.c.fleet_id).exists(),
    )
    return [(fleet_id, replica_id) for fleet_id, replica_id in connection.execute(statement.limit(limit))]
