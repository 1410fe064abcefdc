"""The `@task.warmfleet` decorator, and the operator behind it."""

from collections.abc import Callable, Sequence
from typing import Any

from airflow.sdk import Context

from warmfleet.airflow.compat import DecoratedOperator, task_decorator_factory
from warmfleet.airflow.failures import JobFailedError
from warmfleet.airflow.functions.remote_function import Loaders, RemoteFunction
from warmfleet.airflow.operators.job_base import WorkerPoolOperator
from warmfleet.client import Client
from warmfleet.model.errors import InvalidInputError
from warmfleet.model.views import Job


class PoolFunctionOperator(DecoratedOperator, WorkerPoolOperator):
    """Calls a function in a resident process on a worker. `warmfleet_task` describes the arguments."""

    custom_operator_name = "@task.warmfleet"
    template_fields: Sequence[str] = (*DecoratedOperator.template_fields, *WorkerPoolOperator.template_fields)
    template_fields_renderers = {  # noqa: RUF012
        **DecoratedOperator.template_fields_renderers,
        **WorkerPoolOperator.template_fields_renderers,
    }

    def __init__(self, *, python_callable: Callable[..., Any], warm: Loaders | None = None, **kwargs: Any) -> None:
        if kwargs.get("run") is not None:
            raise InvalidInputError("`@task.warmfleet` runs its function, and takes no `run`. Use a PoolJobOperator.")
        remote = RemoteFunction(python_callable, warm)
        super().__init__(python_callable=remote.without_warm_parameters(), **kwargs)
        self.warm = warm
        self._remote = remote

    def job_arguments(self, context: Context, client: Client) -> dict[str, Any]:
        call = self._remote.call(list(self.op_args), self.op_kwargs, context, self.dag_folder)
        return {"spec": self.load_spec("job", resources=self.job_resources), "function": call}

    def job_failure(self, job: Job) -> BaseException:
        # The end of the log would only repeat the traceback.
        if "Traceback (most recent call last)" in (job.reason or ""):
            return JobFailedError(f"Job {job.id} is {job.status}: {job.reason}")
        return super().job_failure(job)


def warmfleet_task(
    python_callable: Callable[..., Any] | None = None, *, multiple_outputs: bool | None = None, **kwargs: Any
) -> Any:
    """Turn a function into a task that runs on a warm worker. Use it as `@task.warmfleet(worker_pool=...)`.

    Only the function's own source is sent, so it must import what it needs inside its body. Its arguments and its
    result must be JSON.

    :param multiple_outputs: push each key of a returned dict as an XCom of its own
    :param kwargs: the arguments of `PoolJobOperator` except `run`, and `warm`, which maps parameters to loaders. A
        loader runs once in the worker's resident process, and every call there gets its value.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        # A mapped task makes no operator until it runs, so check the function now, while the DAG is parsed.
        RemoteFunction(function, kwargs.get("warm"))
        return task_decorator_factory(
            function, multiple_outputs=multiple_outputs, decorated_operator_class=PoolFunctionOperator, **kwargs
        )

    return decorate if python_callable is None else decorate(python_callable)
