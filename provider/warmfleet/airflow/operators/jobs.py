"""Run a command as a job, and cancel jobs."""

from collections.abc import Mapping, Sequence
from typing import Any

from airflow.sdk import Context

from warmfleet.airflow import job_handles
from warmfleet.airflow.operators.base import WarmfleetOperator
from warmfleet.airflow.operators.job_base import JobOperator, WorkerPoolOperator
from warmfleet.model.errors import InvalidInputError


class PoolJobOperator(WorkerPoolOperator):
    """Run `run`, or a spec, on a warm worker of `worker_pool`. `JobOperator` lists the other arguments."""


class OneOffJobOperator(JobOperator):
    """Run `run`, or a spec, on a worker that is made for this job and removed after it."""


class JobCancelOperator(WarmfleetOperator):
    """Cancel the unfinished jobs that match every filter given, and return their ids.

    :param job_id: one id or a list
    :param job_name: the jobs' name
    :param worker_pool: the name or handle of their pool
    """

    template_fields: Sequence[str] = ("job_id", "job_name", "worker_pool", *WarmfleetOperator.template_fields)
    reads_job_handles = True

    def __init__(self, *, job_id: Any = None, job_name: Any = None, worker_pool: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.job_id = job_handles.with_controller(job_id)
        self.job_name = job_name
        self.worker_pool = worker_pool
        self._filters = [name for name in ("job_id", "job_name", "worker_pool") if getattr(self, name) is not None]
        if not self._filters:
            raise ValueError("Give `job_id`, `job_name` or `worker_pool`, to say which jobs to cancel.")

    def start(self, context: Context) -> list[int]:
        for name in self._filters:
            # Dropping a filter would cancel more than was meant.
            if getattr(self, name) in (None, ""):
                raise InvalidInputError(
                    f"`{name}` is empty, so nothing was cancelled. Check the task that supplies it."
                )
        reason = f"Cancelled by task {self.task_id!r} of DAG {self.dag_id!r}."
        cancelled: list[int] = []
        for controller, ids in self._ids_by_controller():
            client = self.connect(controller or self.worker_pool)
            cancelled += client.cancel_jobs(ids, name=self.job_name, pool=self.worker_pool, reason=reason)
        self.write(f"Cancelled {len(cancelled)} unfinished job{'s' * (len(cancelled) != 1)}.")
        return cancelled

    def _ids_by_controller(self) -> list[tuple[Any, list[Any] | None]]:
        if self.job_id is None:
            return [(None, None)]
        jobs = [self.job_id] if isinstance(self.job_id, int | str | Mapping) else self.job_id
        groups: dict[str, tuple[Any, Any]] = {}
        for job in jobs:
            controller = job_handles.controller_of(job)
            groups.setdefault(repr(controller), (controller, []))[1].append(job_handles.id_of(job))
        return list(groups.values())
