"""The bases of the operators that submit one job for their task instance."""

import contextlib
import time
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NoReturn

from airflow.sdk import Context, XComArg
from airflow.sdk.exceptions import (
    AirflowFailException,
    AirflowSkipException,
    AirflowTaskTimeout,
    TaskDeferralError,
    TaskDeferralTimeout,
)

from warmfleet.airflow.compat import with_default_args
from warmfleet.airflow.deployment.identity import owner_of, work_of
from warmfleet.airflow.graph.enclosing import enclosing_pool, no_pool_error, pool_around_mapped_task
from warmfleet.airflow.graph.references import OptionalArg
from warmfleet.airflow.logs.job_log import LogPosition
from warmfleet.airflow.operators.airflow_secrets import airflow_secrets
from warmfleet.airflow.operators.caching import CacheArgument, cache_for, check_cache
from warmfleet.airflow.operators.inline_specs import check_inline_spec
from warmfleet.airflow.operators.masked_scripts import masked_scripts
from warmfleet.airflow.operators.specs import SpecOperator
from warmfleet.airflow.storage.outputs import copy_outputs
from warmfleet.airflow.storage.paths import storage_path
from warmfleet.airflow.ui.links import JobLink
from warmfleet.airflow.waits import JobWait
from warmfleet.airflow.xcoms import job_handles
from warmfleet.client import Client
from warmfleet.client.waiting.waiters import JobGoal
from warmfleet.model.base import MAX_NAME_LENGTH
from warmfleet.model.errors import InvalidInputError, NotFoundError, StaleError, WarmfleetError
from warmfleet.model.statuses import JobStatus
from warmfleet.model.views import Job
from warmfleet.spec import Spec

# Airflow follows its SIGTERM with a SIGKILL after five seconds.
_CANCEL_SECONDS = 3


