"""A batch is a parent job whose children are made as room appears, so its size costs neither memory nor queue."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from typing import TYPE_CHECKING

from warmfleet.controller.entities import Job
from warmfleet.controller.events import describe_error
from warmfleet.controller.jobs.items import ItemIndex, index_items
from warmfleet.model.base import JobKind
from warmfleet.model.errors import InvalidInputError, UnavailableError
from warmfleet.model.records import BatchRecord, Verdict
from warmfleet.model.requests import Batch
from warmfleet.model.statuses import JobStatus
from warmfleet.store import queries

if TYPE_CHECKING:
    from warmfleet.controller.core import Core

# Each start makes the next child at once, so a few waiting ones keep any number of workers busy.
_WAITING_CHILDREN = 4
_NAMED_FAILURES = 5


@dataclass(eq=False)
class _Run:
    index: ItemIndex
    kind: JobKind
    done_before: set[int]  # chunks still ahead that an earlier try finished
    waiting: int
    filling: bool = False


def _parts(job: Job) -> tuple[BatchRecord, Batch, dict[int, Job]]:
    assert job.batch is not None
    assert job.definition.batch is not None
    assert job.dependents is not None
    return job.batch, job.definition.batch, job.dependents


class Batches:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._runs: dict[int, _Run] = {}

    def start(self, job: Job) -> None:
        pool = self._core.jobs.pool(job)
        assert pool is not None
        if pool.fleet.failed:
            self._core.jobs.stop(job, self._core.versions.verdict(pool.fleet))
        elif gap := pool.shortfall(job.demand):
            self._core.jobs.stop(job, Verdict(JobStatus.FAILED_NO_RESOURCE, gap))
        else:
            self._core.spawn(self._load(job))

    def forget(self, job: Job) -> None:
        self._runs.pop(job.id, None)

    def backlog(self, job: Job) -> int:
        """How many more children could run at once than have been made."""
        record, options, children = _parts(job)
        if job.verdict is not None:
            return 0
        run = self._runs.get(job.id)
        left = record.chunks - record.next_chunk - (len(run.done_before) if run else 0)
        return left if options.max_concurrency is None else min(left, options.max_concurrency - len(children))

    def item_started(self, job: Job, child: Job) -> None:
        if job.status is JobStatus.PENDING:
            job.started_at = self._core.clock.now()
            self._core.jobs.set_status(job, JobStatus.RUNNING)
        if (run := self._runs.get(job.id)) and len(child.history) == 1:
            run.waiting -= 1
            self._fill(job, run)

    def item_ended(self, job: Job, child: Job) -> None:
        core, (record, options, _) = self._core, _parts(job)
        count = len(record.items_of(child.chunk or 0))
        if child.status is JobStatus.SUCCEEDED:
            record.succeeded += count
        elif job.verdict is None:
            record.failed += count
            record.first_failed_jobs = (*record.first_failed_jobs, child.id)[:_NAMED_FAILURES]
        core.state.save_job(job)
        if job.verdict is None and record.failed > options.max_failures:
            reason = (
                f"{record.failed} of {record.total} items failed, more than max_failures ({options.max_failures}). "
                f"The last was job {child.id}: {child.reason}"
            )
            core.jobs.stop(job, Verdict(JobStatus.FAILED, reason))
        elif run := self._runs.get(job.id):
            run.waiting -= not child.history
            self._fill(job, run)

    async def _load(self, job: Job) -> None:
        core, (record, _, children) = self._core, _parts(job)
        kind: JobKind = "function" if job.warm_key else "command"
        path, done = core.files.path(record.items), set()
        try:
            index = await asyncio.to_thread(index_items, path, record.chunk_size, in_variable=kind == "command")
            if job.root_id not in (None, job.id):
                done = await core.state.read(queries.succeeded_chunks, job.root_id or 0, job.id)
        except UnavailableError:
            job.timer = core.clock.call_at(core.clock.now() + 1, core.jobs.proceed, job)
            return
        except (OSError, InvalidInputError) as error:
            core.jobs.stop(job, Verdict(JobStatus.FAILED, f"Its items cannot be read: {describe_error(error)}"))
            return
        if job.status.ended:
            return
        record.resumed = sum(len(record.items_of(chunk)) for chunk in done)
        ahead = {chunk for chunk in done if chunk >= record.next_chunk}
        self._runs[job.id] = run = _Run(index, kind, ahead, sum(not child.history for child in children.values()))
        self._fill(job, run)

    def _fill(self, job: Job, run: _Run) -> None:
        core, (record, options, children) = self._core, _parts(job)
        # A child that fails as it is made comes back here.
        if run.filling:
            return
        run.filling = True
        while job.verdict is None and record.next_chunk < record.chunks:
            chunk = record.next_chunk
            if chunk in run.done_before:
                run.done_before.remove(chunk)
                record.next_chunk += 1
            elif run.waiting < _WAITING_CHILDREN and len(children) < (options.max_concurrency or record.chunks):
                record.next_chunk += 1
                run.waiting += 1
                self._make_child(job, run, chunk)
            else:
                break
        run.filling = False
        if job.verdict is not None:
            return
        core.state.save_job(job)
        if not children and record.next_chunk == record.chunks:
            core.jobs.set_status(job, JobStatus.RUNNING)
            tolerated = (
                f"{record.failed} of {record.total} items failed, within max_failures." if record.failed else None
            )
            core.jobs.finish(job, JobStatus.SUCCEEDED, tolerated)

    def _make_child(self, job: Job, run: _Run, chunk: int) -> None:
        core = self._core
        child = Job(
            id=core.next_job_id(),
            kind=run.kind,
            digest=job.digest,
            pool_id=job.pool_id,
            pool=job.pool,
            submitted_at=core.clock.now(),
            name=job.name,
            priority=job.priority,
            resources=job.resources,
            reservation=job.reservation,
            owner=job.owner,
            work=job.work,
            rank=chunk,
            num_jobs=len(run.index.starts) - 1,
            parent_id=job.id,
            root_id=job.root_id,
            chunk=chunk,
            span=(run.index.starts[chunk], run.index.starts[chunk + 1]),
            definition=job.definition,
            demand=job.demand,
            lane=job.lane,
        )
        core.jobs.register(child)
        core.state.save_job(child)
        core.jobs.proceed(child)
