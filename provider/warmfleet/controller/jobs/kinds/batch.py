"""A batch is a parent job whose children are made as room appears, so its size costs neither memory nor queue."""

import asyncio
import contextlib
from dataclasses import dataclass, field

from warmfleet.controller.fleets.versions import job_verdict
from warmfleet.controller.jobs.cache.manifest import reused_parts
from warmfleet.controller.jobs.items import ItemIndex, index_items
from warmfleet.controller.jobs.kind import Kind, too_large_for_pool
from warmfleet.controller.jobs.kinds.loader_watch import LoaderWatch, never_loaded
from warmfleet.controller.jobs.kinds.splitting import Part, gaps, halves, may_be_split, narrow
from warmfleet.controller.jobs.lifecycle import Jobs
from warmfleet.controller.jobs.queues import Backlog
from warmfleet.controller.jobs.results import length_warning
from warmfleet.controller.state.entities import Job
from warmfleet.controller.state.event_log import describe_error
from warmfleet.controller.state.tasks import Tasks
from warmfleet.model.base import JobKind
from warmfleet.model.errors import InvalidInputError, UnavailableError
from warmfleet.model.records import BatchRecord, Verdict
from warmfleet.model.requests import Batch
from warmfleet.model.statuses import JobStatus
from warmfleet.model.usage import combined
from warmfleet.store import queries
from warmfleet.store.files import FileStore, LostFileError

# Each start makes the next child at once, so a few waiting children keep any number of workers busy.
_WAITING_CHILDREN = 4
_NAMED_FAILURES = 5


@dataclass(eq=False)
class _Run:
    """A batch whose items have been read."""

    index: ItemIndex
    child_kind: JobKind
    backlog: Backlog
    waiting: int  # children that have not started yet
    filling: bool = False
    loaders: LoaderWatch = field(default_factory=LoaderWatch)
    warned_of_length: bool = False
    # For each chunk still ahead that is partly reused, or partly done by an earlier try, the parts that remain.
    left_over: dict[int, tuple[Part, ...]] = field(default_factory=dict)


