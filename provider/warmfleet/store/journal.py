"""Group commit: the one writer, off the event loop.

The controller changes its records in memory and stages them here. Nothing may leave the process (an answer, an
order, a launch) before `settled` has returned, so a crash loses only what no one has heard of.
"""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import Table

from warmfleet.backoff import Backoff
from warmfleet.model.errors import UnavailableError
from warmfleet.model.records import Record
from warmfleet.store.database import Commit, Database, Identity
from warmfleet.store.rows import Row, to_row

logger = logging.getLogger(__name__)

_TOUCH_SECONDS = 5
_BACKOFF = Backoff(first=0.05, longest=1)


class Journal:
    def __init__(self, database: Database, identity: Identity, fatal: Callable[[BaseException], None]) -> None:
        self._database = database
        self._identity = identity
        self._fatal = fatal
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="writer")
        self._writes: dict[int, Record] = {}
        self._deletes: list[tuple[Table, Row]] = []
        self._dirty = False
        self._writer: asyncio.Task[None] | None = None
        # Who waits for the commit under way, and who for the next one; True if they would rather fail than wait.
        self._current: dict[asyncio.Future[None], bool] = {}
        self._next: dict[asyncio.Future[None], bool] = {}
        self.outage: str | None = None

    def write(self, record: Record) -> None:
        """Stage a record. Its fields are read when the commit starts, so later changes in this step are included."""
        self._writes[id(record)] = record
        self.touch()

    def delete(self, table: Table, key: Row, record: Record | None = None) -> None:
        self._writes.pop(id(record), None)
        self._deletes.append((table, key))
        self.touch()

    def touch(self) -> None:
        """Commit even if nothing has changed, which proves that this controller still holds the database."""
        self._dirty = True
        if self._writer is None:
            self._writer = self._loop.create_task(self._drain())

    async def keep_touching(self) -> None:
        """Commit now and then, so that an idle controller also notices that it has lost its database or its lock."""
        while True:
            await asyncio.sleep(_TOUCH_SECONDS)
            self.touch()

    def check(self) -> None:
        """Raise `UnavailableError` during an outage, so that a request changes nothing that cannot be committed."""
        if self.outage is not None:
            raise UnavailableError(self.outage)

    async def settled(self, *, patient: bool = False) -> None:
        """Return once all that was staged is on disk. In an outage, raise `UnavailableError` unless `patient`."""
        if self._writer is None:
            return
        if not patient:
            self.check()
        future = self._loop.create_future()
        (self._next if self._dirty else self._current)[future] = not patient
        await future

    def close(self) -> None:
        if self._writer is not None:
            self._writer.cancel()
        self._thread.shutdown()

    async def _drain(self) -> None:
        try:
            while self._dirty:
                commit = self._collect()
                self._current, self._next = self._next, {}
                await self._persist(commit)
                for future in self._current:
                    if not future.done():
                        future.set_result(None)
                self._current = {}
            self._writer = None
        except Exception as error:
            # Memory is now ahead of the disk for good. Only a restart from the disk is safe.
            self._refuse(f"The controller is stopping: {error}")
            self._fatal(error)

    def _collect(self) -> Commit:
        commit = Commit(self._identity.last_job, " ".join(sorted(self._identity.backends)))
        for record in self._writes.values():
            table, row = to_row(record)
            commit.writes.setdefault(table, []).append(row)
        for table, key in self._deletes:
            commit.deletes.setdefault(table, []).append(key)
        self._writes, self._deletes, self._dirty = {}, [], False
        return commit

    async def _persist(self, commit: Commit) -> None:
        failures = 0
        while True:
            try:
                await self._loop.run_in_executor(self._thread, self._database.commit, commit)
            except UnavailableError as error:
                # One failure is usually a connection that the server closed long ago.
                if failures:
                    if self.outage is None:
                        logger.error("%s It is paused until it can.", error)
                    self._refuse(str(error))
                failures += 1
                await asyncio.sleep(_BACKOFF.pause(failures))
            else:
                if self.outage is not None:
                    logger.info("The database takes writes again.")
                    self.outage = None
                return

    def _refuse(self, reason: str) -> None:
        self.outage = reason
        for waiters in (self._current, self._next):
            for future, impatient in list(waiters.items()):
                if impatient:
                    del waiters[future]
                    if not future.done():
                        future.set_exception(UnavailableError(reason))
