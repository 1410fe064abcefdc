"""What callers may do to jobs that exist: wait for them, take them over, and cancel them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from warmfleet.controller.entities import Job
from warmfleet.controller.fleets.pool_role import pool_of
from warmfleet.model.errors import InvalidInputError, NotFoundError, StaleError, TooLargeError
from warmfleet.model.identity import Work
from warmfleet.model.limits import MIB
from warmfleet.model.records import JobRecord, Verdict
from warmfleet.model.requests import CancelJob, CancelJobs, SearchJobs
from warmfleet.model.statuses import JobStatus

if TYPE_CHECKING:
    from warmfleet.controller.core import Core

_ANSWER_BYTES = 32 * MIB
_READ_AT_ONCE = 100


async def wait_for_end(core: Core, ids: Sequence[int], seconds: float) -> None:
    if ids and max(ids) > core.identity.last_job:
        await core.state.job(max(ids))
    deadline = core.clock.now() + seconds
    # Jobs tend to end in order, so starting with the last saves waking for each.
    for job_id in reversed(ids):
        while job_id in core.state.jobs and (left := deadline - core.clock.now()) > 0:
            await core.feed.wait(("job_end", job_id), left)


async def collect(core: Core, ids: Sequence[int], *, only_ended: bool) -> list[JobRecord]:
    """With `only_ended`, those whose results would not fit in one answer are left for the next call."""
    if only_ended:
        ids = [job_id for job_id in ids if job_id not in core.state.jobs]
    jobs: list[JobRecord] = []
    size = 0
    for start in range(0, len(ids), _READ_AT_ONCE):
        for job in await core.state.find_jobs(ids[start : start + _READ_AT_ONCE]):
            size += len(job.result or "")
            if size > _ANSWER_BYTES and only_ended:
                return jobs
            if size > _ANSWER_BYTES:
                raise TooLargeError(f"These jobs' results exceed {_ANSWER_BYTES // MIB} MiB. Ask for fewer at once.")
            jobs.append(job)
    return jobs


async def wait_for_change(core: Core, job_id: int, after: int, seconds: float) -> JobRecord:
    job = await core.state.job(job_id)
    if isinstance(job, Job) and not job.status.ended and job.revision <= after and seconds:
        await core.feed.wait(("job", job_id), seconds)
    return job


def head_of_queue(core: Core, query: SearchJobs) -> list[Job]:
    """A batch stands for its waiting items."""
    fleet = core.state.fleets.get(query.pool_id or "")
    if fleet is None or fleet.kind != "pool":
        raise NotFoundError("queue_order needs the pool_id of a pool that exists.")
    visible = None if query.dag_ids is None else set(query.dag_ids)
    head: dict[int, Job] = {}
    for job_id in pool_of(fleet).schedule.queue:
        job = core.state.jobs[job_id]
        if query.unowned if job.owner is None else visible is None or job.owner.dag_id in visible:
            shown = core.state.jobs[job.parent_id] if job.parent_id and not query.with_items else job
            head[shown.id] = shown
            if len(head) == query.limit:
                break
    return list(head.values())


async def watch(core: Core, job_id: int, work: Work | None) -> JobRecord:
    job = await core.state.job(job_id)
    _refuse_earlier_try(job, work)
    if isinstance(job, Job) and not job.status.ended:
        job.epoch += 1
        core.state.save_job(job)
    return job


async def cancel(core: Core, job_id: int, request: CancelJob) -> JobRecord:
    job = await core.state.job(job_id)
    if isinstance(job, Job) and not job.status.ended:
        _refuse_earlier_try(job, request.work)
        if request.epoch is not None and request.epoch < job.epoch:
            raise StaleError(f"Job {job.id} has a newer watcher, so this one may not cancel it.")
        core.jobs.stop(job, _cancellation(job, request.reason))
    return job


async def cancel_matching(core: Core, request: CancelJobs) -> list[int]:
    if request.ids is None and request.name is None and request.pool is None and request.pool_id is None:
        raise InvalidInputError("Say which jobs to cancel: by ids, by name or by pool.")
    if request.pool is not None and request.pool not in core.state.fleets_by_name:
        raise NotFoundError(f"There is no pool named {request.pool!r}. `warmfleet pool status` lists them.")
    candidates: Sequence[JobRecord] = (
        [job for job in core.state.jobs.values() if job.parent_id is None]
        if request.ids is None
        else await core.state.find_jobs(dict.fromkeys(request.ids))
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
        core.jobs.stop(job, _cancellation(job, request.reason))
    return [job.id for job in matching]


def _cancellation(job: Job, reason: str | None) -> Verdict:
    default = "The worker was released." if job.kind == "reservation" else "It was cancelled on request."
    return Verdict(JobStatus.CANCELLED, reason or default)


def _refuse_earlier_try(job: JobRecord, work: Work | None) -> None:
    if work is not None and job.work is not None and work.try_number < job.work.try_number:
        raise StaleError(f"Try {job.work.try_number} of task {job.work.task_id!r} has taken job {job.id} over.")
