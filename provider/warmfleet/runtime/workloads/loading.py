"""Finds the right Airflow in the fork server, and does once what every task would otherwise repeat."""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import os
import shutil
import sys
from importlib import metadata
from typing import Any

# JSON, as `warmfleet.airflow.executor.environment` writes it.
_SCHEDULER_VARIABLE = "WARMFLEET_SCHEDULER"
# A folder of this server's own, which holds the scheduler's plugins/ and config/.
_FOLDER_VARIABLE = "WARMFLEET_SERVER_FOLDER"
# Set by the executor's default pool, whose tasks see the scheduler's GPUs although its worker has booked none.
_GPUS_VARIABLE = "WARMFLEET_SCHEDULER_GPUS"

_MODULES = (
    "airflow.dag_processing.bundles.local",
    "airflow.dag_processing.bundles.manager",
    "airflow.dag_processing.dagbag",
    "airflow.executors.base_executor",
    "airflow.providers.standard.decorators.python",
    "airflow.providers.standard.operators.bash",
    "airflow.providers.standard.operators.python",
    "airflow.sdk._shared.logging.factory",
    "airflow.sdk.definitions.asset.metadata",
    "airflow.sdk.execution_time.callback_supervisor",
    "airflow.sdk.execution_time.coordinator",
    "airflow.sdk.execution_time.supervisor",
    "airflow.sdk.execution_time.task_runner",
    "airflow.sdk.serde",
    "airflow.version",
    "httpcore",
    "jinja2.ext",
    "setproctitle",
)


class WrongAirflowError(Exception):
    """The worker has no Airflow, or not the scheduler's version of it."""


def borrow_schedulers_python() -> None:
    """Start again in the scheduler's Python, if this Python has no packages and that one is on this machine.

    A local worker whose spec installs nothing has such an empty Python.
    """
    scheduler = _scheduler()
    python = scheduler["python"]
    is_empty = "WARMFLEET_PYTHON" not in os.environ and not any(metadata.distributions())
    if not is_empty or not os.access(python, os.X_OK):
        return
    ours, theirs = dict(os.environ), _schedulers_variables()
    if theirs:
        # The pool's variables take precedence, but not those that the agent has set for the worker's Python and HOME.
        home = ours.pop("HOME")
        ours.pop("VIRTUAL_ENV", None)
        if ours.get("HF_TOKEN_PATH", "").startswith(home):
            del ours["HF_TOKEN_PATH"]
        if _GPUS_VARIABLE in ours:
            ours.pop("CUDA_VISIBLE_DEVICES", None)
        theirs.setdefault("HOME", home)
    paths = {
        "PATH": [os.path.dirname(python), theirs.get("PATH"), ours.get("PATH")],
        "PYTHONPATH": [ours.get("PYTHONPATH"), theirs.get("PYTHONPATH")],
    }
    joined = {name: os.pathsep.join(filter(None, parts)) for name, parts in paths.items() if any(parts)}
    variables = {**theirs, **ours, **joined, "WARMFLEET_PYTHON": python}
    os.execve(python, [python, "-u", sys.argv[0], "workloads.server"], variables)


def load_airflow() -> None:
    """Import Airflow with the scheduler's plugins and local settings, and all that a task needs of it."""
    scheduler, folder = _scheduler(), os.environ[_FOLDER_VARIABLE]
    _check_version(scheduler["airflow_version"])
    state_folder = scheduler.get("state_folder")
    if state_folder and os.path.isdir(state_folder):
        # This is the scheduler's machine, so Warmfleet's operators may use its embedded controller.
        os.environ.update(WARMFLEET_HOME=state_folder, AIRFLOW__WARMFLEET__ALLOW_EMBEDDED="True")
    os.environ["AIRFLOW__LOGGING__BASE_LOG_FOLDER"] = _log_folder()
    if os.path.isdir(plugins := os.path.join(folder, "plugins")):
        os.environ["AIRFLOW__CORE__PLUGINS_FOLDER"] = plugins
    sys.path += [os.path.join(folder, "config"), os.getcwd()]
    for name in _MODULES:
        importlib.import_module(name)
    workload_adapter()
    _fill_caches()
    _share_parsers()


@functools.cache
def workload_adapter() -> Any:
    """Return pydantic's parser of every type of workload."""
    from airflow.executors.workloads import ExecutorWorkload
    from pydantic import TypeAdapter

    return TypeAdapter(ExecutorWorkload)


def empty_log_folder() -> None:
    """Remove the folders that tasks' logs were in. Call this only while no task runs."""
    shutil.rmtree(_log_folder(), ignore_errors=True)


def _scheduler() -> dict[str, Any]:
    described: dict[str, Any] = json.loads(os.environ[_SCHEDULER_VARIABLE])
    return described


def _schedulers_variables() -> dict[str, str]:
    """Return the scheduler's variables if this is its machine and its embedded controller, and otherwise none."""
    try:
        with open(_scheduler().get("variables_file", ""), "rb") as file:
            variables: dict[str, str] = json.load(file)
    except FileNotFoundError:
        return {}
    return variables


def _log_folder() -> str:
    return os.path.join(os.environ[_FOLDER_VARIABLE], "logs")


def _check_version(wanted: str) -> None:
    fix = f"Add apache-airflow=={wanted} to the pool's requirements, or use an image that has it."
    try:
        found = metadata.version("apache-airflow-core")
    except metadata.PackageNotFoundError:
        raise WrongAirflowError(f"The worker's Python, {sys.executable}, has no Airflow. {fix}") from None
    if found != wanted:
        raise WrongAirflowError(f"The worker has Airflow {found}, but the scheduler has Airflow {wanted}. {fix}")


def _fill_caches() -> None:
    """Scan the providers and the plugins, and load the certificates, all of which Airflow keeps for later calls."""
    import msgspec
    from airflow.sdk import task
    from airflow.sdk.api.client import Client
    from airflow.sdk.execution_time.comms import _RequestFrame, _ResponseFrame
    from airflow.sdk.listener import get_listener_manager

    get_listener_manager()
    task.bash  # noqa: B018 - looking a decorator up scans the providers
    Client(base_url="http://localhost", token="").close()
    for frame in (_RequestFrame, _ResponseFrame):
        msgspec.msgpack.Decoder(frame)  # the first decoder of a type evaluates its annotations
    # The worker needs no Warmfleet, but where it has one, the DAGs probably use it.
    with contextlib.suppress(ImportError):
        importlib.import_module("warmfleet.airflow.preloading").preload_operators()


def _share_parsers() -> None:
    """Build the parsers that Airflow would build anew in every task."""
    from pydantic import JsonValue, TypeAdapter

    shared = functools.cache(TypeAdapter)
    comms: Any = sys.modules["airflow.sdk.execution_time.comms"]
    task_runner: Any = sys.modules["airflow.sdk.execution_time.task_runner"]
    comms.TypeAdapter = task_runner.TypeAdapter = shared
    shared(comms.ToTask)
    shared(JsonValue)
