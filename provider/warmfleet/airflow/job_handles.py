"""A job's id together with its controller, since every controller has a job 7."""

from collections.abc import Mapping
from typing import Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.definitions.xcom_arg import PlainXComArg

from warmfleet.model.views import Job

_KEY = "warmfleet_job"


def push(context: Context, task: BaseOperator, job: Job, conn_id: str | None) -> None:
    """Only if a task may read it, for an XCom costs Airflow more than a short job costs us."""
    dag = task.get_dag()
    followers = dag.get_task(task.task_id).downstream_list if dag else ()
    if any(getattr(_class_of(each), "reads_job_handles", False) for each in followers):
        context["ti"].xcom_push(key=_KEY, value={"id": job.id, "controller_id": job.controller_id, "conn_id": conn_id})


def with_controller(job_id: Any) -> Any:
    """In place of a job task's `.job_id`, or a list of them, a reference to what `push` left."""
    if isinstance(job_id, list | tuple):
        return [with_controller(each) for each in job_id]
    is_reference = isinstance(job_id, PlainXComArg) and job_id.key == "job_id"
    return job_id[_KEY] if is_reference and getattr(_class_of(job_id.operator), "pushes_job_handle", False) else job_id


def id_of(job: Any) -> Any:
    return job.get("id") if isinstance(job, Mapping) else job


def controller_of(job: Any) -> dict[str, Any] | None:
    return {key: job.get(key) for key in ("controller_id", "conn_id")} if isinstance(job, Mapping) else None


def _class_of(task: Any) -> Any:
    return getattr(task, "operator_class", type(task))
