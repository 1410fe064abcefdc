"""The `@task.warmfleet` decorator, and the operator behind it."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar, overload

from airflow.sdk import Context, XComArg
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from warmfleet.airflow.compat import DagContext, DecoratedOperator, _TaskDecorator, is_mapped_over, with_default_args
from warmfleet.airflow.failures import JobFailedError
from warmfleet.airflow.functions.context import EVERYDAY_NAMES, refuse_live_objects
from warmfleet.airflow.functions.remote_function import Loaders, RemoteFunction
from warmfleet.airflow.functions.source import as_task_function
from warmfleet.airflow.graph.enclosing import enclosing_pool, no_pool_error
from warmfleet.airflow.graph.references import ScopedArg
from warmfleet.airflow.operators.base import as_seconds
from warmfleet.airflow.operators.caching import check_cache
from warmfleet.airflow.operators.inline_specs import check_inline_spec
from warmfleet.airflow.operators.job_base import WorkerPoolOperator
from warmfleet.airflow.xcoms.values import StoredValue, result_of, to_xcom
from warmfleet.client import Client
from warmfleet.model.errors import InvalidInputError
from warmfleet.model.views import Job
from warmfleet.runtime.values.nodes import elements_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from warmfleet.airflow.compat import Task
    from warmfleet.airflow.decorators.options import TaskOptions

R = TypeVar("R")
_AIRFLOW_ERROR = re.compile(r"The function raised airflow\.[\w.]+\.Airflow(Skip|Fail)Exception\b")


class PoolFunctionOperator(DecoratedOperator, WorkerPoolOperator):
    """Calls a function in a resident process on a worker. `warmfleet_task` describes the arguments."""

    custom_operator_name = "@task.warmfleet"
    template_fields: Sequence[str] = (*DecoratedOperator.template_fields, *WorkerPoolOperator.template_fields)
    template_fields_renderers = {  # noqa: RUF012
        **DecoratedOperator.template_fields_renderers,
        **WorkerPoolOperator.template_fields_renderers,
    }

    def __init__(
        self,
        *,
        python_callable: Callable[..., Any],
        warm: Loaders | None = None,
        load_timeout: float | timedelta | None = None,
        **kwargs: Any,
    ) -> None:
        if kwargs.get("run") is not None:
            raise InvalidInputError("`@task.warmfleet` runs its function, and takes no `run`. Use a PoolJobOperator.")
        seconds = None if load_timeout is None else as_seconds(load_timeout)
        remote = RemoteFunction(python_callable, warm, load_timeout=seconds)
        super().__init__(python_callable=remote.without_warm_parameters(), **kwargs)
        self.warm = warm
        self.load_timeout = load_timeout
        self._remote = remote
        refuse_live_objects(python_callable, vars(self), len(self.op_args), self.op_kwargs)

    def prepare_template(self) -> None:
        """Check the code again. Airflow calls this once it has read the whole DAG file."""
        super().prepare_template()
        self._remote.check()

    def job_arguments(self, context: Context, client: Client) -> dict[str, Any]:
        call = self._remote.call(list(self.op_args), self.op_kwargs, context, self.dag_folder, client)
        return {"spec": self.load_spec("job", resources=self.job_resources), "function": call}

    def job_result(self, context: Context, job: Job) -> Any:
        value = result_of(job, self.hook.conn_id)
        # Airflow can expand a task only over a list, so a stored list becomes one of references to its elements.
        if isinstance(value, StoredValue) and "length" in value.node and is_mapped_over(self):
            return to_xcom(elements_of(value.node))
        return value

    def job_failure(self, job: Job) -> BaseException:
        if asked := _AIRFLOW_ERROR.match(job.reason or ""):
            return (AirflowSkipException if asked[1] == "Skip" else AirflowFailException)(f"Job {job.id}: {job.reason}")
        # The end of the log would only repeat the traceback.
        if "Traceback (most recent call last)" in (job.reason or ""):
            return JobFailedError(f"Job {job.id} is {job.status}: {job.reason}")
        return super().job_failure(job)


@dataclass(frozen=True)
class _DefaultPool:
    """Stands for the `worker_pool` of a function that names none, until the function becomes a task."""

    around_definition: ScopedArg | None


class PoolFunction(_TaskDecorator[..., Any, PoolFunctionOperator]):
    """A function under `@task.warmfleet`. Calling or mapping it adds a task to the DAG."""

    def __call__(self, *args: Any, **kwargs: Any) -> XComArg:
        return super(PoolFunction, self._with_pool()).__call__(*args, **kwargs)

    def expand(self, **map_kwargs: Any) -> XComArg:
        self._check_mapped(map_kwargs)
        return super(PoolFunction, self._with_pool()).expand(**map_kwargs)

    def expand_kwargs(self, kwargs: Any, *, strict: bool = True) -> XComArg:
        self._check_mapped(EVERYDAY_NAMES)
        return super(PoolFunction, self._with_pool()).expand_kwargs(kwargs, strict=strict)

    def _with_pool(self) -> Any:
        """Return this with a pool: that of `default_args`, else of the block around the call, else around the `def`."""
        options = dict(self.kwargs)
        if not isinstance(default := options.pop("worker_pool"), _DefaultPool):
            return self
        options, home = with_default_args(options), default.around_definition
        at_home = home if home is not None and home.operator.dag is options["dag"] else None
        for pool in (options.get("worker_pool"), enclosing_pool(options["dag"]), at_home):
            if pool is not None:
                return self.override(worker_pool=pool)
        raise no_pool_error(options["task_id"])

    def _check_mapped(self, mapped_names: Collection[str]) -> None:
        """Check now what the operator would, since a mapped task makes none until it runs."""
        options = with_default_args(self.kwargs)
        check_inline_spec("job", options, options["dag"])
        refuse_live_objects(self.function, options, 0, {*mapped_names, *options.get("op_kwargs", ())})


@overload
def warmfleet_task(
    python_callable: Callable[..., R], *, multiple_outputs: bool | None = None, **kwargs: "Unpack[TaskOptions]"
) -> "Task[..., R]": ...


@overload
def warmfleet_task(
    *, multiple_outputs: bool | None = None, **kwargs: "Unpack[TaskOptions]"
) -> "Callable[[Callable[..., R]], Task[..., R]]": ...


def warmfleet_task(
    python_callable: Callable[..., Any] | None = None, *, multiple_outputs: bool | None = None, **kwargs: Any
) -> Any:
    """Turn a function into a task that runs on a warm worker. Use it as `@task.warmfleet`.

    :param multiple_outputs: push each key of a returned dict as an XCom of its own
    :param kwargs: the arguments of `PoolJobOperator` except `run`, and `warm`, which maps parameters to loaders. A
        loader runs once in the worker's resident process, and every call there gets its value. `load_timeout`
        limits the loaders, by default to an hour.
    """

    def decorate(function: Callable[..., Any]) -> PoolFunction:
        function = as_task_function(function)
        # A mapped task makes no operator until it runs, so check the function now, while the DAG is parsed.
        RemoteFunction(function, kwargs.get("warm"))
        check_cache(kwargs.get("cache"))
        options = dict(kwargs)
        if options.get("worker_pool") is None:
            options["worker_pool"] = _DefaultPool(enclosing_pool(options.get("dag") or DagContext.get_current()))
        outputs: dict[str, Any] = {} if multiple_outputs is None else {"multiple_outputs": multiple_outputs}
        return PoolFunction(function=function, operator_class=PoolFunctionOperator, kwargs=options, **outputs)

    return decorate if python_callable is None else decorate(python_callable)