@dataclass(eq=False)
class BatchKind(Kind):
    _tasks: Tasks
    _files: FileStore
    _jobs: Jobs
    _runs: dict[int, _Run] = field(default_factory=dict, init=False)

    def registered(self, job: Job) -> None:
        job.dependents = {}
        self._backlogs(job)[job.id] = Backlog(job)

    def route(self, job: Job) -> Verdict | None:
        fleet = self._state.fleets[job.pool_id]
        verdict = job_verdict(fleet) if fleet.failed else too_large_for_pool(job.demand, fleet)
        if verdict is None:
            self._tasks.spawn(self._read_items(job))
        return verdict

    def dependent_started(self, job: Job, dependent: Job) -> None:
        if job.status is JobStatus.PENDING:
            job.started_at = self._clock.now()
            self._state.set_job_status(job, JobStatus.RUNNING)
        if (run := self._runs.get(job.id)) and len(dependent.history) == 1:
            run.waiting -= 1
            self._fill(job, run)

    def dependent_returned(self, job: Job, dependent: Job) -> None:
        if run := self._runs.get(job.id):
            run.waiting += 1

    def dependent_recovering(self, job: Job, dependent: Job) -> None:
        self._watch_loaders(job, dependent)

    def dependent_ended(self, job: Job, dependent: Job) -> None:
        record, options, _ = _parts(job)
        items = record.items_in(dependent)
        count = len(items)
        record.usage = combined((record.usage, dependent.usage))
        if dependent.status is JobStatus.SUCCEEDED:
            record.succeeded += count
            self._check_length(job, dependent)
        elif job.verdict is None and options.split_failed_chunks and count > 1 and may_be_split(dependent):
            record.parts = halves(items) + record.parts
        elif job.verdict is None:
            record.failed += count
            record.first_failed_jobs = (*record.first_failed_jobs, dependent.id)[:_NAMED_FAILURES]
            if dependent.history and dependent.history[-1].failed_loading:
                record.load_failure = f"The last time was in job {dependent.id}: {dependent.reason}"
        job.add_warnings(dependent.warnings)
        self._state.save_job(job)
        self._watch_loaders(job, dependent)
        if job.verdict is None and dependent.status is JobStatus.FAILED and (lost := self._find_lost_items(record)):
            # No other item can run either, whatever `max_failures` allows.
            self._jobs.stop(job, _unreadable(lost))
        elif job.verdict is None and dependent.history and dependent.history[-1].outcome == "bad_requirements":
            self._jobs.stop(job, Verdict(dependent.status, dependent.reason or ""))
        elif job.verdict is None and record.failed > options.max_failures:
            reason = (
                f"{record.failed} of {record.total} items failed, more than max_failures ({options.max_failures}). "
                f"The last was job {dependent.id}: {dependent.reason}"
            )
            self._jobs.stop(job, Verdict(JobStatus.FAILED, reason))
        elif run := self._runs.get(job.id):
            run.waiting -= not dependent.history
            self._fill(job, run)

    def ended(self, job: Job) -> None:
        del self._backlogs(job)[job.id]
        self._runs.pop(job.id, None)

    def _find_lost_items(self, record: BatchRecord) -> LostFileError | None:
        try:
            with contextlib.suppress(OSError):
                self._files.keep(record.items)
        except LostFileError as error:
            return error
        return None

    def _watch_loaders(self, job: Job, dependent: Job) -> None:
        run = self._runs.get(job.id)
        if run and dependent.history and job.verdict is None and (verdict := run.loaders.note_attempt(dependent)):
            self._jobs.stop(job, verdict)

    def _check_length(self, job: Job, dependent: Job) -> None:
        """Warn of the first chunk whose result cannot be shared out among its items."""
        run, record = self._runs.get(job.id), _parts(job)[0]
        if run and not run.warned_of_length and (warning := length_warning(record, dependent)):
            run.warned_of_length = True
            job.add_warnings([warning])

    def _backlogs(self, job: Job) -> dict[int, Backlog]:
        return self._queues.pool(self._state.fleets[job.pool_id]).backlogs

    async def _read_items(self, job: Job) -> None:
        """Index the items, look up which of them are reused or done by earlier tries, and make the first children."""
        record, _, children = _parts(job)
        kind: JobKind = "function" if job.warm_key else "command"
        done, parts = set(), {}
        reused: set[int] = set()
        partly_reused: dict[int, list[Part]] = {}
        try:
            index = await asyncio.to_thread(
                index_items, self._files, record.items, record.chunk_size, in_variable=kind == "command"
            )
            if record.cached:
                reused, partly_reused = await asyncio.to_thread(reused_parts, self._files, record)
            if job.root_id not in (None, job.id):
                done = await self._state.read(queries.succeeded_chunks, job.root_id or 0, job.id)
                if record.chunk_size:
                    parts = await self._state.read(queries.succeeded_parts, job.root_id or 0, job.id)
        except UnavailableError:
            job.timer = self._clock.call_at(self._clock.now() + 1, self._jobs.proceed, job)
            return
        except (OSError, InvalidInputError, LostFileError) as error:
            self._jobs.stop(job, _unreadable(error))
            return
        if job.status.ended:
            return
        left_over = {chunk: left for chunk, each in parts.items() if (left := gaps(record.items_of(chunk), each))}
        record.resumed = sum(len(record.items_of(chunk)) for chunk in done)
        record.resumed -= sum(end - start for left in left_over.values() for start, end in left)
        done |= reused | partly_reused.keys()
        for chunk, each in partly_reused.items():
            left_over.pop(chunk, None)
            if left := gaps(record.items_of(chunk), each + parts.get(chunk, [])):
                left_over[chunk] = left
        backlog = self._backlogs(job)[job.id]
        backlog.done_before = {chunk for chunk in done - left_over.keys() if chunk >= record.next_chunk}
        self._runs[job.id] = run = _Run(index, kind, backlog, sum(not child.history for child in children.values()))
        run.left_over = left_over
        self._fill(job, run)

    def _fill(self, job: Job, run: _Run) -> None:
        """Make children until enough of them wait, and end the batch when no item is left."""
        record, options, children = _parts(job)
        # A child that fails as it is made comes back here.
        if run.filling:
            return
        run.filling = True
        most = options.max_concurrency or record.total
        while job.verdict is None and (record.parts or record.next_chunk < record.chunks):
            chunk = record.next_chunk
            if chunk in run.backlog.done_before:
                run.backlog.done_before.remove(chunk)
                record.next_chunk += 1
            elif run.waiting >= _WAITING_CHILDREN or len(children) >= most:
                break
            elif record.parts:
                self._accept_part(job, run)
            elif chunk in run.left_over:
                record.parts = run.left_over.pop(chunk)
                record.next_chunk += 1
            else:
                record.next_chunk += 1
                run.waiting += 1
                self._jobs.accept(self._child(job, run, chunk))
        run.filling = False
        if job.verdict is not None:
            return
        self._state.save_job(job)
        if not children and record.next_chunk == record.chunks:
            # A batch with nothing to do has never started, and no job goes from PENDING straight to SUCCEEDED.
            self._state.set_job_status(job, JobStatus.RUNNING)
            tolerated = f"{record.failed} of {record.total} items failed, within max_failures."
            if reason := never_loaded(record):
                self._jobs.finish(job, JobStatus.FAILED, reason)
            else:
                self._jobs.finish(job, JobStatus.SUCCEEDED, tolerated if record.failed else None)

    def _accept_part(self, job: Job, run: _Run) -> None:
        """Make the child for the first part of a split chunk that has none."""
        record = _parts(job)[0]
        part, record.parts = record.parts[0], record.parts[1:]
        chunk = part[0] // (record.chunk_size or 1)
        child = self._child(job, run, chunk)
        try:
            narrow(self._files, record.items, child, record.items_of(chunk), part)
        except (OSError, LostFileError) as error:
            self._jobs.stop(job, _unreadable(error))
            return
        run.waiting += 1
        self._jobs.accept(child)

    def _child(self, job: Job, run: _Run, chunk: int) -> Job:
        return Job(
            id=self._state.new_job_id(),
            kind=run.child_kind,
            digest=job.digest,
            pool_id=job.pool_id,
            pool=job.pool,
            submitted_at=self._clock.now(),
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
            span_checksum=run.index.checksums[chunk],
            definition=job.definition,
            demand=job.demand,
            run_key=job.run_key,
        )


def _unreadable(error: Exception) -> Verdict:
    return Verdict(JobStatus.FAILED, f"Its items cannot be read: {describe_error(error)}")


def _parts(job: Job) -> tuple[BatchRecord, Batch, dict[int, Job]]:
    """Return a batch's progress, its options and its unfinished children."""
    assert job.batch is not None
    assert job.definition.batch is not None
    assert job.dependents is not None
    return job.batch, job.definition.batch, job.dependents
