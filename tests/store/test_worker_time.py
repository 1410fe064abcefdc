"""The sums of worker time, on both kinds of database."""

import contextlib
import datetime

import pytest

from tests.store.test_database import commit_of, read
from warmfleet.model.errors import InvalidInputError
from warmfleet.model.records import WorkerTimeRecord
from warmfleet.model.worker_time import UsageQuery
from warmfleet.store import usage_queries
from warmfleet.store.database import Database

TODAY = datetime.date(2025, 2, 1)


def test_rows_add_up_once_however_often_they_are_written(new_database, monkeypatch):
    commit = commit_of(
        WorkerTimeRecord(1, 0, "2025-01-31", "pool", "here", "etl", "run", "load", busy_seconds=10, priced_cost=1),
        WorkerTimeRecord(2, 0, "2025-02-01", "pool", "here", "etl", "run", "load", busy_seconds=5, unpriced_seconds=5),
        WorkerTimeRecord(2, 1, "2025-02-01", "pool", idle_seconds=30, priced_cost=3),
    )
    with contextlib.closing(Database(new_database())) as database:
        database.open("check")
        database.commit(commit)
        database.commit(commit)

        def sums(*by, **filters):
            rows = read(database, usage_queries.usage_rows, UsageQuery(by=by, **filters), TODAY)
            return [(row.dag_id, row.busy_seconds, row.idle_seconds, row.cost, row.priced_cost) for row in rows]

        assert sums("task") == [(None, 0, 30, 3, 3), ("etl", 15, 0, None, 1)]
        assert sums(days=1, unowned=False) == [(None, 5, 0, None, None)]
        assert sums("dag", dag_ids=[]) == [(None, 0, 30, 3, 3)]
        assert sums(fleet="other") == []
        assert read(database, usage_queries.expired, TODAY, 10) == [(1, 0)]
        monkeypatch.setattr(usage_queries, "MAX_USAGE_ROWS", 2)
        with pytest.raises(InvalidInputError, match="Ask for fewer days"):
            sums("day", "dag")
