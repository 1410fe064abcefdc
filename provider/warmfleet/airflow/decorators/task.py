"""`@task.warmfleet`."""

from collections.abc import Callable, Sequence
from typing import Any

from airflow.sdk import Context
from airflow.sdk.bases.decorator import DecoratedOperator, task_decorator_factory

from warmfleet.airflow.decorators.remote_function import Loaders, RemoteFunction
from warmfleet.airflow.failures import JobFailedError
from warmfleet.airflow.operators.job_base import WorkerPoolOperator
from warmfleet.client import Client
from warmfleet.model.errors import InvalidInputError
from warmfleet.model.views import Job


class PoolFunctionOperator(DecoratedOperator, WorkerPoolOperator):
    """Calls a function in a resident process on a worker. It takes the arguments of `PoolJobOperator`, but for `run`.

    :param warm: for each parameter named, the function that loads its value once in that process
    """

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
        super().__init__(python_callable=remote.as_the_dag_sees_it(), **kwargs)
        self.warm = warm
        self._remote = remote

    def job_arguments(self, context: Context, client: Client) -> dict[str, Any]:
        call = self._remote.call(list(self.op_args), self.op_kwargs, context, self.dag_folder)
        return {"spec": self.load_spec("job", resources=self.job_resources), "function": call}

    def job_failure(self, job: Job) -> BaseException:
        # The end of the log would only repeat it.
        if "Traceback (most recent call last)" in (job.reason or ""):
            return JobFailedError(f"Job {job.id} is {job.status}: {job.reason}")
        return super().job_failure(job)


def warmfleet_task(
    python_callable: Callable[..., Any] | None = None, *, multiple_outputs: bool | None = None, **kwargs: Any
) -> Any:
    """Run a function on `worker_pool`. `PoolFunctionOperator` describes the arguments."""

    def decorate(function: Callable[..., Any]) -> Any:
        # A mapped task makes no operator until it runs, which is late to hear of a mistake.
        RemoteFunction(function, kwargs.get("warm"))
        return task_decorator_factory(
            function, multiple_outputs=multiple_outputs, decorated_operator_class=PoolFunctionOperator, **kwargs
        )

    return decorate if python_callable is None else decorate(python_callable)