class JobOperator(SpecOperator):
    """Submits a job, or attaches to the job of an earlier try, and cancels it if the task is stopped.

    The task returns the job's result, and pushes `job_id` and `outputs`. A subclass may override `target`,
    `job_arguments`, `job_submitted`, `job_result`, `job_failure` and `job_trigger_class`, whose `progress_class` writes
    the progress lines. `PoolJobOperator` describes the arguments.
    """

    template_fields: Sequence[str] = (
        *("run", "job_resources", "priority", "job_name", "connections", "variables", "outputs_to"),
        *SpecOperator.template_fields,
    )
    goal: ClassVar[JobGoal] = "ended"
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
        connections: Any = None,
        variables: Any = None,
        outputs_to: Any = None,
        cache: CacheArgument = False,
        wait_for_completion: bool = True,
        skip_on_exit_code: int | Container[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.run = run
        self.job_resources = job_resources
        self.priority = priority
        self.job_name = job_name
        self.connections = connections
        self.variables = variables
        self.outputs_to = outputs_to
        if outputs_to is not None and not (wait_for_completion and self.goal == "ended"):
            raise InvalidInputError("`outputs_to` needs a task that waits for its job to end, and this one does not.")
        self.cache = check_cache(cache)
        self.wait_for_completion = wait_for_completion
        self.skip_on_exit_code = [skip_on_exit_code] if isinstance(skip_on_exit_code, int) else skip_on_exit_code
        self._own_job: JobWait | None = None
        self._killed = False
        if self.is_being_parsed:
            check_inline_spec("job", vars(self), self.get_dag())

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        arguments = with_default_args(kwargs)
        check_cache(arguments.get("cache"))
        check_inline_spec("job", arguments, arguments["dag"], whole=False)
        return super().partial(**kwargs)

    @property
    def job_id(self) -> XComArg:
        """The job's id, for a `JobSensor` or a `JobCancelOperator`."""
        return XComArg(self, key="job_id")

    @property
    def outputs(self) -> XComArg:
        """The files that the job left, as `job://ID` for another spec's `file_mounts`; None if it left none."""
        return OptionalArg(self, key="outputs")

    def target(self) -> Any:
        """Return the name or handle of the pool or reserved worker. None gives the job a worker of its own."""
        return None

    def supplied_secrets(self) -> Any:
        """Return `secrets`, together with the secrets that `connections` and `variables` arrive in."""
        own = {} if self.secrets is None else self.secrets
        return {**airflow_secrets(self.connections, self.variables), **own} if isinstance(own, Mapping) else own

    def job_arguments(self, context: Context, client: Client) -> dict[str, Any]:
        """Return the arguments for `Client.submit`, such as `spec` or `batch`. They must be the same on every try."""
        return {"spec": self.load_spec("job", run=self.run, resources=self.job_resources)}

    def job_submitted(self, context: Context, job: Job) -> None:
        """Act on the job as soon as it has been submitted, before any wait."""
        context["ti"].xcom_push(key="job_id", value=job.id)

    def job_result(self, context: Context, job: Job) -> Any:
        """Return the task's value for a job that has succeeded."""
        return job.result

    def start(self, context: Context) -> Any:
        deadline, target, work = self.deadline(), self.target(), work_of(context)
        if self.outputs_to is not None:
            storage_path(self.outputs_to, "outputs_to")  # a mistake in it should show before the work is done
        client = self.connect(target)
        arguments = self.job_arguments(context, client)
        name = self.job_name or getattr(arguments.get("spec"), "name", None) or self.task_id[-MAX_NAME_LENGTH:]
        if isinstance(target, Mapping) and target.get("reservation") is not None:
            arguments["reservation"] = target["reservation"]
        else:
            arguments["pool"] = target
        if isinstance(spec := arguments.get("spec"), Spec):
            arguments["masked_scripts"] = masked_scripts(spec)
        if cache := cache_for(self.cache, work, self.retries):
            arguments["cache"] = cache
            if cache.refresh:
                self.write("The task has been cleared, so it takes nothing from the cache.")
        if deadline is not None and self.wait_for_completion and self.goal == "ended":
            arguments["deadline_seconds"] = max(deadline - time.time(), 0.001)
        try:
            job = client.submit(name=str(name), priority=self.priority, owner=owner_of(context), work=work, **arguments)
        except NotFoundError as error:
            if isinstance(target, Mapping) and target.get("owned") and client.find(target) is None:
                raise NotFoundError(f"{error} To bring it back, clear this task with the one that made it.") from None
            raise
        wait = JobWait(
            conn_id=self.hook.conn_id,
            deadline=deadline,
            controller_id=job.controller_id,
            job_id=job.id,
            goal=self.goal,
            work=work,
            epoch=job.epoch,
            log=LogPosition() if self.copies_log else None,
        )
        with self._cancelling_on_kill(wait):
            self.write(f"This task's job is {job.id}" + (f", on the pool {job.pool!r}." if job.pool else "."))
            if (source := job.cached_from) is not None:
                self.write(
                    f"It reused the cached result of job {source}. For the log, run: warmfleet jobs logs {source}"
                )
            JobLink().note(context, self.hook.conn_id, job.id)
            for warning in set(job.warnings).difference(getattr(arguments.get("spec"), "warnings", ())):
                self.log.warning("%s", warning)
            self.job_submitted(context, job)
            job_handles.push(context, self, job, self.hook.conn_id)
            if self.wait_for_completion:
                return self.wait_for_job(context, job, wait)
        context["ti"].xcom_push(key="outputs", value=None)
        return None

    def job_reached(self, context: Context, job: Job) -> Any:
        context["ti"].xcom_push(key="outputs", value=job.outputs)
        if job.usage is not None:
            self.write(f"Job {job.id} used {job.usage}." + (f" It asked for {job.resources}." if job.resources else ""))
        if job.status is JobStatus.SUCCEEDED:
            self.write(f"Job {job.id} succeeded.")
            if self.outputs_to is not None:
                self._copy_outputs(job)
            return self.job_result(context, job)
        if job.status is JobStatus.FAILED and not job.timed_out and job.exit_code in (self.skip_on_exit_code or ()):
            raise AirflowSkipException(f"Job {job.id} exited with code {job.exit_code}, which skips the task.")
        failure = self.job_failure(job)
        # A cloud may have capacity at the next try, but a pool's workers will not have grown.
        permanent = job.status is JobStatus.FAILED_PRECHECKS or (
            job.status is JobStatus.FAILED_NO_RESOURCE and job.pool
        )
        raise AirflowFailException(str(failure)) if permanent else failure

    def job_overdue(self, wait: JobWait, message: str) -> NoReturn:
        self._cancel(wait, "Its Airflow task ran out of time.")
        raise AirflowTaskTimeout(message + self.log_tail(wait.job_id))

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        """Resume after a deferral. If no trigger saw the job to its end and no retry will, cancel the job."""
        JobLink().withdraw(context)  # it has been there since before the deferral
        try:
            return super().resume_execution(next_method, next_kwargs, context)
        except (TaskDeferralTimeout, TaskDeferralError) as error:
            # If only the trigger has failed and the task has tries left, the next try attaches to the job.
            instance: Any = context["ti"]
            if isinstance(error, TaskDeferralTimeout) or instance.try_number > instance.max_tries:
                job_id = instance.xcom_pull(task_ids=self.task_id, key="job_id", map_indexes=instance.map_index)
                with contextlib.suppress(WarmfleetError):
                    self.connect(self.target()).cancel(job_id, "Its Airflow task failed.", work=work_of(context))
            raise

    def on_kill(self) -> None:
        """Cancel the job of a task that is stopped while it waits on its worker."""
        self._killed = True
        if self._own_job is not None:
            self._cancel(self._own_job, "Its Airflow task was stopped.")

    def _copy_outputs(self, job: Job) -> None:
        target = storage_path(self.outputs_to, "outputs_to")
        if count := copy_outputs(self.hook.client.pinned(job.controller_id), job, target):
            self.write(f"Copied {count:,} output file{'s' * (count != 1)} to {target}.")
        else:
            self.log.warning("%s", f"Job {job.id} left no files in $WARMFLEET_OUTPUTS, so none went to {target}.")

    @contextlib.contextmanager
    def _cancelling_on_kill(self, wait: JobWait) -> Iterator[None]:
        """Have `on_kill` cancel the job during the block.

        After the block, the job has ended or belongs to the trigger or the DAG run, and a signal must leave it alone.
        """
        self._own_job = wait
        try:
            if self._killed:  # while the job was being submitted
                self.on_kill()
            yield
        except AirflowTaskTimeout:
            self.on_kill()  # Airflow's own call comes only after the block
            raise
        finally:
            self._own_job = None

    def _cancel(self, wait: JobWait, reason: str) -> None:
        """Cancel the job. A signal handler may call this, so it asks nothing of Airflow, whose channel may be busy."""
        try:
            with self.hook.impatient_client(_CANCEL_SECONDS) as client, contextlib.suppress(StaleError):
                client.pinned(wait.controller_id).cancel(wait.job_id, reason, work=wait.work)
        except WarmfleetError as error:
            self.log.warning("Could not cancel job %s, so it ends with the DAG run: %s", wait.job_id, error)


class WorkerPoolOperator(JobOperator):
    """The base of the operators whose job runs on an existing pool.

    :param worker_pool: a pool's name or handle, or the handle of a reserved worker; by default the pool of the
        enclosing `warm_pool` block
    """

    template_fields: Sequence[str] = ("worker_pool", *JobOperator.template_fields)

    def __init__(self, *, worker_pool: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if worker_pool is None and not self.is_being_parsed:
            worker_pool = pool_around_mapped_task(self.dag, self.task_id)
        elif worker_pool is None and (worker_pool := enclosing_pool(self.get_dag())) is None:
            raise no_pool_error(self.task_id)
        self.worker_pool = worker_pool

    def target(self) -> Any:
        if not self.worker_pool:
            raise InvalidInputError(
                "`worker_pool` is empty. Give a pool's name or the handle of a task that has succeeded in this run, "
                "or put the task inside `with warm_pool(...):`."
            )
        return self.worker_pool
