"""The reads of worker time. Each blocks."""

import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, or_, select

from warmfleet.model.errors import InvalidInputError
from warmfleet.model.worker_time import MAX_USAGE_ROWS, UsageQuery, UsageRow, group_fields, report_order
from warmfleet.store.tables import worker_time

_AMOUNTS = ("busy_seconds", "idle_seconds", "unpriced_seconds", "priced_cost")
_FILTERS = ("fleet", "deployment", "dag_id", "run_id", "task_id")


def usage_rows(connection: Connection, query: UsageQuery, today: datetime.date) -> list[UsageRow]:
    """Return the sums of the query's groups, or raise if there are too many to return them all."""
    columns = worker_time.c
    groups = [columns[name] for name in group_fields(query.by)]
    sums = [func.sum(columns[name]).label(name) for name in _AMOUNTS]
    statement = select(*groups, *sums).where(*_conditions(query, today)).group_by(*groups).having(func.count() > 0)
    found = connection.execute(statement.limit(MAX_USAGE_ROWS + 1)).mappings().all()
    if len(found) > MAX_USAGE_ROWS:
        raise InvalidInputError(f"That makes more than {MAX_USAGE_ROWS:,} rows. Ask for fewer days, or for one DAG.")
    return sorted((UsageRow.model_validate(dict(row)) for row in found), key=report_order)


def expired(connection: Connection, first_kept: datetime.date, limit: int) -> list[tuple[Any, ...]]:
    """Return the primary keys of the rows of earlier days."""
    keys = select(*worker_time.primary_key.columns).where(worker_time.c.day < first_kept.isoformat())
    return [tuple(row) for row in connection.execute(keys.limit(limit))]


def _conditions(query: UsageQuery, today: datetime.date) -> list[ColumnElement[bool]]:
    columns = worker_time.c
    where = [columns[name] == value for name in _FILTERS if (value := getattr(query, name)) is not None]
    if query.days is not None:
        where.append(columns.day > (today - datetime.timedelta(query.days)).isoformat())
    if query.since is not None:
        where.append(columns.day >= query.since.isoformat())
    if query.until is not None:
        where.append(columns.day <= query.until.isoformat())
    if query.dag_ids is not None:
        where.append(or_(columns.dag_id.in_(query.dag_ids), columns.dag_id.is_(None)))
    if not query.unowned:
        where.append(columns.dag_id.is_not(None))
    return where
