"""The route that tells what a job runs."""

from fastapi import APIRouter

from warmfleet.controller.api.parameters import Number
from warmfleet.controller.api.parsing import StrictRoute
from warmfleet.controller.state.definitions import Definitions, Task
from warmfleet.controller.state.entities import Job
from warmfleet.controller.state.memory import State
from warmfleet.model.errors import NotFoundError
from warmfleet.model.records import JobRecord
from warmfleet.model.views import JobDefinition
from warmfleet.spec.redaction import mask, passwords_in, secret_values
from warmfleet.store import queries


def definition_routes(state: State, definitions: Definitions) -> APIRouter:
    router = APIRouter(prefix="/v1/jobs", route_class=StrictRoute)

    @router.get("/{job_id}/definition")
    async def definition(job_id: Number) -> JobDefinition:
        job = await state.job(job_id)
        if job.parent_id is not None:
            job = await state.job(job.parent_id)
        if isinstance(job, Job):
            return _describe(job, job.definition.task())
        if (record := await state.read(queries.definition_by_digest, job.digest)) is None:
            raise NotFoundError(f"What job {job_id} ran is no longer kept.")
        return _describe(job, definitions.restore(record).task())

    return router


def _describe(job: JobRecord, task: Task) -> JobDefinition:
    secrets = secret_values(task.spec)
    scripts = {"setup": task.spec.setup, "run": task.spec.run, **(job.masked_scripts or {})}
    shown = {name: mask(text, [*secrets, *passwords_in(text)]) for name, text in scripts.items() if text}
    return JobDefinition(
        setup=shown.get("setup"),
        run=shown.get("run"),
        function=task.function.function.name if task.function else None,
        max_failures=task.batch.max_failures if task.batch else None,
    )
