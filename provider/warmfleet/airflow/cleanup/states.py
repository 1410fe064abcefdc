"""Asks Airflow's database which runs and tasks are over."""

from collections.abc import Collection
from typing import Any, NamedTuple

from airflow.utils.state import State, TaskInstanceState
from sqlalchemy import select

from warmfleet.airflow.compat import DagModel, DagRun, TaskInstance, Trigger, create_session
from warmfleet.airflow.deployment.identity import generation_of


class TaskTry(NamedTuple):
    """Identifies one try of a task instance. Each field is named after its column in Airflow's table."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    try_number: int

    @classmethod
    def of(cls, task_instance: Any) -> "TaskTry":
        return cls._make(getattr(task_instance, name) for name in cls._fields)


def run_is_over(dag_id: str, run_id: str, generation: int | None = None, or_paused: bool = False) -> bool:
    """Tell whether a DAG run has finished or was deleted.

    :param generation: ask only about this generation of the run, which is also over once the run has been cleared
    :param or_paused: count a run of a paused DAG as over. A run that was marked by hand stays `running` until its
        teardown has run, which in a paused DAG is never.
    """
    with create_session(scoped=False) as session:
        query = select(DagRun.state, DagRun.start_date).where(DagRun.dag_id == dag_id, DagRun.run_id == run_id)
        run = session.execute(query).first()
        if run is None or run.state in State.finished_dr_states:
            return True
        if generation is not None and generation != generation_of(run.start_date):
            return True
        return or_paused and bool(session.scalar(select(DagModel.is_paused).where(DagModel.dag_id == dag_id)))


def task_is_over(task: TaskTry) -> bool:
    with create_session(scoped=False) as session:
        return session.scalar(select(TaskInstance.state).filter_by(**task._asdict())) in State.finished


def no_longer_queued(tasks: Collection[TaskTry]) -> set[TaskTry]:
    """Return those of the tries that are not queued now."""
    if not tasks:
        return set()
    with create_session(scoped=False) as session:
        query = select(*(getattr(TaskInstance, name) for name in TaskTry._fields))
        return set(tasks) - {
            TaskTry.of(row) for row in session.execute(query.filter_by(state=TaskInstanceState.QUEUED))
        }


def cleared_while_deferred() -> set[TaskTry]:
    """Return the tasks that were cleared, and whose Warmfleet trigger still runs.

    Airflow stops such a trigger only once its task is scheduled again, which may be much later.
    """
    with create_session(scoped=False) as session:
        query = (
            select(*(getattr(TaskInstance, name) for name in TaskTry._fields))
            .join(Trigger, Trigger.id == TaskInstance.trigger_id)
            .where(TaskInstance.state.is_(None), Trigger.classpath.like("warmfleet.%"))
        )
        return {TaskTry.of(row) for row in session.execute(query)}
