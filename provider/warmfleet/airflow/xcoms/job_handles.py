"""Job handles, which tasks pass in place of a job's id, since an id is unique only on its own controller.

An operator class with `pushes_job_handle` pushes a handle for the tasks downstream that have `reads_job_handles`.
"""

from collections.abc import Mapping
from typing import Any

from airflow.sdk import BaseOperator, Context

from warmfleet.airflow.compat import PlainXComArg, operator_class_of
from warmfleet.model.views import Job

_KEY = "warmfleet_job"


def push(context: Context, task: BaseOperator, job: Job, conn_id: str | None) -> None:
    """Push the job's handle, but only if a task may read it, since an XCom costs more than running a short job does."""
    dag = task.get_dag()
    followers = dag.get_task(task.task_id).downstream_list if dag else ()
    if any(getattr(operator_class_of(each), "reads_job_handles", False) for each in followers):
        context["ti"].xcom_push(key=_KEY, value={"id": job.id, "controller_id": job.controller_id, "conn_id": conn_id})


def with_controller(job_id: Any) -> Any:
    """Replace a job task's `.job_id`, or each one in a list, by a reference to that task's job handle."""
    if isinstance(job_id, list | tuple):
        return [with_controller(each) for each in job_id]
    if not (isinstance(job_id, PlainXComArg) and job_id.key == "job_id"):
        return job_id
    return job_id[_KEY] if getattr(operator_class_of(job_id.operator), "pushes_job_handle", False) else job_id


def id_of(job: Any) -> Any:
    """Return the id from a job handle. A plain id is returned as it is."""
    return job.get("id") if isinstance(job, Mapping) else job


def controller_of(job: Any) -> dict[str, Any] | None:
    """Return the controller and the connection from a job handle, or None for a plain id."""
    return {key: job.get(key) for key in ("controller_id", "conn_id")} if isinstance(job, Mapping) else None
