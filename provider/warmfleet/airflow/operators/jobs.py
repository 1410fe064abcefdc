"""The operators that run a command as a job, and the operator that cancels jobs."""

from collections.abc import Mapping, Sequence
from typing import Any

from airflow.sdk import Context

from warmfleet.airflow.operators.base import WarmfleetOperator
from warmfleet.airflow.operators.job_base import JobOperator, WorkerPoolOperator
from warmfleet.airflow.xcoms import job_handles
from warmfleet.model.errors import InvalidInputError


class PoolJobOperator(WorkerPoolOperator):
    """Run a command on a warm worker of a pool, and copy its output to the task's log.

    The task returns the JSON that the job writes to `$WARMFLEET_RESULT`, and pushes `job_id` and `outputs`. A retry
    attaches to the job of the earlier try if that is still running or has succeeded. Stopping the task cancels the job.

    :param worker_pool: a pool's name or handle, or the handle of a reserved worker; by default the pool of the
        enclosing `warm_pool` block
    :param run: the command, in place of the spec's
    :param job_resources: the spec's `resources`, as in `{"cpus": 2}`
    :param priority: from -1000 to 1000, higher first
    :param job_name: by default the spec's name, else the task's id
    :param connections: the ids of Airflow connections, which the job gets as the secrets `AIRFLOW_CONN_<ID>`
    :param variables: the keys of Airflow variables, which the job gets as the secrets `AIRFLOW_VAR_<KEY>`
    :param outputs_to: a folder, URL or `ObjectStoragePath` to which the job's output files are copied if it succeeds
    :param cache: reuse the result of the same work from any run of this DAG. A timedelta or a number of seconds limits
        its age. Clearing the task does the work afresh.
    :param wait_for_completion: if False, return None at once. The job still ends with the DAG run; see `JobSensor`.
    :param skip_on_exit_code: the exit codes that skip the task instead of failing it
    :param spec: a path, tried first beside the DAG file; a dict; or a loaded spec. A file's content is not templated.
    :param envs: variables that add to or replace the spec's
    :param secrets: the same for its secrets, as in `{"TOKEN": "{{ conn.hub.password }}"}`. They are masked everywhere.
    :param spec_overrides: fields merged into the spec
    :param requirements: the Python packages to install: a list, or the path of a `requirements.txt`, `pyproject.toml`
        or `uv.lock`
    :param conn_id: the connection; by default that of the handle given, else as in `WarmfleetHook`
    :param deferrable: whether a long wait frees the Airflow worker; by default `[warmfleet] deferrable`
    """


class OneOffJobOperator(JobOperator):
    """Run a command on a worker that is made for this job and removed after it.

    The task behaves as a `PoolJobOperator` does, and takes the same arguments except `worker_pool`. The spec's
    `resources`, or `job_resources`, say what worker to make.
    """


class JobCancelOperator(WarmfleetOperator):
    """Cancel the unfinished jobs that match every filter given, and return their ids.

    A filter that renders empty fails the task, and nothing is cancelled.

    :param job_id: one id or a list of ids. The `.job_id` of a task brings that task's connection with it.
    :param job_name: the name of the jobs
    :param worker_pool: the name or handle of the jobs' pool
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
        """Group the ids by the controller that their handles name. Plain ids go under None."""
        if self.job_id is None:
            return [(None, None)]
        jobs = [self.job_id] if isinstance(self.job_id, int | str | Mapping) else self.job_id
        groups: dict[str, tuple[Any, Any]] = {}
        for job in jobs:
            controller = job_handles.controller_of(job)
            groups.setdefault(repr(controller), (controller, []))[1].append(job_handles.id_of(job))
        return list(groups.values())
