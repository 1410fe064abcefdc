"""A job's id together with its controller, since every controller has a job 7."""

from collections.abc import Mapping
from typing import Any

from airflow.sdk import Context
from airflow.sdk.definitions.xcom_arg import PlainXComArg

from warmfleet.model.views import Job

_KEY = "warmfleet_job"


def push(context: Context, job: Job, conn_id: str | None) -> None:
    context["ti"].xcom_push(key=_KEY, value={"id": job.id, "controller_id": job.controller_id, "conn_id": conn_id})


def with_controller(job_id: Any) -> Any:
    """In place of a job task's `.job_id`, or a list of them, a reference to what `push` left."""
    if isinstance(job_id, list | tuple):
        return [with_controller(each) for each in job_id]
    if isinstance(job_id, PlainXComArg) and job_id.key == "job_id":
        source = getattr(job_id.operator, "operator_class", job_id.operator)
        if getattr(source, "pushes_job_handle", False):
            return job_id[_KEY]
    return job_id


def id_of(job: Any) -> Any:
    return job.get("id") if isinstance(job, Mapping) else job


def controller_of(job: Any) -> dict[str, Any] | None:
    return {key: job.get(key) for key in ("controller_id", "conn_id")} if isinstance(job, Mapping) else None
