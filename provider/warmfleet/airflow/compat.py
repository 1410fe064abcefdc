"""Everything that Warmfleet takes from outside Airflow's public interface. No other module may reach for such a name.

Any release of Airflow may move or rename what is listed here. Some of those changes would go unnoticed: an override of
a renamed method is simply never called. So each name is checked when it is first asked for, together with the members
that Warmfleet uses or overrides, and a missing one raises `IncompatibleAirflowError`.

Importing this module loads none of the names, because every Airflow process imports it and a task must not load
Airflow's server side. Ask for a name outside any `try` that ignores errors.
"""

import copy
import functools
import inspect
import io
import math
import pkgutil
import sys
import threading
import time
import types
from collections.abc import Callable, Iterable, Sequence
from importlib import metadata
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from airflow.api_fastapi.app import get_auth_manager as get_auth_manager
    from airflow.api_fastapi.auth.managers.models.resource_details import ConnectionDetails as ConnectionDetails
    from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity as DagAccessEntity
    from airflow.api_fastapi.auth.managers.models.resource_details import DagDetails as DagDetails
    from airflow.api_fastapi.core_api.security import GetUserDep as GetUserDep
    from airflow.api_fastapi.core_api.security import get_user as get_user
    from airflow.cli.cli_config import ActionCommand as ActionCommand
    from airflow.cli.cli_config import Arg as Arg
    from airflow.configuration import AIRFLOW_HOME as AIRFLOW_HOME
    from airflow.configuration import conf as conf
    from airflow.dag_processing.bundles.local import LocalDagBundle as LocalDagBundle
    from airflow.dag_processing.bundles.manager import DagBundlesManager as DagBundlesManager
    from airflow.executors.base_executor import BaseExecutor as BaseExecutor
    from airflow.executors.base_executor import get_execution_api_server_url as get_execution_api_server_url
    from airflow.executors.workloads import ExecuteCallback as ExecuteCallback
    from airflow.executors.workloads import ExecuteTask as ExecuteTask
    from airflow.models import Connection as Connection
    from airflow.models import DagModel as DagModel
    from airflow.models import DagRun as DagRun
    from airflow.models import Log as Log
    from airflow.models import TaskInstance as TaskInstance
    from airflow.models import Trigger as Trigger
    from airflow.models import Variable as Variable
    from airflow.models.renderedtifields import RenderedTaskInstanceFields as RenderedTaskInstanceFields
    from airflow.models.serialized_dag import SerializedDagModel as SerializedDagModel
    from airflow.models.team import Team as Team
    from airflow.models.xcom import XComModel as XComModel
    from airflow.sdk import BaseOperator
    from airflow.sdk._shared.secrets_masker import redact as redact
    from airflow.sdk._shared.secrets_masker import should_hide_value_for_key as should_hide_value_for_key
    from airflow.sdk.bases.decorator import DecoratedOperator as DecoratedOperator
    from airflow.sdk.bases.decorator import Task as Task
    from airflow.sdk.bases.decorator import _TaskDecorator as _TaskDecorator
    from airflow.sdk.bases.operator import get_merged_defaults as get_merged_defaults
    from airflow.sdk.definitions._internal.contextmanager import DagContext as DagContext
    from airflow.sdk.definitions._internal.contextmanager import TaskGroupContext as TaskGroupContext
    from airflow.sdk.definitions._internal.mixins import ResolveMixin as ResolveMixin
    from airflow.sdk.definitions.context import KNOWN_CONTEXT_KEYS as KNOWN_CONTEXT_KEYS
    from airflow.sdk.definitions.decorators import TaskDecoratorCollection as TaskDecoratorCollection
    from airflow.sdk.definitions.xcom_arg import PlainXComArg as PlainXComArg
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance as RuntimeTaskInstance
    from airflow.sdk.execution_time.xcom import XCom as XCom
    from airflow.sdk.log import mask_secret as mask_secret
    from airflow.sdk.plugins_manager import AirflowPlugin as AirflowPlugin
    from airflow.sdk.serde import allow_class as allow_class
    from airflow.sdk.types import Operator as Operator
    from airflow.utils.session import create_session as create_session
    from airflow.utils.types import DagRunType as DagRunType

