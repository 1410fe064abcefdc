"""Copies a job's log from a trigger, slowly enough that the triggerer never blocks.

All triggers log into one pipe, which Airflow drains 4 KiB at a time between queries to its database. Once the pipe is
full, a write stops the whole event loop. So triggers take turns within one budget, and the resumed task copies what is
left.
"""

import asyncio
import contextlib
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from warmfleet.airflow import config
from warmfleet.airflow.logs.checkpoint import LogCheckpoint
from warmfleet.airflow.logs.job_log import JobLog, LogPosition
from warmfleet.client.deadline import Deadline
from warmfleet.client.waiting.waiters import job_feed_timeout
from warmfleet.model.errors import WarmfleetError
from warmfleet.model.limits import KIB
from warmfleet.model.views import Job, LogPage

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

_write_locks: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = weakref.WeakKeyDictionary()


class LogRelay:
    """Reads one job's log from `start` on, passes it to `write` at a limited rate, and advances the checkpoint."""

    def __init__(self, job: Job, start: LogPosition, checkpoint: LogCheckpoint, write: Callable[[str], object]) -> None:
        self._job = job
        self._checkpoint = checkpoint
        self._write = write
        self._log = JobLog(job.id, start, config.number("max_task_log_mb"), self._write_record)
        self._bytes_since_pause = 0
        self._written_at = -_DRAIN_SECONDS

    async def run(self, client: "AsyncClient") -> None:
        """Copy until cancelled. An error only ends the copying, since the wait for the job reports the same error."""
        log, job = self._log, self._job
        with contextlib.suppress(WarmfleetError), client.subscribe(jobs=[job.id], logs=[job.id]) as changes:
            while not log.capped:
                page = await client.log_page(job, attempt=log.attempt, offset=log.offset, limit=_PAGE_BYTES)
                more = await self._feed(page) if page.text else log.feed(page)
                await self._checkpoint.advance(log.position)
                if not (more or log.capped):
                    await changes.wait(job_feed_timeout(job, Deadline(self._checkpoint.due_in)))

    async def drain(self) -> LogPosition:
        """Give Airflow time to read the last lines from its pipe, and return how far the log has been copied."""
        await asyncio.sleep(self._written_at + _DRAIN_SECONDS - time.monotonic())
        return self._log.position

    async def _feed(self, page: LogPage) -> bool:
        """Write a page, and keep all triggers from writing for as long as the budget asks for those bytes."""
        async with _write_locks.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            started = time.monotonic()
            more = self._log.feed(page)
            pause = max(self._bytes_since_pause / _BYTES_PER_SECOND, (time.monotonic() - started) / _SHARE_OF_LOOP)
            self._bytes_since_pause = 0
            await asyncio.sleep(min(pause, _LONGEST_PAUSE_SECONDS))
        return more

    def _write_record(self, text: str) -> None:
        self._write(text)
        self._bytes_since_pause += len(text.encode(errors="replace")) + _RECORD_OVERHEAD_BYTES
        self._written_at = time.monotonic()
