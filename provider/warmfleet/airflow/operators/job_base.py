"""The base of every operator that submits one job for its task instance."""

import contextlib
import time
from collections.abc import Container, Mapping, Sequence
from typing import Any, ClassVar, Literal, NoReturn

from airflow.sdk import Context, XComArg
from airflow.sdk.exceptions import (
    AirflowFailException,
    AirflowSkipException,
    AirflowTaskTimeout,
    TaskDeferralError,
    TaskDeferralTimeout,
    TaskDeferred,
)

from warmfleet.airflow import job_handles
from warmfleet.airflow.identity import owner_of, work_of
from warmfleet.airflow.job_log import LogPosition
from warmfleet.airflow.operators.specs import SpecOperator
from warmfleet.airflow.references import OptionalArg
from warmfleet.airflow.ui.links import JobLink
from warmfleet.airflow.waits import JobWait
from warmfleet.client import Client
from warmfleet.model.base import MAX_NAME_LENGTH
from warmfleet.model.errors import InvalidInputError, NotFoundError, StaleError, WarmfleetError
from warmfleet.model.statuses import JobStatus
from warmfleet.model.views import Job

# Airflow follows its SIGTERM with a SIGKILL after five seconds.
_CANCEL_SECONDS = 3


class JobOperator(SpecOperator):
    """Submits the job, or attaches to that of an earlier try. Returns its result, and pushes `job_id` and `outputs`.

    A subclass may override `target`, `job_arguments`, `job_submitted`, `job_result`, `job_failure` and
    `job_trigger_class`, whose `progress_class` writes the progress lines.

    :param run: the command, in place of the spec's
    :param job_resources: the spec's `resources`, as in `{"cpus": 2}`
    :param priority: from -1000 to 1000, higher first
    :param job_name: by default the spec's name, else the task's id
    :param wait_for_completion: if False, return None at once. The job still ends with the DAG run; see `JobSensor`.
    :param skip_on_exit_code: the exit codes that skip the task instead of failing it
    """

    template_fields: Sequence[str] = ("run", "job_resources", "priority", "job_name", *SpecOperator.template_fields)
    goal: ClassVar[Literal["running", "ended"]] = "ended"
    copies_log: ClassVar[bool] = True
    pushes_job_handle: ClassVar[bool] = True
    operator_extra_links = (JobLink(),)

    def __init__(
        self,
        *,
        run: Any = None,
        job_resources: Any = None,
        priority: Any = None,
        job_name: Any = None,
        wait_for_completion: bool = True,
        skip_on_exit_code: int | Container[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.run = run
        self.job_resources = job_resources
        self.priority = priority
        self.job_name = job_name
        self.wait_for_completion = wait_for_completion
        self.skip_on_exit_code = [skip_on_exit_code] if isinstance(skip_on_exit_code, int) else skip_on_exit_code
        self._own_job: JobWait | None = None
        self._killed = False

    @property
    def job_id(self) -> XComArg:
        return XComArg(self, key="job_id")

    @property
    def outputs(self) -> XComArg:
        """`job://ID`, a source for `file_mounts`; None if the job left no files."""
        return OptionalArg(self, key="outputs")

    def target(self) -> Any:
        """The name or handle of the pool or reserved worker. None gives the job a worker of its own."""
        return None

    def job_arguments(self, context: Context, client: Client) -> dict[str, Any]:
        """Arguments for `Client.submit`, such as `spec`, `function` or `batch`. They must be the same on every try."""
        return {"spec": self.load_spec("job", run=self.run, resources=self.job_resources)}

    def job_submitted(self, context: Context, job: Job) -> None:
        context["ti"].xcom_push(key="job_id", value=job.id)

    def job_result(self, context: Context, job: Job) -> Any:
        """The task's value, for a job that has succeeded."""
        return job.result

    def start(self, context: Context) -> Any:
        deadline, target, work = self.deadline(), self.target(), work_of(context)
        client = self.connect(target)
        arguments = self.job_arguments(context, client)
        name = self.job_name or getattr(arguments.get("spec"), "name", None) or self.task_id[-MAX_NAME_LENGTH:]
        if isinstance(target, Mapping) and target.get("reservation") is not None:
            arguments["reservation"] = target["reservation"]
        else:
            arguments["pool"] = target
        if deadline is not None and self.wait_for_completion and self.goal == "ended":
            arguments["deadline_seconds"] = max(deadline - time.time(), 0.001)
        try:
            job = client.submit(name=str(name), priority=self.priority, owner=owner_of(context), work=work, **arguments)
        except NotFoundError as error:
            if isinstance(target, Mapping) and target.get("owned") and client.find(target) is None:
                raise NotFoundError(f"{error} To bring it back, clear this task with the one that made it.") from None
            raise
        self._own_job = wait = JobWait(
            conn_id=self.hook.conn_id,
            deadline=deadline,
            controller_id=job.controller_id,
            job_id=job.id,
            goal=self.goal,
            work=work,
            epoch=job.epoch,
            log=LogPosition() if self.copies_log else None,
        )
        if self._killed:
            self.on_kill()
        self.write(f"This task's job is {job.id}" + (f", on the pool {job.pool!r}." if job.pool else "."))
        JobLink().note(context, self.hook.conn_id, job.id)
        for warning in set(job.warnings).difference(getattr(arguments.get("spec"), "warnings", ())):
            self.log.warning("%s", warning)
        self.job_submitted(context, job)
        job_handles.push(context, self, job, self.hook.conn_id)
        if not self.wait_for_completion:
            self._own_job = None
            context["ti"].xcom_push(key="outputs", value=None)
            return None
        try:
            value = self.wait_for_job(context, job, wait)
        except TaskDeferred:
            self._own_job = None  # it is the trigger's now, and a signal to this process must leave it alone
            raise
        self._own_job = None
        return value

    def job_reached(self, context: Context, job: Job) -> Any:
        self._own_job = None
        context["ti"].xcom_push(key="outputs", value=job.outputs)
        if job.status is JobStatus.SUCCEEDED:
            self.write(f"Job {job.id} succeeded.")
            return self.job_result(context, job)
        if job.status is JobStatus.FAILED and not job.timed_out and job.exit_code in (self.skip_on_exit_code or ()):
            raise AirflowSkipException(f"Job {job.id} exited with code {job.exit_code}, which skips the task.")
        failure = self.job_failure(job)
        # A cloud may have capacity at the next try, but a pool's workers will not have grown.
        hopeless = job.status is JobStatus.FAILED_PRECHECKS or (job.status is JobStatus.FAILED_NO_RESOURCE and job.pool)
        raise AirflowFailException(str(failure)) if hopeless else failure

    def job_overdue(self, wait: JobWait, message: str) -> NoReturn:
        self._cancel(wait, "Its Airflow task ran out of time.")
        raise AirflowTaskTimeout(message + self.log_tail(wait.job_id))

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        try:
            return super().resume_execution(next_method, next_kwargs, context)
        except (TaskDeferralTimeout, TaskDeferralError) as error:
            # No trigger saw the job through. After a mere failure of the trigger, a next try attaches to it.
            instance: Any = context["ti"]
            if isinstance(error, TaskDeferralTimeout) or instance.try_number > instance.max_tries:
                job_id = instance.xcom_pull(task_ids=self.task_id, key="job_id", map_indexes=instance.map_index)
                with contextlib.suppress(WarmfleetError):
                    self.connect(self.target()).cancel(job_id, "Its Airflow task failed.", work=work_of(context))
            raise

    def on_kill(self) -> None:
        self._killed = True
        if self._own_job is not None:
            self._cancel(self._own_job, "Its Airflow task was stopped.")

    def _cancel(self, wait: JobWait, reason: str) -> None:
        """This may run in a signal handler, so it asks nothing of Airflow, whose channel may be in use."""
        self._own_job = None
        try:
            with self.hook.impatient_client(_CANCEL_SECONDS) as client, contextlib.suppress(StaleError):
                client.pinned(wait.controller_id).cancel(wait.job_id, reason, work=wait.work)
        except WarmfleetError as error:
            self.log.warning("Could not cancel job %s, so it ends with the DAG run: %s", wait.job_id, error)


class WorkerPoolOperator(JobOperator):
    """
    :param worker_pool: a pool's name or handle, or the handle of a reserved worker
    """

    template_fields: Sequence[str] = ("worker_pool", *JobOperator.template_fields)

    def __init__(self, *, worker_pool: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.worker_pool = worker_pool

    def target(self) -> Any:
        if not self.worker_pool:
            raise InvalidInputError(
                "`worker_pool` is empty. Give a pool's name, or the handle of a task that has succeeded in this run."
            )
        return self.worker_pool
