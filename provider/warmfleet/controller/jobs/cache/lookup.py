"""Find the results that a submission can reuse."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection

from warmfleet.controller.jobs.cache.contents import Contents, digest_of, holds_only_values, is_present
from warmfleet.controller.jobs.cache.keys import CacheKeys, chunk_digest, entry_key
from warmfleet.controller.jobs.cache.manifest import write_manifest
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.definitions import Task
from warmfleet.controller.state.entities import Fleet, Job
from warmfleet.controller.state.memory import State
from warmfleet.model.records import WHOLE_RESULT, JobRecord, ReuseRecord
from warmfleet.model.requests import NewJob, SubmitJobs
from warmfleet.model.spec import Bucket, Spec, Upload
from warmfleet.store import cache_queries, queries
from warmfleet.store.cache_queries import Hit
from warmfleet.store.files import FileStore

# The ends of the names of the variables that tell an item where it stands in its batch.
POSITION_VARIABLES = ("_ITEM_INDEX", "_JOB_RANK", "_NUM_JOBS")
_ITEMS_AT_ONCE = 20_000
_HAS_BUCKET = "`cache` has no effect: the job or its pool mounts a bucket, whose files may have changed."


@dataclass(eq=False)
class Reuse:
    """What the cache has for one new job."""

    work: str | None = None  # the digest of its work, unless it cannot be cached
    warning: str | None = None
    prefix: str | None = None  # of the keys to look up; None if nothing may be reused
    since: float = 0  # nothing older is reused
    sources: set[int] = field(default_factory=set)  # the jobs and batches whose results it reuses
    original: JobRecord | None = None  # the job whose result it reuses, unless it is a batch

    # Only for a batch.
    items: list[bytes] | None = None  # their digests
    chunk_size: int | None = None
    positional: bool = False
    manifest: str | None = None
    cached: int = 0


@dataclass(eq=False)
class CacheLookup:
    _state: State
    _clock: Clock
    _files: FileStore
    _keys: CacheKeys
    # Retention holds this while it removes jobs, so none goes between a hit on it and the record that keeps it.
    lock: asyncio.Lock = field(default_factory=asyncio.Lock, init=False)

    @contextlib.asynccontextmanager
    async def look_up(self, request: SubmitJobs, tasks: list[Task]) -> AsyncIterator[dict[int, Reuse]]:
        """Yield what can be reused, by the place of each job that asks for it. Call `apply` inside the block."""
        asking = [at for at, new in enumerate(request.jobs) if new.cache]
        if not asking:
            yield {}
            return
        reuses = {at: await self._describe(request, request.jobs[at], tasks[at]) for at in asking}
        async with self.lock:
            await self._state.read(self._search, list(reuses.values()))
            yield reuses

    def apply(self, job: Job, reuse: Reuse, previous: JobRecord | None) -> str | None:
        """Give a new job what it reuses. If that leaves it nothing to run or to wait for, return the reason."""
        job.cache_key = reuse.work
        job.add_warnings([reuse.warning] if reuse.warning else [])
        # A task must not end while the job that it replaces is still running.
        may_end = previous is None or previous.status.ended
        if (batch := job.batch) is None:
            if (original := reuse.original) is None or not may_end:
                return None
            self._keep_sources(job, reuse)
            job.result, job.encoded, job.outputs = original.result, original.encoded, original.outputs
            job.cached_from = original.id
            return f"It reuses the result of job {original.id}."
        if job.root_id != job.id and previous is not None and (earlier := previous.batch):
            # The chunks that an earlier try has finished left out the items that it reused, so these must be the same.
            batch.manifest, batch.cached = earlier.manifest, earlier.cached
        else:
            self._keep_sources(job, reuse)
            batch.manifest, batch.cached = reuse.manifest, reuse.cached
        batch.positional = reuse.positional
        if may_end and 0 < batch.cached == batch.total:
            batch.next_chunk = batch.chunks
            return "It reuses the results of all its items."
        return None

    def _keep_sources(self, job: Job, reuse: Reuse) -> None:
        for source in reuse.sources:
            self._state.journal.write(ReuseRecord(job.id, source))

    async def _describe(self, request: SubmitJobs, new: NewJob, task: Task) -> Reuse:
        """Work out the digests of a job's work and items."""
        assert new.cache is not None
        contents, pool = Contents(self._files), self._pool_of(request)
        specs = [task.spec, *([pool.wanted_version.spec] if pool else [])]
        if any(isinstance(source, Bucket) for spec in specs for source in spec.file_mounts.values()):
            return Reuse(warning=_HAS_BUCKET)
        reuse = Reuse(work=await asyncio.to_thread(self._keys.of_work, task, new, request.owner, contents))
        if task.batch is not None:
            await asyncio.to_thread(_describe_items, reuse, task, specs, contents)
        if not new.cache.refresh and (environment := self._keys.expected_environment(task.spec, pool)):
            reuse.prefix = f"{reuse.work}{environment}"
            reuse.since = self._clock.now() - new.cache.max_age if new.cache.max_age else 0
        return reuse

    def _pool_of(self, request: SubmitJobs) -> Fleet | None:
        """A pool that does not exist is refused later, unless the job exists already."""
        if request.pool_id is not None:
            return self._state.fleets.get(request.pool_id)
        return self._state.fleets_by_name.get(request.pool or "")

    def _search(self, connection: Connection, reuses: Sequence[Reuse]) -> None:
        for reuse in reuses:
            if reuse.items is not None:
                self._search_batch(connection, reuse, reuse.items)
            elif reuse.prefix is not None:
                (hit,) = cache_queries.find(connection, [entry_key(reuse.prefix)], reuse.since)
                if hit and (hit.outputs is None or is_present(self._files, hit.outputs)):
                    (reuse.original,) = queries.jobs_by_id(connection, [hit.job_id])
                    reuse.sources.add(hit.source_id)

    def _search_batch(self, connection: Connection, reuse: Reuse, items: list[bytes]) -> None:
        lines = []
        size = reuse.chunk_size or 1
        step = size * max(1, _ITEMS_AT_ONCE // size)
        for start in range(0, len(items), step):
            part = items[start : start + step]
            for digest, hit in zip(part, self._find_items(connection, reuse, part), strict=True):
                lines.append((digest, hit.job_id, hit.position) if hit else (digest, 0, 0))
                if hit:
                    reuse.cached += 1
                    reuse.sources.add(hit.source_id)
        reuse.manifest = write_manifest(self._files, lines)

    def _find_items(self, connection: Connection, reuse: Reuse, items: list[bytes]) -> list[Hit | None]:
        """Return a hit or None for each of these items, which are whole chunks."""
        prefix, size = reuse.prefix, reuse.chunk_size
        if prefix is None:
            return [None] * len(items)
        # The files that a chunk has left may hold other items' data too, so only the same chunk can reuse them.
        usable = functools.cache(functools.partial(holds_only_values if size else is_present, self._files))
        found = cache_queries.find(connection, [entry_key(prefix, item) for item in items], reuse.since)
        hits = [hit if hit and (hit.outputs is None or usable(hit.outputs)) else None for hit in found]
        if size is None:
            return hits
        starts = [start for start in range(0, len(items), size) if not all(hits[start : start + size])]
        keys = [entry_key(prefix, chunk_digest(items[start : start + size])) for start in starts]
        for start, hit in zip(starts, cache_queries.find(connection, keys, reuse.since), strict=True):
            if hit and (hit.outputs is None or is_present(self._files, hit.outputs)):
                for at in range(min(size, len(items) - start)):
                    hits[start + at] = hit if hit.position == WHOLE_RESULT else hit._replace(position=at)
        return hits


def _describe_items(reuse: Reuse, task: Task, specs: list[Spec], contents: Contents) -> None:
    """Work out the items' digests. If the code names a variable that tells an item's place, the place counts too."""
    batch, call = task.batch, task.function
    assert batch is not None
    assert isinstance(batch.items, Upload)
    texts = [task.model_dump_json(exclude_defaults=True), *(spec.setup or "" for spec in specs)]
    code = [call and call.modules, *(spec.workdir for spec in specs)]
    named = {name for name in POSITION_VARIABLES for text in texts if name in text}
    named |= contents.find_words({each.digest for each in code if isinstance(each, Upload)}, POSITION_VARIABLES)
    items = list(contents.of_items(batch.items.digest, encoded=batch.encoded))
    if batch.item_versions is not None:
        versions = contents.of_items(batch.item_versions.digest, encoded=False)
        items = [digest_of(b"version " + version + item) for version, item in zip(versions, items, strict=True)]
    if named:
        shape = f"{batch.chunk_size} {len(items) if '_NUM_JOBS' in named else ''}"
        items = [digest_of(f"{shape} {index} ".encode() + item) for index, item in enumerate(items)]
    reuse.items, reuse.chunk_size, reuse.positional = items, batch.chunk_size, bool(named)