# For each module of Airflow, the names taken from it, and for each name the members that must exist.
REQUIRED: dict[str, dict[str, tuple[str, ...]]] = {
    # In every process.
    "airflow.sdk.plugins_manager": {
        "AirflowPlugin": ("external_views", "fastapi_apps", "listeners", "operator_extra_links")
    },
    "airflow.sdk.serde": {"allow_class": ()},
    "airflow.cli.cli_config": {"ActionCommand": (), "Arg": ("add_to_parser",)},
    # In DAG files, tasks and triggers.
    "airflow.sdk": {
        "BaseOperator": ("_do_render_template_fields", "prepare_template", "render_template", "resume_execution"),
    },
    "airflow.sdk.bases.decorator": {
        "DecoratedOperator": ("template_fields", "template_fields_renderers"),
        "_TaskDecorator": ("__call__", "expand", "expand_kwargs", "function", "kwargs", "override"),
    },
    "airflow.sdk.bases.operator": {"get_merged_defaults": ()},
    "airflow.sdk._shared.secrets_masker": {"redact": (), "should_hide_value_for_key": ()},
    "airflow.sdk.definitions._internal.contextmanager": {
        "DagContext": ("get_current",),
        "TaskGroupContext": ("get_current",),
    },
    "airflow.sdk.definitions._internal.mixins": {"ResolveMixin": ("resolve",)},
    "airflow.sdk.definitions.context": {"KNOWN_CONTEXT_KEYS": ()},
    "airflow.sdk.definitions.xcom_arg": {
        "PlainXComArg": (
            *("iter_references", "key", "leaves", "operator", "resolve", "roots"),
            *("set_downstream", "set_upstream", "update_relative"),
        ),
    },
    "airflow.sdk.exceptions": {"AirflowRuntimeError": (), "ErrorType": ("CONNECTION_NOT_FOUND", "VARIABLE_NOT_FOUND")},
    "airflow.sdk.execution_time": {"task_runner": ("SUPERVISOR_COMMS", "_serialize_template_field")},
    "airflow.sdk.execution_time.comms": {"ErrorResponse": ("error",), "GetConnection": (), "GetVariable": ()},
    "airflow.sdk.execution_time.lazy_sequence": {"LazyXComSequence": ()},
    "airflow.sdk.execution_time.task_runner": {"RuntimeTaskInstance": ("get_task_states",), "TaskRunnerMarker": ()},
    "airflow.sdk.execution_time.xcom": {"XCom": ()},
    "airflow.sdk.log": {"mask_secret": ()},
    # In the scheduler and the API server, which may read Airflow's database.
    "airflow.models": {
        "Connection": ("conn_id", "conn_type", "get_connection_from_secrets", "get_team_name", "get_uri", "team_name"),
        "DagModel": (
            "dag_id",
            "get_team_name",
            "has_import_errors",
            "is_paused",
            "is_stale",
            "next_dagrun_create_after",
        ),
        "DagRun": ("dag", "dag_id", "id", "run_after", "run_id", "run_type", "start_date", "state"),
        "Log": ("dttm", "extra"),
        "TaskInstance": (
            *("dag_id", "map_index", "max_tries", "run_id", "state"),
            *("task", "task_id", "trigger_id", "try_number"),
        ),
        "Trigger": ("classpath", "id"),
        "Variable": ("key", "val"),
    },
    "airflow.models.renderedtifields": {
        "RenderedTaskInstanceFields": ("dag_id", "rendered_fields", "run_id", "task_id"),
    },
    "airflow.models.serialized_dag": {"SerializedDagModel": ("dag", "dag_id", "data", "get", "last_updated")},
    "airflow.models.team": {"Team": ("get_all_team_names",)},
    "airflow.models.xcom": {"XComModel": ("dag_id", "key", "map_index", "run_id", "task_id", "value")},
    "airflow.sdk.execution_time.supervisor": {"ensure_secrets_backend_loaded": ()},
    "airflow.secrets.metastore": {"MetastoreBackend": ()},
    "airflow.utils.session": {"create_session": ()},
    "airflow.utils.types": {"DagRunType": ()},
    # In the executor.
    "airflow.configuration": {"AIRFLOW_HOME": (), "conf": ()},
    "airflow.dag_processing.bundles.local": {"LocalDagBundle": ("path",)},
    "airflow.dag_processing.bundles.manager": {"DagBundlesManager": ("get_bundle",)},
    "airflow.executors.base_executor": {
        "BaseExecutor": ("_process_workloads", "get_task_log", "pre_assigns_external_executor_id", "revoke_task"),
        "get_execution_api_server_url": (),
    },
    "airflow.executors.workloads": {"ExecuteCallback": (), "ExecuteTask": ("make", "ti", "token")},
    # In the API server.
    "airflow.utils.log.file_task_handler": {"FileTaskHandler": ("_read", "_read_from_local")},
    "airflow.api_fastapi.app": {"get_auth_manager": ()},
    "airflow.api_fastapi.auth.managers.models.resource_details": {
        "ConnectionDetails": ("conn_id", "team_name"),
        "DagAccessEntity": ("TASK_INSTANCE", "TASK_LOGS", "XCOM"),
        "DagDetails": ("id", "team_name"),
    },
    "airflow.api_fastapi.core_api.security": {"GetUserDep": (), "get_user": ()},
}
_MODULES = {name: module for module, names in REQUIRED.items() for name in names}


