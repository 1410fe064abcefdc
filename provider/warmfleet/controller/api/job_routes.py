"""The routes under `/v1/jobs`."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import FileResponse

from warmfleet.controller.api.parameters import After, Number, Wait
from warmfleet.controller.api.parsing import StrictRoute
from warmfleet.controller.core import Core
from warmfleet.controller.jobs import control
from warmfleet.controller.jobs.results import result_page
from warmfleet.controller.log_reading import JobLogQuery, job_log_page
from warmfleet.controller.views import job_view
from warmfleet.model.errors import InvalidInputError, NotFoundError
from warmfleet.model.requests import CancelJob, CancelJobs, JobQuery, SearchJobs, SubmitJobs, WaitJobs, WatchJob
from warmfleet.model.statuses import JobStatus
from warmfleet.model.views import Cancelled, Job, JobList, LogPage, ResultPage
from warmfleet.store import queries


async def submit_jobs(core: Core, request: SubmitJobs) -> JobList:
    return JobList(jobs=tuple(job_view(core, job) for job in await core.submission.submit(request)))


async def wait_for_jobs(core: Core, request: WaitJobs) -> JobList:
    await control.wait_for_end(core, request.ids, request.wait)
    jobs = await control.collect(core, request.ids, only_ended=request.only_ended)
    return JobList(jobs=tuple(job_view(core, job) for job in jobs))


async def show_job(core: Core, job_id: int, wait: float) -> Job:
    await control.wait_for_end(core, [job_id], wait)
    return job_view(core, await core.state.job(job_id))


def job_routes(core: Core) -> APIRouter:
    router = APIRouter(prefix="/v1/jobs", route_class=StrictRoute)

    @router.post("")
    async def submit(request: SubmitJobs) -> JobList:
        return await submit_jobs(core, request)

    @router.get("")
    async def listing(query: Annotated[JobQuery, Query()]) -> JobList:
        return await search(SearchJobs(**dict(query)))

    @router.post("/search")
    async def search(query: SearchJobs) -> JobList:
        if any(word not in JobStatus.__members__ for word in query.status):
            raise InvalidInputError(f"status: the statuses of a job are {', '.join(JobStatus)}.")
        if query.queue_order:
            return JobList(jobs=tuple(job_view(core, job) for job in control.head_of_queue(core, query)))
        found = await core.state.read(queries.search_jobs, query)
        jobs = [core.state.in_memory(job.id) or job for job in found[: query.limit]]
        views = tuple(job_view(core, job, with_result=False) for job in jobs)
        return JobList(jobs=views, next=jobs[-1].id if len(found) > query.limit else None)

    @router.post("/wait")
    async def wait_for_many(request: WaitJobs) -> JobList:
        return await wait_for_jobs(core, request)

    @router.post("/cancel")
    async def cancel_many(request: CancelJobs) -> Cancelled:
        return Cancelled(ids=tuple(await control.cancel_matching(core, request)))

    @router.get("/{job_id}")
    async def show(job_id: Number, wait: Wait = 0, after: After = None) -> Job:
        if after is None:
            return await show_job(core, job_id, wait)
        return job_view(core, await control.wait_for_change(core, job_id, after, wait))

    @router.post("/{job_id}/watch")
    async def watch(job_id: Number, request: WatchJob | None = None) -> Job:
        return job_view(core, await control.watch(core, job_id, request.work if request else None))

    @router.post("/{job_id}/cancel")
    async def cancel(job_id: Number, request: CancelJob | None = None) -> Job:
        return job_view(core, await control.cancel(core, job_id, request or CancelJob()))

    @router.get("/{job_id}/logs")
    async def logs(job_id: Number, query: Annotated[JobLogQuery, Query()]) -> LogPage:
        return await job_log_page(core, await core.state.job(job_id), query)

    @router.get("/{job_id}/outputs", response_class=FileResponse)
    async def outputs(job_id: Number) -> FileResponse:
        job = await core.state.job(job_id)
        if not job.status.ended or job.outputs is None or not core.files.keep(job.outputs):
            raise NotFoundError(f"Job {job_id} ({job.status}) has left no files in $WARMFLEET_OUTPUTS.")
        return FileResponse(core.files.path(job.outputs), media_type="application/x-tar")

    @router.get("/{job_id}/results")
    async def results(
        job_id: Number,
        offset: Annotated[int, Query(ge=0, le=2**53)] = 0,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
    ) -> ResultPage:
        return await result_page(core, await core.state.job(job_id), offset, limit)

    return router
