"""The routes under `/v1/jobs`."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Response

from warmfleet.controller.api.answers import job_body, job_list_body, json_response, result_page_body
from warmfleet.controller.api.downloads import ArchivePath, download
from warmfleet.controller.api.logs import JobLogQuery, LogPages
from warmfleet.controller.api.parameters import After, Number, Wait
from warmfleet.controller.api.parsing import StrictRoute
from warmfleet.controller.jobs.control import JobControl
from warmfleet.controller.jobs.item_results import failed_page, with_items
from warmfleet.controller.jobs.results import result_page
from warmfleet.controller.jobs.submission import Submission
from warmfleet.controller.state.memory import State
from warmfleet.controller.workflows.views import Views
from warmfleet.model.errors import InvalidInputError, NotFoundError
from warmfleet.model.requests import CancelJob, CancelJobs, JobQuery, SearchJobs, SubmitJobs, WaitJobs, WatchJob
from warmfleet.model.statuses import JobStatus
from warmfleet.model.views import Cancelled, Job, JobList, LogPage, ResultPage
from warmfleet.store.files import FileStore


@dataclass(eq=False)
class JobHandlers:
    """The requests on every job's path, which the fast path answers too. Each returns a body of JSON."""

    _state: State
    _submission: Submission
    _control: JobControl
    _views: Views

    async def submit(self, request: SubmitJobs) -> bytes:
        jobs = await self._submission.submit(request)
        # Ten thousand parsed specs take tens of megabytes, which the views can now use instead of more.
        del request
        return job_list_body(self._views, jobs)

    async def wait(self, request: WaitJobs) -> bytes:
        await self._control.wait_for_end(request.ids, request.wait)
        jobs = await self._control.collect(request.ids, only_ended=request.only_ended)
        return job_list_body(self._views, jobs)

    async def show(self, job_id: int, wait: float) -> bytes:
        await self._control.wait_for_end([job_id], wait)
        return job_body(self._views, await self._state.job(job_id))


def job_routes(
    state: State, files: FileStore, control: JobControl, handlers: JobHandlers, views: Views, log_pages: LogPages
) -> APIRouter:
    router = APIRouter(prefix="/v1/jobs", route_class=StrictRoute)

    @router.post("", response_model=JobList)
    async def submit(request: SubmitJobs) -> Response:
        return json_response(await handlers.submit(request))

    @router.get("")
    async def listing(query: Annotated[JobQuery, Query()]) -> JobList:
        return await search(SearchJobs(**dict(query)))

    @router.post("/search")
    async def search(query: SearchJobs) -> JobList:
        if any(word not in JobStatus.__members__ for word in query.status):
            raise InvalidInputError(f"status: the statuses of a job are {', '.join(JobStatus)}.")
        if query.queue_order:
            return JobList(jobs=tuple(views.job(job) for job in control.head_of_queue(query)))
        found = await control.search(query)
        jobs = [state.in_memory(job.id) or job for job in found[: query.limit]]
        page = tuple(views.job(job) for job in jobs)
        return JobList(jobs=page, next=jobs[-1].id if len(found) > query.limit else None)

    @router.post("/wait", response_model=JobList)
    async def wait_for_many(request: WaitJobs) -> Response:
        return json_response(await handlers.wait(request))

    @router.post("/cancel")
    async def cancel_many(request: CancelJobs) -> Cancelled:
        return Cancelled(ids=tuple(await control.cancel_matching(request)))

    @router.get("/{job_id}", response_model=Job)
    async def show(job_id: Number, wait: Wait = 0, after: After = None) -> Response:
        if after is None:
            return json_response(await handlers.show(job_id, wait))
        return json_response(job_body(views, await control.wait_for_change(job_id, after, wait)))

    @router.post("/{job_id}/watch", response_model=Job)
    async def watch(job_id: Number, request: WatchJob | None = None) -> Response:
        return json_response(job_body(views, await control.watch(job_id, request.work if request else None)))

    @router.post("/{job_id}/cancel", response_model=Job)
    async def cancel(job_id: Number, request: CancelJob | None = None) -> Response:
        return json_response(job_body(views, await control.cancel(job_id, request or CancelJob())))

    @router.get("/{job_id}/logs")
    async def logs(job_id: Number, query: Annotated[JobLogQuery, Query()]) -> LogPage:
        return await log_pages.of_job(await state.job(job_id), query)

    @router.get("/{job_id}/outputs", response_class=Response)
    async def outputs(job_id: Number, path: ArchivePath = "") -> Response:
        job = await state.job(job_id)
        if not job.status.ended or job.outputs is None:
            raise NotFoundError(f"Job {job_id} ({job.status}) has left no files in $WARMFLEET_OUTPUTS.")
        return await download(files, job.outputs, path, "application/x-tar")

    @router.get("/{job_id}/results", response_model=ResultPage)
    async def results(
        job_id: Number,
        offset: Annotated[int, Query(ge=0, le=2**53)] = 0,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
        failed: bool = False,
    ) -> Response:
        job = await state.job(job_id)
        page = await (failed_page if failed else result_page)(state, files, job, offset, limit)
        return json_response(result_page_body(*await with_items(files, job, page)))

    return router