class IncompatibleAirflowError(RuntimeError):
    """The installed Airflow lacks something that Warmfleet needs.

    This is not a `WarmfleetError`, an `ImportError` or an `AttributeError`, since callers handle those and go on.
    """

    def __init__(self, missing: str) -> None:
        super().__init__(
            f"Airflow {metadata.version('apache-airflow')} has no {missing}, which Warmfleet needs. "
            "Upgrade airflow-provider-warmfleet, or go back to a version of Airflow that it supports."
        )


@functools.cache
def load(name: str) -> Any:
    """Import a name of `REQUIRED`, and check that it has all the members listed there."""
    module = _MODULES[name]
    path = f"{module}.{name}"
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError) as error:
        raise IncompatibleAirflowError(path) from error
    for member in REQUIRED[module][name]:
        if not _declares(found, member):
            raise IncompatibleAirflowError(f"{path}.{member}")
    return found


if not TYPE_CHECKING:  # or mypy would accept any name from this module

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return load(name)


class AfterRenderingMixin:
    """Gives an operator `after_rendering`, which runs between the rendering of its fields and Airflow's storing them.

    Airflow has no public hook for that moment: a mapped task never calls `render_template_fields` on the operator.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        load("BaseOperator")  # the masking of secrets rests on the override below
        super().__init_subclass__(**kwargs)

    def after_rendering(self) -> None:
        raise NotImplementedError

    def _do_render_template_fields(self, parent: Any, *args: Any, **kwargs: Any) -> None:
        super()._do_render_template_fields(parent, *args, **kwargs)  # type: ignore[misc]
        if parent is self:  # Airflow also calls this for each nested object that has template fields
            self.after_rendering()


class WorkloadsMixin:
    """Gives an executor `take_workloads`, which Airflow calls, by a private name, with what it should run now."""

    def take_workloads(self, workloads: Sequence[Any]) -> None:
        raise NotImplementedError

    def _process_workloads(self, workload_items: Sequence[Any]) -> None:
        self.take_workloads(workload_items)


def wake_scheduler_on(event: threading.Event) -> None:
    """Have this process's scheduler, if it has one, end its idle sleep when the event is set.

    Airflow gives an executor no way to do so, and sleeps by calling `time.sleep`. This name alone is not checked: with
    a scheduler that sleeps in another way, the executor is only slower.
    """

    def sleep(seconds: float) -> None:
        event.wait(seconds)
        event.clear()

    scheduler: Any = sys.modules.get("airflow.jobs.scheduler_job_runner")
    if getattr(scheduler, "time", None) is time:
        scheduler.time = types.SimpleNamespace(**{**vars(time), "sleep": sleep})


def add_local_task_logs(
    applies: Callable[[Any], bool], read: Callable[[Any, int], tuple[list[str], list[str]]]
) -> None:
    """Have Airflow's log view also show what `read(ti, try_number)` returns: the names of sources, and their texts.

    They count as files in the log folder, so a finished task's remote log takes their place. Unless `applies(ti)`,
    Airflow reads the task's log exactly as it would have.
    """
    handler_class = load("FileTaskHandler")
    original = inspect.unwrap(handler_class._read)

    @functools.wraps(original)
    def read_with_more(self: Any, ti: Any, try_number: int, *args: Any, **kwargs: Any) -> Any:
        if not applies(ti):
            return original(self, ti, try_number, *args, **kwargs)

        def read_local(path: Any) -> tuple[list[str], list[Iterable[str]]]:
            (sources, streams), (more_sources, texts) = self._read_from_local(path), read(ti, try_number)
            lines = [(line.rstrip("\n") for line in io.StringIO(text)) for text in texts]
            return [*sources, *more_sources], [*streams, *lines]

        # A copy, since the requests of all users share the handler.
        handler = copy.copy(self)
        handler._read_from_local = read_local
        return original(handler, ti, try_number, *args, **kwargs)

    handler_class._read = read_with_more


def operator_class_of(task: Any) -> Any:
    """Return the operator class of a task in a DAG file. A mapped task is not an instance of that class."""
    return _attribute(task, "operator_class") if _attribute(task, "is_mapped") else type(task)


def is_mapped_over(task: Any) -> bool:
    """Tell whether another task is expanded over this task's return value."""
    return next(_attribute(task, "iter_mapped_dependants")(), None) is not None


