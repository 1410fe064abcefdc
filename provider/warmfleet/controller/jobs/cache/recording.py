"""Enter each job that has succeeded in the cache. An entry names the job, and holds no copy of its result."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

from pydantic_core import from_json

from warmfleet.controller.jobs.cache.keys import CacheKeys, chunk_digest, entry_key
from warmfleet.controller.jobs.cache.manifest import read_manifest
from warmfleet.controller.state.entities import Job
from warmfleet.controller.state.events import JobEnded
from warmfleet.controller.state.memory import State
from warmfleet.model.records import WHOLE_RESULT, BatchRecord, CacheEntryRecord
from warmfleet.model.statuses import JobStatus
from warmfleet.runtime.values.nodes import references_in
from warmfleet.store.files import FileStore, LostFileError

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class CacheRecorder:
    _state: State
    _files: FileStore
    _keys: CacheKeys

    def on_job_ended(self, event: JobEnded) -> None:
        job = event.job
        asker = job if job.parent_id is None else self._state.in_memory(job.parent_id)
        if asker is None or asker.cache_key is None or job.status is not JobStatus.SUCCEEDED or not job.history:
            return
        pool = self._state.fleets.get(job.pool_id)
        environment = pool and self._keys.actual_environment(job, asker.resolution, pool)
        if not environment or _borrows_values(job):
            return
        try:
            entries = [(b"", WHOLE_RESULT)] if asker.batch is None else list(self._entries(job, asker.batch))
        except (LostFileError, OSError) as error:
            logger.warning("Job %d is left out of the cache: %s", job.id, error)
            return
        for item, position in entries:
            key = entry_key(f"{asker.cache_key}{environment}", item)
            self._state.journal.write(CacheEntryRecord(key, job.id, position))

    def _entries(self, job: Job, batch: BatchRecord) -> Iterator[tuple[bytes, int]]:
        """Yield the digest of each item or chunk that can be reused, with its position in the job's result."""
        items = [line.digest for line in read_manifest(self._files, batch, batch.items_in(job))]
        if batch.chunk_size is None:
            yield items[0], WHOLE_RESULT
            return
        result = from_json(job.result or "null")
        is_shared_out = isinstance(result, list) and len(result) == len(items)
        # Any other result, such as a sum, is true only of these items together.
        by_item = (is_shared_out or result is None) and not batch.positional
        if by_item:
            yield from ((item, at if is_shared_out else WHOLE_RESULT) for at, item in enumerate(items))
        if job.outputs or not by_item:
            yield chunk_digest(items), 0 if is_shared_out else WHOLE_RESULT


def _borrows_values(job: Job) -> bool:
    """Whether the result refers to a stored value that another job holds, and that may therefore expire first."""
    if not job.encoded or '"stored"' not in (job.result or ""):
        return False
    return any(each.get("job") != job.id for each in references_in(from_json(job.result or "")))
