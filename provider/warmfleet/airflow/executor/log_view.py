"""Makes Airflow's log view ask Warmfleet for the logs of tasks that have ended, or that wait.

Airflow asks an executor for a log only while the task runs. Every Airflow process imports this module, so it loads the
reader only when a log is read.
"""

from typing import Any

from airflow.utils.state import TaskInstanceState

from warmfleet.airflow import compat, config


def install() -> None:
    """Add the jobs' logs to those that Airflow finds in its log folder, if this Airflow has the executor."""
    if config.warmfleet_executor_names():
        compat.add_local_task_logs(_has_stored_log, _stored_log)


def _has_stored_log(ti: Any) -> bool:
    return ti.state != TaskInstanceState.RUNNING and ti.executor in config.warmfleet_executor_names()


def _stored_log(ti: Any, try_number: int) -> tuple[list[str], list[str]]:
    from warmfleet.airflow.executor.task_logs import read_task_log

    return read_task_log(ti, try_number)
