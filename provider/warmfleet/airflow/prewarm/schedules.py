"""Asks Airflow's database which DAGs want a pool prewarmed, and when they run.

The times are those that Airflow has worked out from each DAG's timetable, so any timetable and time zone holds.
"""

import json
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from airflow.utils.state import State
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from warmfleet.airflow import compat
from warmfleet.airflow.compat import DagModel, DagRun, RenderedTaskInstanceFields, SerializedDagModel, create_session

_REREAD_SECONDS = 15
_WILL_BE_SCHEDULED = (~DagModel.is_paused, ~DagModel.is_stale, ~DagModel.has_import_errors)
_UNFINISHED_RUN = (DagRun.run_type == compat.DagRunType.SCHEDULED, DagRun.state.in_(State.unfinished_dr_states))


class DuePool(NamedTuple):
    """A pool that should be awake now."""

    conn_id: str | None
    name: str
    dag_id: str
    run_at: datetime


class _Wish(NamedTuple):
    """A `PoolUpOperator` that has `prewarm`."""

    task_id: str
    lead: timedelta
    pool: tuple[str | None, str] | None  # its connection and its name, unless only a run can tell them


class Schedules:
    """Remembers what each DAG asks for, so that a DAG is read again only when it has changed."""

    def __init__(self) -> None:
        self._dags: dict[str, tuple[datetime, list[_Wish]]] = {}
        self._reread_at = 0.0

    def due_pools(self, now: datetime) -> list[DuePool]:
        """Return the pools that have a run within their `prewarm` time.

        Until a run has ended, it also counts for that long after its time, as it may start late or with other tasks.
        """
        with create_session(scoped=False) as session:
            if time.monotonic() >= self._reread_at:
                self._reread_at = time.monotonic() + _REREAD_SECONDS
                self._reread(session)
            wishes = {dag_id: wishes for dag_id, (_, wishes) in self._dags.items() if wishes}
            due = []
            for dag_id, times in _run_times(session, list(wishes)).items():
                for wish in wishes[dag_id]:
                    if near := [run_at for run_at in times if abs(run_at - now) <= wish.lead]:
                        pools = [wish.pool] if wish.pool else _last_rendered(session, dag_id, wish.task_id)
                        due += [DuePool(*pool, dag_id, max(near)) for pool in pools]
            return due

    def _reread(self, session: Session) -> None:
        has_unfinished_run = DagModel.dag_id.in_(select(DagRun.dag_id).where(*_UNFINISHED_RUN))
        changes = (
            select(SerializedDagModel.dag_id, func.max(SerializedDagModel.last_updated))
            .join(DagModel, DagModel.dag_id == SerializedDagModel.dag_id)
            .where(*_WILL_BE_SCHEDULED, DagModel.next_dagrun_create_after.is_not(None) | has_unfinished_run)
            .group_by(SerializedDagModel.dag_id)
        )
        changed_at = dict(session.execute(changes).tuples().all())
        self._dags = {dag_id: known for dag_id, known in self._dags.items() if known[0] == changed_at.get(dag_id)}
        for dag_id in changed_at.keys() - self._dags.keys():
            stored = SerializedDagModel.get(dag_id, session=session)
            # Entered before it is parsed, so that a DAG which cannot be parsed holds up the others only once.
            self._dags[dag_id] = (changed_at[dag_id], [])
            self._dags[dag_id][1].extend(_wishes_of(stored))


def _wishes_of(stored: Any) -> Iterator[_Wish]:
    # Few DAGs have the word, and looking for it is far cheaper than building their tasks.
    if stored is None or '"prewarm"' not in json.dumps(stored.data):
        return
    for task in stored.dag.tasks:
        arguments = compat.arguments_of(task)
        if {"prewarm", "spec_overrides"} <= set(task.template_fields) and (lead := arguments.get("prewarm")):
            conn_id, name = arguments.get("conn_id"), arguments.get("name")
            literal = isinstance(name, str) and not any(mark in f"{conn_id} {name}" for mark in ("{{", "{%"))
            lead = lead if isinstance(lead, timedelta) else timedelta(seconds=lead)
            yield _Wish(task.task_id, lead, (conn_id, str(name)) if literal else None)


def _run_times(session: Session, dag_ids: list[str]) -> dict[str, list[datetime]]:
    """Return the time of each DAG's next run, and those of its scheduled runs that have not ended."""
    times: dict[str, list[datetime]] = {}
    if not dag_ids:
        return times
    active = (DagModel.dag_id.in_(dag_ids), *_WILL_BE_SCHEDULED)
    upcoming = select(DagModel.dag_id, DagModel.next_dagrun_create_after).where(*active)
    unfinished = (
        select(DagRun.dag_id, DagRun.run_after)
        .join(DagModel, DagModel.dag_id == DagRun.dag_id)
        .where(*active, *_UNFINISHED_RUN)
    )
    for dag_id, run_at in (*session.execute(upcoming), *session.execute(unfinished)):
        if run_at is not None:
            times.setdefault(dag_id, []).append(run_at)
    return times


def _last_rendered(session: Session, dag_id: str, task_id: str) -> set[tuple[str | None, str]]:
    """Return the connections and the pools that a templated or mapped task named in its last run."""
    fields = RenderedTaskInstanceFields
    of_task = (fields.dag_id == dag_id, fields.task_id == task_id)
    last_run = session.scalar(
        select(DagRun.run_id)
        .join(fields, (fields.dag_id == DagRun.dag_id) & (fields.run_id == DagRun.run_id))
        .where(*of_task)
        .order_by(DagRun.id.desc())
        .limit(1)
    )
    rendered = session.scalars(select(fields.rendered_fields).where(*of_task, fields.run_id == last_run))
    return {(each.get("conn_id"), str(each["name"])) for each in rendered if each.get("name")}
