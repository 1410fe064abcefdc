"""Names a DAG run and a task instance in the controller's terms: an owner and a piece of work."""

from datetime import datetime
from typing import Any

from airflow.sdk import Context

from warmfleet.airflow import config
from warmfleet.airflow.deployment.lookups import find_variable
from warmfleet.model.identity import Owner, Work

DEPLOYMENT_VARIABLE = "warmfleet_deployment"
# Used until a scheduler has run, as under `airflow dags test` on a new installation.
UNNAMED_DEPLOYMENT = "unnamed"


def generation_of(run_start: datetime | None) -> int:
    """Return a run's start time in milliseconds, which rises when a finished run is cleared, or deleted and remade.

    The run's `clear_number` would not do. It also rises when one task of a live run is cleared, and a remade run starts
    again at 0.
    """
    return int(run_start.timestamp()) * 1000 + run_start.microsecond // 1000 if run_start else 0


def owner_of(context: Context) -> Owner:
    """Return the task's DAG run, as the owner of the fleets and jobs that the task makes."""
    run = context["dag_run"]
    deployment = config.text("deployment") or find_variable(DEPLOYMENT_VARIABLE) or UNNAMED_DEPLOYMENT
    return Owner(deployment=deployment, dag_id=run.dag_id, run_id=run.run_id, generation=generation_of(run.start_date))


def work_of(context: Context) -> Work:
    """Return what identifies the task instance within its run, by which a retry finds the job of an earlier try."""
    instance: Any = context["ti"]
    return Work(
        task_id=instance.task_id,
        map_index=-1 if instance.map_index is None else instance.map_index,
        generation=instance.max_tries or 0,  # the same across retries, and changed by a clear
        try_number=instance.try_number,
    )
