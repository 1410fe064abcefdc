"""What callers may do to jobs that exist: find them, wait for them, take them over, and cancel them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from warmfleet.controller.jobs.lifecycle import Jobs
from warmfleet.controller.jobs.queues import Queues
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Job
from warmfleet.controller.state.memory import State
from warmfleet.model.errors import InvalidInputError, NotFoundError, StaleError, TooLargeError
from warmfleet.model.identity import Work
from warmfleet.model.limits import MIB
from warmfleet.model.records import JobRecord, Verdict
from warmfleet.model.requests import CancelJob, CancelJobs, SearchJobs
from warmfleet.model.statuses import JobStatus
from warmfleet.store import queries

_ANSWER_BYTES = 32 * MIB
_READ_AT_ONCE = 100


@dataclass(eq=False)
class JobControl:
    _state: State
    _clock: Clock
    _queues: Queues
    _jobs: Jobs

    async def wait_for_end(self, ids: Sequence[int], seconds: float) -> None:
        """Return when all of these jobs have ended, or after `seconds`."""
        state = self._state
        if ids and max(ids) > state.identity.last_job:
            # This raises at once, where the wait would only put the error off.
            await state.job(max(ids))
        deadline = self._clock.now() + seconds
        # Jobs tend to end in order, so starting with the last saves waking for each.
        for job_id in reversed(ids):
            while job_id in state.jobs and (left := deadline - self._clock.now()) > 0:
                await state.feed.wait(("job_end", job_id), left)

    async def collect(self, ids: Sequence[int], *, only_ended: bool) -> list[JobRecord]:
        """Return these jobs. With `only_ended`, jobs whose results do not fit in one answer are left for the next."""
        if only_ended:
            ids = [job_id for job_id in ids if job_id not in self._state.jobs]
        jobs: list[JobRecord] = []
        size = 0
        for start in range(0, len(ids), _READ_AT_ONCE):
            for job in await self._state.find_jobs(ids[start : start + _READ_AT_ONCE]):
                size += len(job.result or "")
                if size > _ANSWER_BYTES and only_ended:
                    return jobs
                if size > _ANSWER_BYTES:
                    limit = _ANSWER_BYTES // MIB
                    raise TooLargeError(f"These jobs' results exceed {limit} MiB. Ask for fewer at once.")
                jobs.append(job)
        return jobs

    async def wait_for_change(self, job_id: int, after: int, seconds: float) -> JobRecord:
        """Return the job once its revision is above `after`, or after `seconds`."""
        job = await self._state.job(job_id)
        if isinstance(job, Job) and not job.status.ended and job.revision <= after and seconds:
            await self._state.feed.wait(("job", job_id), seconds)
        return job

    def head_of_queue(self, query: SearchJobs) -> list[Job]:
        """Return the first jobs in a pool's queue. A batch is listed once, in place of its waiting items."""
        state = self._state
        fleet = state.fleets.get(query.pool_id or "")
        if fleet is None or fleet.kind != "pool":
            raise NotFoundError("queue_order needs the pool_id of a pool that exists.")
        visible = None if query.dag_ids is None else set(query.dag_ids)
        head: dict[int, Job] = {}
        pool = self._queues.pool(fleet)
        # A batch that is held back by its `max_concurrency` has no job in the queue.
        batches = [] if query.with_items else [job_id for job_id, each in pool.backlogs.items() if each.waiting]
        for job_id in chain(pool.schedule.queue, batches):
            job = state.jobs[job_id]
            if query.unowned if job.owner is None else visible is None or job.owner.dag_id in visible:
                shown = state.jobs[job.parent_id] if job.parent_id and not query.with_items else job
                head[shown.id] = shown
                if len(head) == query.limit:
                    break
        return list(head.values())

    async def search(self, query: SearchJobs) -> list[JobRecord]:
        """Return the matching jobs, newest first. One more than the limit shows that a page follows."""
        batches = [job.id for job in self._queues.waiting_batches()] if query.waiting else []
        return await self._state.read(queries.search_jobs, query, batches)

    async def watch(self, job_id: int, work: Work | None) -> JobRecord:
        """Make the caller the job's watcher, after which an earlier watcher may no longer cancel it."""
        job = await self._state.job(job_id)
        _refuse_earlier_try(job, work)
        if isinstance(job, Job) and not job.status.ended:
            job.epoch += 1
            self._state.save_job(job)
        return job

    async def cancel(self, job_id: int, request: CancelJob) -> JobRecord:
        job = await self._state.job(job_id)
        if isinstance(job, Job) and not job.status.ended:
            _refuse_earlier_try(job, request.work)
            if request.epoch is not None and request.epoch < job.epoch:
                raise StaleError(f"Job {job.id} has a newer watcher, so this one may not cancel it.")
            self._cancel(job, request.reason)
        return job

    async def cancel_matching(self, request: CancelJobs) -> list[int]:
        """Cancel the unfinished jobs that match every filter given, and return their ids."""
        if request.ids is None and request.name is None and request.pool is None and request.pool_id is None:
            raise InvalidInputError("Say which jobs to cancel: by ids, by name or by pool.")
        if request.pool is not None and request.pool not in self._state.fleets_by_name:
            raise NotFoundError(f"There is no pool named {request.pool!r}. `warmfleet pool status` lists them.")
        candidates: Sequence[JobRecord] = (
            [job for job in self._state.jobs.values() if job.parent_id is None]
            if request.ids is None
            else await self._state.find_jobs(dict.fromkeys(request.ids))
        )
        matching = [
            job
            for job in candidates
            if isinstance(job, Job)
            and not job.status.ended
            and request.name in (None, job.name)
            and request.pool in (None, job.pool)
            and request.pool_id in (None, job.pool_id)
        ]
        for job in matching:
            self._cancel(job, request.reason)
        return [job.id for job in matching]

    def _cancel(self, job: Job, reason: str | None) -> None:
        self._jobs.stop(job, Verdict(JobStatus.CANCELLED, reason or self._jobs.kind_of(job).cancel_reason))


def _refuse_earlier_try(job: JobRecord, work: Work | None) -> None:
    if work is not None and job.work is not None and work.try_number < job.work.try_number:
        raise StaleError(f"Try {job.work.try_number} of task {job.work.task_id!r} has taken job {job.id} over.")
