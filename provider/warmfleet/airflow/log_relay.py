"""Copy a job's log from a trigger, slowly enough that the triggerer never blocks.

All triggers log into one pipe, which Airflow drains 4 KiB at a time between queries to its database. Once that is full,
a write stops the whole event loop. So triggers take turns within one budget, and the resumed task copies what is left.
"""

import asyncio
import contextlib
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from warmfleet.airflow import config
from warmfleet.airflow.job_log import JobLog, LogPosition
from warmfleet.airflow.log_bookmark import Bookmark
from warmfleet.model.errors import WarmfleetError
from warmfleet.model.limits import KIB
from warmfleet.model.views import LogPage

if TYPE_CHECKING:
    from warmfleet.client import AsyncClient

_PAGE_BYTES = 16 * KIB
_BYTES_PER_SECOND = 100 * KIB
_RECORD_OVERHEAD_BYTES = 400
# If the pipe fills even so, writing takes at most this share of the loop's time.
_SHARE_OF_LOOP = 0.05
_LONGEST_PAUSE_SECONDS = 5
# Airflow drops the lines that are still in the pipe when a trigger ends.
_DRAIN_SECONDS = 0.5

_turns: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = weakref.WeakKeyDictionary()


class LogRelay:
    def __init__(self, job_id: int, start: LogPosition, bookmark: Bookmark, write: Callable[[str], object]) -> None:
        self._job_id = job_id
        self._bookmark = bookmark
        self._write = write
        self._log = JobLog(job_id, start, config.number("max_task_log_mb"), self._write_record)
        self._unpaid_bytes = 0
        self._written_at = -_DRAIN_SECONDS

    async def run(self, client: "AsyncClient", poll_seconds: float | None) -> None:
        """Until it is cancelled. An error only ends the copying: the wait for the job meets it too, and reports it."""
        log, job = self._log, [self._job_id]
        with contextlib.suppress(WarmfleetError), client.subscribe(jobs=job, logs=job) as changes:
            while not log.capped:
                page = await client.log_page(self._job_id, attempt=log.attempt, offset=log.offset, limit=_PAGE_BYTES)
                more = await self._feed(page) if page.text else log.feed(page)
                await self._bookmark.move(log.position)
                if not (more or log.capped):
                    limits = [limit for limit in (poll_seconds, self._bookmark.due_in) if limit is not None]
                    await changes.wait(min(limits, default=None))

    async def hand_over(self) -> LogPosition:
        await asyncio.sleep(self._written_at + _DRAIN_SECONDS - time.monotonic())
        return self._log.position

    async def _feed(self, page: LogPage) -> bool:
        async with _turns.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            started = time.monotonic()
            more = self._log.feed(page)
            pause = max(self._unpaid_bytes / _BYTES_PER_SECOND, (time.monotonic() - started) / _SHARE_OF_LOOP)
            self._unpaid_bytes = 0
            await asyncio.sleep(min(pause, _LONGEST_PAUSE_SECONDS))
        return more

    def _write_record(self, text: str) -> None:
        self._write(text)
        self._unpaid_bytes += len(text.encode(errors="replace")) + _RECORD_OVERHEAD_BYTES
        self._written_at = time.monotonic()
