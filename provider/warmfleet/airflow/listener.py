"""Tell the reaper when a run or a task has ended. These hooks run in the scheduler's loop, so they never wait."""

import logging
import sys
from typing import Any

from airflow.listeners import hookimpl

# Every operator that can own something has this, whatever its class is called.
_OUR_FIELD = "spec_overrides"

logger = logging.getLogger(__name__)


@hookimpl
def on_starting(component: Any) -> None:
    # The job that Airflow passes does not know its own type yet.
    if sys.argv[1:2] == ["scheduler"] and type(component).__name__ == "Job":
        try:
            from warmfleet.airflow.preloading import preload
            from warmfleet.airflow.reaper import reaper

            reaper().start_sweeping()
            preload()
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
    try:
        ours = None if run.dag is None else [task for task in run.dag.tasks if _is_ours(task)]
        if ours is None or ours:
            from warmfleet.airflow.reaper import reaper

            reaper().run_ended(run.dag_id, run.run_id, run.start_date, _conn_ids(ours or []))
    except Exception:
        logger.exception("Warmfleet could not note the end of a run; its sweep will")


def _task_ended(instance: Any) -> None:
    """A task that was ended from outside may have had neither a process nor a trigger to cancel its job."""
    # A task's own process passes an instance that is no database row, and has dealt with its job itself.
    if not hasattr(instance, "_sa_instance_state"):
        return
    try:
        task = getattr(instance, "task", None)
        if task is None or _is_ours(task):
            from warmfleet.airflow.reaper import reaper

            reaper().task_ended(instance.key, _conn_ids([task]))
    except Exception:
        logger.exception("Warmfleet could not note the end of a task; its job ends with the run")


def _is_ours(task: Any) -> bool:
    return _OUR_FIELD in (task.template_fields or ())


def _conn_ids(tasks: list[Any]) -> set[str]:
    given = (getattr(task, "partial_kwargs", {}).get("conn_id") or getattr(task, "conn_id", None) for task in tasks)
    return {conn_id for conn_id in given if isinstance(conn_id, str) and "{" not in conn_id}
