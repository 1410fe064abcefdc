"""Accept jobs: all of a request or none, and never the same work twice."""

import contextlib
import hashlib
import json
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field

from warmfleet.controller.fleets.lifetimes import Lifetimes
from warmfleet.controller.jobs.cache.lookup import CacheLookup, Reuse
from warmfleet.controller.jobs.checks import Prepared, Preparer, check_against_pool
from warmfleet.controller.jobs.dispatcher import Dispatcher
from warmfleet.controller.jobs.keys import Keys
from warmfleet.controller.jobs.lifecycle import Jobs
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.definitions import Definitions
from warmfleet.controller.state.entities import Fleet, Job
from warmfleet.controller.state.memory import State
from warmfleet.model.errors import ConflictError, LimitError, NotFoundError, StaleError
from warmfleet.model.records import BatchRecord, JobRecord, Verdict
from warmfleet.model.requests import NewJob, SubmitJobs
from warmfleet.model.spec import Upload
from warmfleet.model.statuses import JobStatus
from warmfleet.policy.demand import Demand
from warmfleet.policy.identity import is_retry, judge_resubmission
from warmfleet.settings import Settings
from warmfleet.store import queries

# A first try that the network held up may arrive after its repeat, and does not know to search the database.
_REMEMBERED_REQUESTS = 10_000


