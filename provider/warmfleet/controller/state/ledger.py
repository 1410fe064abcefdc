"""The stored sums of worker time, by day, fleet and account."""

import datetime
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.memory import State
from warmfleet.model.records import WorkerTimeRecord
from warmfleet.model.worker_time import UsageQuery, UsageReport, WorkerTime, add_up
from warmfleet.policy.timesheet import DAY_SECONDS, Account, Entry
from warmfleet.store import tables, usage_queries

_EPOCH = datetime.date(1970, 1, 1)
_ROWS_AT_ONCE = 2000

_Key = tuple[int, str, Account | None]


@dataclass(eq=False)
class Ledger:
    """A commit may be repeated, so a row is always written whole, from a copy in memory.

    A row that has left memory is never changed again. Further time of its kind starts a new row, and reads add them up.
    """

    _state: State
    _clock: Clock
    _numbers: Iterator[int] = field(default_factory=itertools.count, init=False)
    _active: dict[_Key, WorkerTimeRecord] = field(default_factory=dict, init=False)
    _resting: dict[_Key, WorkerTimeRecord] = field(default_factory=dict, init=False)

    def add(self, day: int, fleet: str, account: Account | None, entry: Entry, hourly_cost: float | None) -> None:
        key = (day, fleet, account)
        row = self._active[key] = self._active.get(key) or self._resting.pop(key, None) or self._new_row(*key)
        row.busy_seconds += entry.busy_seconds
        row.idle_seconds += entry.idle_seconds
        seconds = entry.busy_seconds + entry.idle_seconds
        if hourly_cost is None:
            row.unpriced_seconds += seconds
        else:
            row.priced_cost = (row.priced_cost or 0) + hourly_cost * seconds / 3600
        self._state.journal.write(row)

    def forget_quiet_rows(self) -> None:
        """Drop from memory the rows that have not changed since the previous call."""
        self._active, self._resting = {}, self._active

    async def report(self, query: UsageQuery) -> UsageReport:
        rows = await self._state.read(usage_queries.usage_rows, query, self._date_at(self._clock.now()))
        total = WorkerTime.model_validate(add_up(rows))
        return UsageReport(controller_id=self._state.identity.id, rows=tuple(rows), total=total)

    async def prune(self, kept_days: float) -> None:
        """Remove the days that ended longer ago than this."""
        first_kept = self._date_at(max(0, self._clock.now() - kept_days * DAY_SECONDS))
        while keys := await self._state.read(usage_queries.expired, first_kept, _ROWS_AT_ONCE):
            for key in keys:
                self._state.journal.delete(tables.worker_time, key)

    def _new_row(self, day: int, fleet: str, account: Account | None) -> WorkerTimeRecord:
        date = self._date_at(day * DAY_SECONDS).isoformat()
        return WorkerTimeRecord(self._state.identity.boot, next(self._numbers), date, fleet, *(account or ()))

    def _date_at(self, time: float) -> datetime.date:
        return _EPOCH + datetime.timedelta(time // DAY_SECONDS)