def arguments_of(task: Any) -> dict[str, Any]:
    """Return a task's arguments by name, without those that it is mapped over. The task may be a serialized one."""
    arguments: dict[str, Any] = _attribute(task, "partial_kwargs") if _attribute(task, "is_mapped") else vars(task)
    return arguments


def with_default_args(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of a task that is about to be made, with its `dag` and the `default_args` that apply."""
    dag = arguments.get("dag") or load("DagContext").get_current()
    group = arguments.get("task_group") or load("TaskGroupContext").get_current(dag)
    defaults: dict[str, Any] = load("get_merged_defaults")(dag, group, None, arguments.get("default_args"))[0]
    return defaults | arguments | {"dag": dag}


def xcom_template_of(task: "BaseOperator") -> str:
    """Return the text that a reference to any XCom of the task leaves in an f-string."""
    text = f"xcom_pull(task_ids='{task.task_id}'"
    if text not in str(task.output):
        raise IncompatibleAirflowError(f"{text!r} in the text of an XComArg")
    return text


def read_sequence(sequence: Sequence[Any]) -> Sequence[Any]:
    """Return a sequence's elements. A mapped task's output costs one request as a slice, and otherwise one for each."""
    return sequence[:] if isinstance(sequence, load("LazyXComSequence")) else sequence


@functools.cache
def render_non_finite_numbers_as_text() -> None:
    """Let this process's task have NaN or an infinity among its arguments.

    Airflow sends a task's rendered fields to its API server as strict JSON, and fails the task if it cannot. This
    changes only the copy that is sent, which the UI shows.
    """
    runner = load("task_runner")
    serialize = runner._serialize_template_field

    def finite(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: finite(each) for key, each in value.items()}
        if isinstance(value, list):
            return [finite(each) for each in value]
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value

    runner._serialize_template_field = lambda *args, **kwargs: finite(serialize(*args, **kwargs))


def is_scheduler(component: object) -> bool:
    """Tell whether the component passed to a listener's `on_starting` is the scheduler.

    The scheduler's job does not know its own type at that point, so the command line decides. A task that the local
    executor runs inherits that command line.
    """
    return sys.argv[1:2] == ["scheduler"] and not isinstance(component, load("TaskRunnerMarker"))


def lookups_reach_database() -> bool:
    """Tell whether a lookup in this process sees the connections in Airflow's database.

    In the scheduler it does not until the start-up is over, which is some time after the listeners' `on_starting`.
    """
    return any(isinstance(each, load("MetastoreBackend")) for each in load("ensure_secrets_backend_loaded")())


def connection_is_missing(conn_id: str) -> bool:
    """Ask the task's supervisor whether a connection does not exist. Outside a task or a trigger, return True."""
    return _supervisor_answers(load("GetConnection")(conn_id=conn_id), load("ErrorType").CONNECTION_NOT_FOUND)


def variable_is_missing(key: str) -> bool:
    """Ask the task's supervisor whether a variable does not exist. Outside a task or a trigger, return True."""
    return _supervisor_answers(load("GetVariable")(key=key), load("ErrorType").VARIABLE_NOT_FOUND)


def _supervisor_answers(request: object, error_type: object) -> bool:
    # Airflow declares this variable in every process, and assigns it only in those that have a supervisor.
    supervisor = getattr(load("task_runner"), "SUPERVISOR_COMMS", None)
    if supervisor is None:
        return True
    try:
        answer = supervisor.send(request)
    except load("AirflowRuntimeError") as error:
        answer = _attribute(error, "error")
    return isinstance(answer, load("ErrorResponse")) and answer.error == error_type


def _declares(owner: Any, member: str) -> bool:
    """Tell whether a class or module has the member, if only as an annotation, as a field without a default is."""
    scopes = inspect.getmro(owner) if inspect.isclass(owner) else (owner,)
    return any(member in vars(scope) or member in inspect.get_annotations(scope) for scope in scopes)


def _attribute(instance: object, name: str) -> Any:
    try:
        return getattr(instance, name)
    except AttributeError as error:
        raise IncompatibleAirflowError(f"{type(instance).__name__}.{name}") from error