@dataclass(eq=False)
class Submission:
    _state: State
    _clock: Clock
    _settings: Settings
    _definitions: Definitions
    _lifetimes: Lifetimes
    _preparer: Preparer
    _keys: Keys
    _cache: CacheLookup
    _jobs: Jobs
    _dispatcher: Dispatcher
    _requests: OrderedDict[str, Sequence[int]] = field(default_factory=OrderedDict, init=False)

    async def submit(self, request: SubmitJobs) -> list[JobRecord]:
        """Return one job for each in the request: a new one, or the job that a repeat or a key stands for."""
        prepared = await self._preparer.prepare(request)
        keys = [_key(request, new) for new in request.jobs]
        earlier = []
        if request.repeat and not all(keys):
            earlier = await self._state.read(queries.unkeyed_ids_by_request, request.request_id)
        held: contextlib.AbstractAsyncContextManager[dict[str, JobRecord]]
        held = self._keys.hold([key for key in keys if key]) if any(keys) else contextlib.nullcontext({})
        async with held as last, self._cache.look_up(request, [each.task for each in prepared]) as reuses:
            ids = self._accept(request, prepared, keys, last, earlier, reuses)
        self._dispatcher.run()
        return await self._state.find_jobs(ids)

    def remember(self, request_id: str, ids: list[int]) -> None:
        """Note which jobs without a key a request has made, so that a repeat of it makes none."""
        if ids:
            consecutive = ids[-1] - ids[0] + 1 == len(ids)
            self._requests[request_id] = range(ids[0], ids[-1] + 1) if consecutive else ids
            if len(self._requests) > _REMEMBERED_REQUESTS:
                self._requests.popitem(last=False)

    def _accept(
        self,
        request: SubmitJobs,
        prepared: list[Prepared],
        keys: list[str | None],
        last: dict[str, JobRecord],
        earlier: list[int],
        reuses: dict[int, Reuse],
    ) -> list[int]:
        """Create or attach to each job, and return their ids. Nothing changes until every check has passed."""
        self._state.journal.check()
        if not all(new.workload for new in request.jobs):
            self._state.refuse_if_ended(request.owner)
        repeated = iter(earlier or self._requests.get(request.request_id, ()))
        ids: list[int | None] = []
        for new, each, key in zip(request.jobs, prepared, keys, strict=True):
            ids.append(next(repeated, None) if key is None else self._match(request, new, each, last.get(key)))
        fresh = [index for index, job_id in enumerate(ids) if job_id is None]
        fleet = self._find_pool(request) if fresh else None
        warnings = {each: each.warnings for each in (prepared[index] for index in fresh)}
        if fleet is not None:
            warnings = {each: check_against_pool(each, fleet) for each in warnings}
        if fresh and len(self._state.jobs) + len(fresh) > self._settings.max_queued_jobs:
            raise LimitError(
                f"The controller is at its limit of {self._settings.max_queued_jobs:,} unfinished jobs. "
                "Submit when some have ended, use a batch, or raise the setting max_queued_jobs."
            )

        for each in warnings:
            self._definitions.store(each.definition, each.task)
        for index, (new, key) in enumerate(zip(request.jobs, keys, strict=True)):
            previous = last.get(key) if key else None
            if ids[index] is None:
                job = self._create(request, new, prepared[index], key, fleet, previous, warnings[prepared[index]])
                self._start(job, previous, reuses.get(index))
                ids[index] = job.id
            elif previous is not None:
                self._attach(new, previous)
        if fleet is not None:
            self._lifetimes.adopt(fleet, request.owner)
            self._lifetimes.renew(fleet)
        self.remember(request.request_id, [job_id for job_id, key in zip(ids, keys, strict=True) if job_id and not key])
        return [job_id for job_id in ids if job_id is not None]

    def _match(self, request: SubmitJobs, new: NewJob, prepared: Prepared, last: JobRecord | None) -> int | None:
        """Return the id of the existing job that makes this new one needless, if there is one."""
        if last is None:
            return None
        if new.workload is not None and last.workload:
            return last.id  # whatever has changed in the DAG's files since, one queuing of a task runs once
        if last.id == request.reservation:
            raise ConflictError(f"A job cannot replace reservation {last.id}, which it names. Give it its own key.")
        same = self._definitions.is_same(last, prepared.definition) and _same_place(request, last)
        if new.work is None or request.owner is None:
            if not same:
                raise ConflictError(
                    f"The key {new.key!r} belongs to job {last.id}, which has another spec or pool. Use a new key."
                )
            return last.id
        verdict = judge_resubmission(last, request.owner, new.work, same)
        if verdict == "stale":
            raise StaleError(f"A later try of task {new.work.task_id!r} has taken over, with job {last.id}.")
        return last.id if verdict == "attach" else None

    def _find_pool(self, request: SubmitJobs) -> Fleet | None:
        """Return the pool that the request names, or None if its jobs are one-off jobs."""
        state, pool_id = self._state, request.pool_id
        if request.reservation is not None:
            holder = state.in_memory(request.reservation)
            if holder is None or holder.kind != "reservation" or holder.verdict is not None:
                cause = f": {holder.verdict.reason}" if holder and holder.verdict else "."
                raise ConflictError(
                    f"Reservation {request.reservation} no longer holds a worker{cause} Acquire one again."
                )
            pool_id = holder.pool_id
        if pool_id is None and request.pool is None:
            return None
        fleet = state.fleets.get(pool_id) if pool_id is not None else state.fleets_by_name.get(request.pool or "")
        if fleet is None:
            pools = ", ".join(repr(each.name) for each in list(state.fleets.values())[:20] if each.kind == "pool")
            gone = f"The pool {request.pool or pool_id!r} has been taken down."
            raise NotFoundError(
                gone if pool_id else f"There is no pool named {request.pool!r}. Pools: {pools or 'none'}."
            )
        if fleet.kind != "pool" or fleet.one_off_job is not None:
            raise ConflictError(f"The {fleet} takes no jobs. Name a pool, or none for a worker of the job's own.")
        if fleet.removing:
            raise ConflictError(f"The {fleet} is being taken down, and takes no more jobs. {fleet.removing}")
        return fleet

    def _attach(self, new: NewJob, last: JobRecord) -> None:
        """Hand a running job to the later try of its task."""
        if new.work is None or not isinstance(last, Job) or last.status.ended:
            return
        last.work, last.epoch = new.work, last.epoch + 1
        last.deadline_at = new.deadline_seconds and self._clock.now() + new.deadline_seconds
        self._jobs.watch_deadline(last)
        self._state.save_job(last)

    def _create(
        self,
        request: SubmitJobs,
        new: NewJob,
        prepared: Prepared,
        key: str | None,
        fleet: Fleet | None,
        previous: JobRecord | None,
        warnings: tuple[str, ...],
    ) -> Job:
        task, definition, now = prepared.task, prepared.definition, self._clock.now()
        job = Job(
            id=self._state.new_job_id(),
            kind=task.kind,
            digest=definition.digest,
            identity=definition.identity if key else None,
            pool_id=fleet.id if fleet else self._state.new_fleet_id(),
            pool=fleet.name if fleet else None,
            submitted_at=now,
            name=new.name or task.spec.name,
            priority=task.spec.priority if new.priority is None else new.priority,
            resources="" if definition.demand.one_whole_worker else str(definition.demand),
            reservation=request.reservation,
            key=key,
            request_id=None if key else request.request_id,
            owner=request.owner,
            work=new.work,
            masked_scripts=new.masked_scripts,
            workload=task.workload,
            sealed_workload=self._definitions.seal_workload(new.workload) if new.workload else None,
            rank=new.rank,
            num_jobs=new.num_jobs,
            deadline_at=new.deadline_seconds and now + new.deadline_seconds,
            warnings=warnings,
            unusable=prepared.unusable,
            definition=definition,
            demand=definition.demand if fleet else Demand(nodes=task.spec.num_nodes),
            run_key=request.owner.key if request.owner else "",
        )
        if task.batch is not None and isinstance(task.batch.items, Upload):
            job.batch = BatchRecord(
                items=task.batch.items.digest,
                total=prepared.total_items,
                chunk_size=task.batch.chunk_size,
                encoded=task.batch.encoded,
            )
            job.root_id = job.id
            if previous is not None and (new.cache is None) == (previous.batch is None or not previous.batch.manifest):
                same = self._definitions.is_same(previous, definition)
                job.root_id = previous.root_id if _resumes(job, previous, same, task.batch.resume_on_clear) else job.id
        return job

    def _start(self, job: Job, previous: JobRecord | None, reuse: Reuse | None) -> None:
        """Stop the job that a new one replaces. Then queue the new job, unless the cache has all of its results."""
        if isinstance(previous, Job):
            self._jobs.stop(previous, Verdict(JobStatus.CANCELLED, f"Job {job.id} replaces it."))
        if reuse is not None and (reason := self._cache.apply(job, reuse, previous)):
            self._jobs.accept_as_done(job, reason)
        else:
            self._jobs.accept(job)


def _key(request: SubmitJobs, new: NewJob) -> str | None:
    if new.work is not None and request.owner is not None:
        key = json.dumps([request.owner.key, new.work.task_id, new.work.map_index, new.key])
    elif new.key is not None:
        key = json.dumps(new.key)
    else:
        return None
    # A fixed length suits an index.
    return hashlib.sha256(key.encode()).hexdigest()[:40]


def _same_place(request: SubmitJobs, last: JobRecord) -> bool:
    if request.reservation is not None or last.reservation is not None:
        return request.reservation == last.reservation
    if request.pool_id is None:
        return request.pool == last.pool
    # A pool that was made again under its name is the same place to a job that has already ended.
    return request.pool_id == last.pool_id or (
        last.status.ended and last.pool is not None and request.pool == last.pool
    )


def _resumes(job: Job, previous: JobRecord, same: bool, on_clear: bool) -> bool:
    """Whether a batch skips the items that the job which it replaces has done."""
    ours, theirs = job.batch, previous.batch
    if ours is None or theirs is None or (ours.items, ours.chunk_size) != (theirs.items, theirs.chunk_size):
        return False
    return same if is_retry(previous, job.owner, job.work) else on_clear
