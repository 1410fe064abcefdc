"""Tells the cleaner when a DAG run or a task has ended.

These hooks run in the scheduler's loop and in requests to the API server, so they never wait. They log an error instead
of raising it, which would keep the listeners of other plugins from being called. Every Airflow process loads this
module, so the cleaner, which needs Airflow's database, is imported only once there is work for it.
"""

import logging
from typing import Any

import sqlalchemy
from airflow.listeners import hookimpl

from warmfleet.airflow import compat

# Every operator that can own a fleet or a job has this template field, whatever its class is called.
_OUR_FIELD = "spec_overrides"

logger = logging.getLogger(__name__)


@hookimpl
def on_starting(component: Any) -> None:
    try:
        if compat.is_scheduler(component):
            from warmfleet.airflow.cleanup.cleaner import cleaner
            from warmfleet.airflow.preloading import preload_for_local_tasks
            from warmfleet.airflow.prewarm.waker import start_waking

            cleaner().start_sweeping()
            start_waking()
            preload_for_local_tasks()
    except Exception:
        logger.exception("Warmfleet could not start its part in the scheduler")


@hookimpl
def on_dag_run_success(dag_run: Any, msg: str) -> None:
    _run_ended(dag_run)


@hookimpl
def on_dag_run_failed(dag_run: Any, msg: str) -> None:
    _run_ended(dag_run)


@hookimpl
def on_task_instance_success(previous_state: Any, task_instance: Any) -> None:
    _task_ended(task_instance)


@hookimpl
def on_task_instance_failed(previous_state: Any, task_instance: Any, error: Any) -> None:
    _task_ended(task_instance)


@hookimpl
def on_task_instance_skipped(previous_state: Any, task_instance: Any) -> None:
    _task_ended(task_instance)


def _run_ended(run: Any) -> None:
    """Report the end of a run, unless its DAG is known to have no Warmfleet task."""
    try:
        ours = None if run.dag is None else [task for task in run.dag.tasks if _is_ours(task)]
        if (ours is None or ours) and not _in_process():
            from warmfleet.airflow.cleanup.cleaner import cleaner

            cleaner().run_ended(run.dag_id, run.run_id, run.start_date, _conn_ids(ours or []))
    except Exception:
        logger.exception("Warmfleet could not note the end of a run; its sweep will")


def _task_ended(instance: Any) -> None:
    """Report the end of a task. A task ended from outside may have had no process or trigger to cancel its job."""
    # A task's own process passes an instance that is not a database row, and has dealt with its job itself.
    if sqlalchemy.inspect(instance, raiseerr=False) is None:
        return
    try:
        task = instance.task
        if (task is None or _is_ours(task)) and not _in_process():
            from warmfleet.airflow.cleanup.cleaner import cleaner

            cleaner().task_ended(instance, _conn_ids([] if task is None else [task]))
    except Exception:
        logger.exception("Warmfleet could not note the end of a task; its job ends with the run")


def _in_process() -> bool:
    """Tell whether jobs run in their tasks' own process, where they leave nothing for a controller to clean up."""
    from warmfleet.airflow import config

    return config.flag("in_process")


def _is_ours(task: Any) -> bool:
    return _OUR_FIELD in (task.template_fields or ())


def _conn_ids(tasks: list[Any]) -> set[str]:
    """Return the connections that the tasks name, leaving out templates, which cannot be rendered here."""
    given = (compat.arguments_of(task).get("conn_id") for task in tasks)
    return {conn_id for conn_id in given if isinstance(conn_id, str) and "{" not in conn_id}
