"""Remove old jobs, their logs, and files that nothing refers to any more."""

from __future__ import annotations

import asyncio
import logging
from typing import TYPE_CHECKING

from warmfleet.controller.sources import uploads_of
from warmfleet.model.errors import UnavailableError
from warmfleet.model.records import JobRecord
from warmfleet.store import queries, tables
from warmfleet.store.logs import fleet_logs, job_log

if TYPE_CHECKING:
    from warmfleet.controller.core import Core

logger = logging.getLogger(__name__)

_DAY_SECONDS = 24 * 3600
_LONGEST_PAUSE_SECONDS = 3600
_JOBS_AT_ONCE = 2000
# An upload comes before the request that uses it, and a job's outputs before its ending.
_UNUSED_FILE_SECONDS = _DAY_SECONDS


class Retention:
    def __init__(self, core: Core) -> None:
        self._core = core

    def remove_log(self, log: str) -> None:
        async def remove() -> None:
            await self._core.journal.settled(patient=True)
            await asyncio.to_thread(self._core.logs.remove, log)

        self._core.spawn(remove())

    async def keep_pruning(self) -> None:
        core = self._core
        for fleet_id in set(core.logs.fleet_ids()) - core.state.fleets.keys():
            self.remove_log(fleet_logs(fleet_id))
        kept_seconds = core.settings.retention_days * _DAY_SECONDS
        while True:
            try:
                await self.prune(core.clock.now() - kept_seconds)
            except (UnavailableError, OSError) as error:
                logger.warning("Pruning is put off: %s", error)
            await asyncio.sleep(min(max(1, kept_seconds / 10), _LONGEST_PAUSE_SECONDS))

    async def prune(self, before: float) -> None:
        core, state = self._core, self._core.state
        while jobs := await state.read(queries.expired_jobs, before, _JOBS_AT_ONCE):
            await asyncio.to_thread(self._remove_logs, jobs)
            for job in jobs:
                state.forget_job(job.id)
                core.journal.delete(tables.jobs, (job.id,))
            logger.info("Pruned %d jobs that ended over %g days ago.", len(jobs), core.settings.retention_days)
        unused = await state.read(queries.unused_definitions)
        # A job submitted during the read may use one again.
        for digest in set(unused) - {job.digest for job in state.jobs.values()} if unused else ():
            core.journal.delete(tables.definitions, (digest,))
        for run in [run for run in state.ended_runs.values() if run.ended_at < before]:
            del state.ended_runs[run.key]
            core.journal.delete(tables.ended_runs, (run.key,), run)
        used = await state.read(queries.files_of_jobs)
        for fleet in state.fleets.values():
            used.update(digest for version in fleet.versions.values() for digest in uploads_of(version.spec))
        await asyncio.to_thread(core.files.prune, used, _UNUSED_FILE_SECONDS)

    def _remove_logs(self, jobs: list[JobRecord]) -> None:
        for job in jobs:
            for number, attempt in enumerate(job.history, 1):
                for rank in range(len(attempt.nodes)):
                    self._core.logs.remove(job_log(job.id, number, rank))
            if job.pool is None:
                self._core.logs.remove(job_log(job.id, len(job.history) + 1))
