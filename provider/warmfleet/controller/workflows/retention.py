"""Remove old jobs, fleets and replicas with their logs, and files that nothing refers to any more."""

import asyncio
import logging
from collections.abc import Iterable
from dataclasses import dataclass

from warmfleet.controller.jobs.cache.lookup import CacheLookup
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.definitions import uploads_of
from warmfleet.controller.state.memory import State
from warmfleet.controller.state.resolutions import Resolutions
from warmfleet.model.errors import UnavailableError
from warmfleet.model.records import JobRecord
from warmfleet.settings import Settings
from warmfleet.store import cache_queries, history_queries, queries, tables
from warmfleet.store.files import FileStore
from warmfleet.store.logs import LogStore, fleet_logs, job_log, replica_log

logger = logging.getLogger(__name__)

_DAY_SECONDS = 24 * 3600
_LONGEST_PAUSE_SECONDS = 3600
_JOBS_AT_ONCE = 2000
_FLEETS_AT_ONCE = 200
_REPLICAS_AT_ONCE = 2000
_CACHE_ROWS_AT_ONCE = 10_000
# An upload comes before the request that uses it, and a job's outputs before its ending.
_UNUSED_FILE_SECONDS = _DAY_SECONDS


@dataclass(eq=False)
class Retention:
    _state: State
    _clock: Clock
    _settings: Settings
    _logs: LogStore
    _files: FileStore
    _resolutions: Resolutions
    _cache: CacheLookup

    async def keep_pruning(self) -> None:
        kept_seconds = self._settings.retention_days * _DAY_SECONDS
        strays_removed = False
        while True:
            try:
                if not strays_removed:
                    await self._remove_stray_logs()
                    strays_removed = True
                await self._prune(self._clock.now() - kept_seconds)
            except (UnavailableError, OSError) as error:
                logger.warning("Pruning is put off: %s", error)
            await asyncio.sleep(min(max(1, kept_seconds / 10), _LONGEST_PAUSE_SECONDS))

    async def _prune(self, before: float) -> None:
        """Remove what ended before this time, and then whatever only that referred to."""
        state = self._state
        while count := await self._remove_some_jobs(before):
            logger.info("Pruned %d jobs that ended over %g days ago.", count, self._settings.retention_days)
        await self._remove_history(before)
        for table in (tables.reuses, tables.cache_entries):
            while keys := await state.read(cache_queries.orphans, table, _CACHE_ROWS_AT_ONCE):
                for key in keys:
                    state.journal.delete(table, key)
        unused = await state.read(queries.unused_definitions)
        # A job submitted during the read may use one again.
        for digest in set(unused) - {job.digest for job in state.jobs.values()} if unused else ():
            state.journal.delete(tables.definitions, (digest,))
        self._resolutions.prune(before)
        for run in [run for run in state.ended_runs.values() if run.ended_at < before]:
            del state.ended_runs[run.key]
            state.journal.delete(tables.ended_runs, (run.key,), run)
        used = await state.read(queries.files_of_jobs)
        for fleet in state.fleets.values():
            used.update(digest for version in fleet.versions.values() for digest in uploads_of(version.spec))
        await asyncio.to_thread(self._files.prune, used, _UNUSED_FILE_SECONDS)

    async def _remove_some_jobs(self, before: float) -> int:
        async with self._cache.lock:
            jobs = await self._state.read(queries.expired_jobs, before, _JOBS_AT_ONCE)
            if jobs:
                await asyncio.to_thread(self._remove_logs, jobs)
            for job in jobs:
                self._state.forget_job(job.id)
                self._state.journal.delete(tables.jobs, (job.id,))
        return len(jobs)

    async def _remove_history(self, before: float) -> None:
        """Remove each log before its row, so that a crash between the two leaves the row for the next time."""
        state = self._state
        while fleets := await state.read(history_queries.expired_fleets, before, _FLEETS_AT_ONCE):
            await self._remove_each(map(fleet_logs, fleets))
            for fleet_id, replica_ids in fleets.items():
                state.journal.delete(tables.removed_fleets, (fleet_id,))
                for replica_id in replica_ids:
                    state.journal.delete(tables.past_replicas, (fleet_id, replica_id))
        while replicas := await state.read(history_queries.expired_replicas, before, _REPLICAS_AT_ONCE):
            await self._remove_each(replica_log(*key) for key in replicas)
            for key in replicas:
                state.journal.delete(tables.past_replicas, key)

    async def _remove_stray_logs(self) -> None:
        """Remove the logs of fleets that the database does not know, as after a restore from backup."""
        strays = set(self._logs.fleet_ids()) - self._state.fleets.keys()
        await self._remove_each(map(fleet_logs, strays - await self._state.read(history_queries.fleet_ids)))

    async def _remove_each(self, logs: Iterable[str]) -> None:
        for log in logs:
            await asyncio.to_thread(self._logs.remove, log)

    def _remove_logs(self, jobs: list[JobRecord]) -> None:
        for job in jobs:
            for number, attempt in enumerate(job.history, 1):
                for rank in range(len(attempt.nodes)):
                    self._logs.remove(job_log(job.id, number, rank))
            # A one-off job may have ended during the setup for an attempt that never began.
            if job.pool is None:
                self._logs.remove(job_log(job.id, len(job.history) + 1))
