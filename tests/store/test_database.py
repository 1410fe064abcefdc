import asyncio
import contextlib

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import text

from warmfleet.model.errors import InvalidInputError
from warmfleet.model.records import FleetRecord, JobRecord
from warmfleet.model.statuses import JobStatus
from warmfleet.store import migrations, queries, tables
from warmfleet.store.database import Commit, Database, LockHeldError
from warmfleet.store.journal import Journal
from warmfleet.store.rows import to_row


@pytest.fixture
def database(new_database):
    with contextlib.closing(Database(new_database())) as database:
        database.identity = database.open("check")
        yield database


def job(number, **fields):
    return JobRecord(id=number, kind="command", digest="digest", pool_id="pool", submitted_at=1.5, **fields)


def commit_of(*records):
    commit = Commit(0, "")
    for table, row in map(to_row, records):
        commit.writes.setdefault(table, []).append(row)
    return commit


def read(database, query, *arguments):
    with database.engine.connect() as connection:
        return query(connection, *arguments)


def test_the_migrations_equal_the_schema(database):
    options = {"version_table": migrations.VERSION_TABLE, "compare_type": True}
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection, opts=options), tables.metadata) == []
    scripts = ScriptDirectory(migrations.__path__[0])
    assert tuple(each.revision for each in scripts.walk_revisions())[::-1] == migrations.REVISIONS


def test_a_database_of_a_newer_release_is_refused_untouched(database):
    database.close()
    with database.engine.begin() as connection:
        connection.execute(text("UPDATE warmfleet_schema SET version_num = '9999'"))
    with pytest.raises(InvalidInputError, match="newer release"):
        database.open("check")
    with database.engine.connect() as connection:
        assert connection.execute(
            text("SELECT boot, version_num FROM warmfleet_controller, warmfleet_schema")
        ).all() == [(1, "9999")]


def test_any_text_is_stored_as_it_is(database):
    stored = job(
        2**40, name="'; DROP TABLE warmfleet_jobs; -- %s :x", reason="a NUL \0 and \U0001f600", result='"\\u0000"'
    )
    database.commit(commit_of(stored))
    (found,) = read(database, queries.jobs_by_id, [2**40])
    assert (found.name, found.reason, found.result) == (stored.name, stored.reason, stored.result)


def test_a_commit_is_all_or_nothing(database):
    twins = [FleetRecord(id=each, name="same", kind="pool", created_at=0, leased_at=0) for each in "ab"]
    with pytest.raises(RuntimeError, match="refused a commit"):
        database.commit(commit_of(job(1), *twins))
    database.commit(commit_of(job(2)))
    assert [each.id for each in read(database, queries.jobs_by_id, [1, 2])] == [2]


def test_a_replaced_controller_can_write_nothing(database):
    with contextlib.closing(Database(database.engine.url)) as successor:
        with pytest.raises(LockHeldError):
            successor.open("check")
        database.close()
        assert successor.open("check").id == database.identity.id
    with pytest.raises(LockHeldError):
        database.commit(commit_of(job(1)))
    assert read(database, queries.jobs_by_id, [1]) == []


def test_the_items_of_a_batch_are_kept_for_as_long_as_a_later_try_needs_them(database):
    ended = {"status": JobStatus.SUCCEEDED, "ended_at": 10}
    first_try = [job(1, root_id=1, **ended), job(2, root_id=1, parent_id=1, chunk=0, **ended)]
    database.commit(commit_of(*first_try, job(3, root_id=1), job(4, **ended)))
    assert [each.id for each in read(database, queries.expired_jobs, 20, 10)] == [4]


def test_writes_of_one_step_share_a_commit(database):
    commits, commit = [], database.commit
    database.commit = lambda batch: (commit(batch), commits.append(len(batch.writes[tables.jobs])))

    async def write_many():
        journal = Journal(database, database.identity, pytest.fail)

        async def write(number):
            journal.write(job(number))
            await journal.settled()
            assert read(database, queries.jobs_by_id, [number])

        await asyncio.gather(*map(write, range(50)))
        journal.close()

    asyncio.run(write_many())
    assert commits == [50]
