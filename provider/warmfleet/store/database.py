"""The connection that writes, and the lock that makes it the only one. Every call here blocks."""

import contextlib
import fcntl
import os
import secrets
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from sqlalchemy import (
    URL,
    ClauseElement,
    Connection,
    Engine,
    Table,
    bindparam,
    create_engine,
    event,
    func,
    make_url,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DataError, DBAPIError, IntegrityError, SQLAlchemyError
from sqlalchemy.sql.compiler import SQLCompiler

from warmfleet.model.errors import InvalidInputError, UnavailableError
from warmfleet.store import tables
from warmfleet.store.id_ledger import IdLedger
from warmfleet.store.migrations import migrate, stored_revision
from warmfleet.store.rows import CHANGING, FLEET, Row, to_row

_ADVISORY_LOCK = 0x7761726D666C6574
# A connection whose peer has vanished must fail, or it would hold the lock or stall the writer for hours.
_KEEPALIVE = {"keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3, "connect_timeout": 10}
_MOST_SQLITE_PARAMETERS = 999  # before SQLite 3.32

Write = Callable[[Connection, Sequence[Row]], int]


class LockHeldError(Exception):
    """Another controller is active for this state."""


@dataclass
class Identity:
    id: str
    boot: int
    last_job: int
    backends: set[str]


@dataclass
class Commit:
    last_job: int
    backends: str
    writes: dict[Table, list[Row]] = field(default_factory=dict)
    deletes: dict[Table, list[Row]] = field(default_factory=dict)  # primary keys


def explain(error: SQLAlchemyError) -> str:
    """Return the driver's own first line, which unlike SQLAlchemy's message holds no statement or values."""
    cause = error.orig if isinstance(error, DBAPIError) else error
    return str(cause).strip().partition("\n")[0]


class Database:
    def __init__(self, url: str | URL, ledger: IdLedger | None = None) -> None:
        self._ledger = ledger
        self.engine = _create_engine(url)
        self.networked = self.engine.dialect.name == "postgresql"
        self._connection: Connection | None = None
        self._lock_file: int | None = None
        self._boot = 0
        insert = postgresql.insert if self.networked else sqlite.insert
        self._upserts = {table: self._prepare_upsert(insert(table), table) for table in CHANGING}
        row = tables.controller
        fence = (
            row.update().where(row.c.boot == bindparam("own")).values(last_job=bindparam("j"), backends=bindparam("b"))
        )
        self._fence = self._prepare(fence, ("j", "b", "own"))

    def open(self, key_check: str) -> Identity:
        """Take the lock, migrate, and start a new boot."""
        try:
            connection = self._connect()
            if not self.networked:
                stored_revision(connection)
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                # Python's driver would otherwise commit each step of a migration by itself.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            migrate(connection)
            identity = _begin_boot(connection, key_check)
            if self._ledger is not None:
                _skip_used_ids(connection, identity, self._ledger)
            connection.commit()
        except SQLAlchemyError as error:
            self._disconnect()
            where = self.engine.url.set(query={}).render_as_string(hide_password=True)
            raise UnavailableError(f"Cannot open the database at {where}: {explain(error)}.") from None
        except BaseException:
            self._disconnect()
            raise
        self._boot = identity.boot
        return identity

    def commit(self, commit: Commit) -> None:
        """Write one transaction, which is safe to repeat. Raise `LockHeldError` if another controller took over."""
        if self._ledger is not None:
            self._ledger.enter(
                commit.last_job,
                replicas=(row[:2] for row in commit.writes.get(tables.replicas, ())),
                versions=(row[:2] for row in commit.writes.get(tables.versions, ())),
                removed_fleets=(key[0] for key in commit.deletes.get(tables.fleets, ())),
            )
        try:
            connection = self._connection or self._reconnect()
            if not self._fence(connection, [(commit.last_job, commit.backends, self._boot)]):
                raise LockHeldError("Another controller has taken over the database.")
            for table, keys in commit.deletes.items():
                columns = table.primary_key.columns
                statement = table.delete().where(*(column == bindparam(f"k{i}") for i, column in enumerate(columns)))
                connection.execute(statement, [{f"k{i}": part for i, part in enumerate(key)} for key in keys])
            for table, rows in commit.writes.items():
                self._upserts[table](connection, rows)
            connection.commit()
        except SQLAlchemyError as error:
            self._disconnect()
            if isinstance(error, DataError | IntegrityError):
                # Waiting cures an outage, but not this.
                raise RuntimeError(f"The database refused a commit: {explain(error)}.") from None
            raise UnavailableError(f"The controller cannot write to its database: {explain(error)}.") from None

    def release_ids(self, last_job: int) -> None:
        """Note the last job's id at an orderly stop, so that the next start goes on from exactly there."""
        if self._ledger is not None:
            self._ledger.close(last_job)

    def close(self) -> None:
        self._disconnect()
        self.engine.dispose()
        if self._lock_file is not None:
            os.close(self._lock_file)
            self._lock_file = None

    def _connect(self) -> Connection:
        if not self.networked and self._lock_file is None:
            self._lock_file = _lock_beside(str(self.engine.url.database))
        self._connection = connection = self.engine.connect()
        if self.networked:
            for name in ("idle", "interval", "count"):
                value = str(_KEEPALIVE[f"keepalives_{name}"])
                connection.execute(select(func.set_config(f"tcp_keepalives_{name}", value, False)))
            if not connection.scalar(select(func.pg_try_advisory_lock(_ADVISORY_LOCK))):
                self._disconnect()
                raise LockHeldError("Another controller is active for this database.")
        return connection

    def _reconnect(self) -> Connection:
        try:
            return self._connect()
        except LockHeldError:
            with self.engine.connect() as connection:
                if connection.scalar(select(tables.controller.c.boot)) != self._boot:
                    raise
            raise UnavailableError("The database has not yet dropped this controller's broken connection.") from None

    def _disconnect(self) -> None:
        if self._connection is not None:
            # Really closed rather than pooled, for the lock lasts as long as the session.
            with contextlib.suppress(SQLAlchemyError):
                self._connection.invalidate()
                self._connection.close()
            self._connection = None

    def _prepare_upsert(self, insert: postgresql.Insert | sqlite.Insert, table: Table) -> Write:
        changes = {name: insert.excluded[name] for name in CHANGING[table]}
        key = list(table.primary_key.columns)
        statement = (
            insert.on_conflict_do_update(index_elements=key, set_=changes)
            if changes
            else insert.on_conflict_do_nothing(index_elements=key)
        )
        upsert = self._prepare(statement, table.columns.keys())
        return upsert if self.networked or table is not tables.jobs else self._in_bulk(statement, table, upsert)

    def _in_bulk(self, statement: ClauseElement, table: Table, singly: Write) -> Write:
        """Write many rows with each statement of SQLite, whose driver must win the interpreter back after each."""
        count, values = _MOST_SQLITE_PARAMETERS // len(table.columns), f"({', '.join('?' * len(table.columns))})"
        before, after = str(statement.compile(self.engine)).split(values)
        sql = before + ", ".join([values] * count) + after

        def run(connection: Connection, rows: Sequence[Row]) -> int:
            rest = len(rows) % count
            for start in range(rest, len(rows), count):
                connection.exec_driver_sql(sql, tuple(chain.from_iterable(rows[start : start + count])))
            if rest:
                singly(connection, rows[:rest])
            return len(rows)

        return run

    def _prepare(self, statement: ClauseElement, names: Sequence[str]) -> Write:
        """Compile a statement once. Compiling it for each job, and converting parameters, costs more than the write."""
        compiled = statement.compile(self.engine)
        assert isinstance(compiled, SQLCompiler)
        assert compiled.positiontup is None or list(compiled.positiontup) == list(names)
        sql = str(compiled)

        def run(connection: Connection, rows: Sequence[Row]) -> int:
            values: Sequence[Row] | Sequence[Mapping[str, Any]] = rows
            if compiled.positiontup is None:
                values = [dict(zip(names, row, strict=True)) for row in rows]
            return connection.exec_driver_sql(sql, values).rowcount

        return run


def _create_engine(text: str | URL) -> Engine:
    fix = "Set database_url to sqlite:////path/to/state.db or postgresql://user:password@host/name."
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise InvalidInputError(f"The setting database_url is not a URL. {fix}") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        options = {name: value for name, value in _KEEPALIVE.items() if name not in url.query}
        try:
            return create_engine(url.set(drivername="postgresql+psycopg"), connect_args=options, pool_pre_ping=True)
        except ImportError:
            raise InvalidInputError("PostgreSQL needs `pip install 'airflow-provider-warmfleet[postgres]'`.") from None
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise InvalidInputError(f"The controller keeps its state in a SQLite file or in PostgreSQL. {fix}")
    engine = create_engine(url, connect_args={"check_same_thread": False, "timeout": 10})
    event.listen(engine, "connect", _make_durable)
    return engine


def _make_durable(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA synchronous=FULL")
    # On macOS, a plain fsync leaves the data in the drive's cache. Other systems ignore this.
    connection.execute("PRAGMA fullfsync=ON")


def _lock_beside(path: str) -> int:
    try:
        descriptor = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise InvalidInputError(f"Cannot open the database {path}: {error.strerror}. Correct database_url.") from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise LockHeldError(f"Another controller is active for the database {path}.") from None
    return descriptor


def _begin_boot(connection: Connection, key_check: str) -> Identity:
    table = tables.controller
    row = connection.execute(select(table).with_for_update()).first()
    if row is None:
        identity = Identity(secrets.token_hex(4), 1, 0, set())
        connection.execute(table.insert().values(id=identity.id, boot=1, last_job=0, backends="", key_check=key_check))
        return identity
    if row.key_check != key_check:
        raise InvalidInputError(
            "The secret key is not the one that this database was written with. "
            "Restore secret.key in the state folder, or set WARMFLEET_SECRET_KEY to what it held."
        )
    connection.execute(table.update().values(boot=row.boot + 1))
    return Identity(row.id, row.boot + 1, row.last_job, set(row.backends.split()))


def _skip_used_ids(connection: Connection, identity: Identity, ledger: IdLedger) -> None:
    """Move every counter past the numbers that the ledger knows of, which after a restore are ahead of the database."""
    table, versions = tables.fleets, tables.versions.c
    fleets = [FLEET.validate_json(text) for text in connection.scalars(select(table.c.details))]
    newest = select(versions.fleet_id, func.max(versions.number)).group_by(versions.fleet_id)
    numbers = {row[0]: row[1] for row in connection.execute(newest)}
    for fleet in fleets:
        fleet.last_version = max(fleet.last_version, numbers.get(fleet.id, 0))
    identity.boot, identity.last_job = ledger.resume(identity.id, identity.boot, identity.last_job, fleets)
    connection.execute(tables.controller.update().values(boot=identity.boot, last_job=identity.last_job))
    if fleets:
        update = table.update().where(table.c.id == bindparam("fleet"))
        connection.execute(update, [{"fleet": fleet.id, "details": to_row(fleet)[1][-1]} for fleet in fleets])
