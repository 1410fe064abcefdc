"""Runs one workload under Airflow's own supervisor, in a fork of the server."""

from __future__ import annotations

import contextlib
import importlib
import json
import logging
import os
import shutil
import signal
import sys
import time
import traceback
from pathlib import Path
from typing import Any, BinaryIO

from .loading import workload_adapter

_LOCAL_BUNDLE = "airflow.dag_processing.bundles.local.LocalDagBundle"
_FAILED_STATES = ("failed", "up_for_retry")
_STOPPED_BY_AIRFLOW = "SERVER_TERMINATED"


def run(request: dict[str, Any]) -> dict[str, Any]:
    """Run the workload, and return the fields of the job's ending.

    The job has a result only if Airflow needs no word of a failure from the executor. That result is the `state` in
    which the workload has left its task: "stopped" if Airflow stopped it, "duplicate" if it was running already.
    """
    from airflow.executors.base_executor import BaseExecutor
    from airflow.sdk.exceptions import TaskAlreadyRunningError

    os.environ.update(request["envs"])
    body = json.loads(request["workload"]["body"])
    workload = workload_adapter().validate_python({**body["workload"], "token": request["workload"]["token"]})
    if body["bundle"]:
        _configure_bundle(body["bundle"], request["bundle_folder"], body["is_dags_folder"])
    # The supervisors of the other workloads print their logs themselves.
    is_task = workload.type == "ExecuteTask"
    log = _LogCopy(workload.log_path if is_task else None)
    if is_task:
        _quieten_supervisor()
    states = _watch_supervisor(log)
    try:
        code = int(BaseExecutor.run_workload(workload))
    except TaskAlreadyRunningError:
        return _ending(0, "duplicate")
    except Exception as error:
        log.copy()
        traceback.print_exc()
        return _ending(1, None, _explain(error))
    finally:
        log.close()
    if body["bundle"] and not request["bundle_folder"]:
        _remove_stale_bundle_versions()
    return _ending_of(code, states[-1] if states else "failed" if code else "success")


def _ending_of(code: int, state: str) -> dict[str, Any]:
    if state == _STOPPED_BY_AIRFLOW:
        return _ending(1, "stopped", "Airflow stopped the task, as it was cleared or marked.")
    if code < 0:
        hint = " It may have run out of memory." if code == -signal.SIGKILL else ""
        name = signal.Signals(-code).name
        return {**_ending(128 - code, None, f"The task's process was killed by {name}.{hint}"), "signal": name}
    if code:
        return _ending(code, None, f"The task's process failed with exit code {code}. Its log may say why.")
    return _ending(1, state, "The task failed. Its log says why.") if state in _FAILED_STATES else _ending(0, state)


def _ending(code: int, state: str | None, reason: str | None = None) -> dict[str, Any]:
    fields = {"exit_code": code, "result": state and json.dumps({"state": state}), "reason": reason}
    return {name: value for name, value in fields.items() if value is not None}


def _explain(error: Exception) -> str:
    """Return the reason for a job whose supervisor has raised this error."""
    import httpx
    from airflow.executors.base_executor import get_execution_api_server_url

    if isinstance(error, httpx.TransportError):
        return (
            f"The worker cannot reach Airflow's execution API at {get_execution_api_server_url()}: {error}. Set "
            "[core] execution_api_server_url, or AIRFLOW__CORE__EXECUTION_API_SERVER_URL in the pool's envs."
        )
    if isinstance(error, httpx.HTTPStatusError):
        refusal = f"Airflow's execution API answered {error.response.status_code}: {error.response.text[:1000]}"
        if error.response.status_code in (401, 403):
            return f"{refusal} A task's token lasts only for [scheduler] task_queued_timeout."
        return refusal
    return f"Airflow's supervisor raised {type(error).__name__}: {error}"


def _configure_bundle(bundle: dict[str, Any], folder: str | None, is_dags_folder: bool) -> None:
    """Make the workload's bundle the only one that Airflow knows. `folder` holds its files, if they were sent."""
    from airflow import settings

    if folder:
        bundle = {**bundle, "classpath": _LOCAL_BUNDLE, "kwargs": {"path": folder}}
        if is_dags_folder:
            settings.DAGS_FOLDER = os.environ["AIRFLOW__CORE__DAGS_FOLDER"] = folder
    # Airflow expands variables in an option, which a password with a dollar sign must be spared.
    os.environ["AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST"] = json.dumps([bundle]).replace("$", "\\u0024")
    os.environ["AIRFLOW__CORE__LOAD_EXAMPLES"] = "False"


def _remove_stale_bundle_versions() -> None:
    """Remove the versions of the bundle that have long been unused, as often as Airflow's own workers do."""
    from airflow.configuration import conf

    bundles = importlib.import_module("airflow.dag_processing.bundles.base")
    interval = conf.getint("dag_processor", "stale_bundle_cleanup_interval")
    name = conf.getjson("dag_processor", "dag_bundle_config_list")[0]["name"]  # type: ignore[index]
    marker = bundles.get_bundle_storage_root_path() / name / "warmfleet-cleaned"
    # The task is done, and nothing that goes wrong here may fail its job.
    with contextlib.suppress(Exception):
        if interval > 0 and (not marker.exists() or marker.stat().st_mtime + interval < time.time()):
            marker.touch()
            bundles.BundleUsageTrackingManager().remove_stale_bundle_versions()


class _LogCopy:
    """Copies the task's log file to the job's log. The file itself is kept only for remote logging to upload."""

    def __init__(self, log_path: str | None) -> None:
        from airflow.sdk.log import init_log_file

        self._file: BinaryIO | None = None
        if log_path:
            self._file = init_log_file(log_path).open("rb")
            self._file.seek(0, os.SEEK_END)

    def copy(self) -> None:
        if self._file is not None:
            shutil.copyfileobj(self._file, sys.stdout.buffer)

    def close(self) -> None:
        self.copy()
        if self._file is not None:
            self._file.close()
            Path(self._file.name).unlink(missing_ok=True)


def _quieten_supervisor() -> None:
    """Keep the supervisor's routine messages out of the task's log. Other executors leave them in the worker's log."""
    from airflow._shared.logging.structlog import PER_LOGGER_LEVELS

    if PER_LOGGER_LEVELS[""] == logging.INFO:
        PER_LOGGER_LEVELS.setdefault("supervisor", logging.WARNING)


def _watch_supervisor(log: _LogCopy) -> list[str]:
    """Hook into Airflow's supervisor in this process. The list that is returned gets the task's final state."""
    from airflow.sdk.execution_time import supervisor

    watched: Any = supervisor.WatchedSubprocess
    activity: Any = supervisor.ActivitySubprocess
    service, wait = watched._service_subprocess, activity.wait
    states: list[str] = []

    def service_and_copy(self: Any, max_wait_time: float, *args: Any, **kwargs: Any) -> Any:
        # A task's sockets close just before it exits. Airflow would then wait on no socket for a whole heartbeat.
        code = service(self, max_wait_time if self._open_sockets else 0, *args, **kwargs)
        log.copy()
        return code

    def wait_and_note(self: Any) -> Any:
        code = wait(self)
        states.append(getattr(self.final_state, "value", self.final_state))
        return code

    watched._service_subprocess, activity.wait = service_and_copy, wait_and_note
    return states
