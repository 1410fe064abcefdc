"""Remove what ended runs and tasks have left, from a thread of the scheduler or the API server.

The listener fires before Airflow has committed, and for a run marked by hand even before its teardown tasks have run.
So nothing is removed until the database confirms the end.
"""

import atexit
import contextlib
import functools
import logging
import math
import os
import queue
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from airflow.models import DagModel, DagRun, TaskInstance, Trigger, Variable
from airflow.utils.session import create_session
from airflow.utils.state import State
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from warmfleet.airflow import config
from warmfleet.airflow.controllers import deployment_name, known_conn_ids
from warmfleet.airflow.hook import WarmfleetHook
from warmfleet.airflow.identity import DEPLOYMENT_VARIABLE, UNNAMED_DEPLOYMENT, generation_of
from warmfleet.client import Client, NotRunningError
from warmfleet.model.errors import InvalidInputError, StaleError, WarmfleetError
from warmfleet.model.identity import Owner

_CONFIRM_SECONDS = 15
_TICK_SECONDS = 0.5
_FIRST_SWEEP_SECONDS = 5
_CLEARED_SECONDS = 5
_REQUEST_SECONDS = 5
_EXIT_SECONDS = 5

logger = logging.getLogger(__name__)


@dataclass
class _Notice:
    confirmed: Callable[[], bool]
    act: Callable[[Client, str], object]
    expires: float = field(default_factory=lambda: time.monotonic() + _CONFIRM_SECONDS)


class Reaper:
    def __init__(self) -> None:
        self._inbox: queue.SimpleQueue[_Notice | None] = queue.SimpleQueue()
        self._conn_ids: frozenset[str] = frozenset()  # seen in DAGs; a secrets backend's cannot be listed
        self._next_sweep = self._next_look = math.inf
        self._cleared: set[Any] = set()
        self._leaving = False
        self._thread = threading.Thread(target=self._work, name="warmfleet-reaper", daemon=True)
        self._thread.start()
        atexit.register(self._finish)

    def start_sweeping(self) -> None:
        _name_deployment()
        self._next_look = time.monotonic() + _CLEARED_SECONDS
        if config.number("sweep_seconds"):
            self._next_sweep = time.monotonic() + _FIRST_SWEEP_SECONDS
        self._inbox.put(None)

    def run_ended(self, dag_id: str, run_id: str, started: datetime | None, conn_ids: set[str]) -> None:
        def end(client: Client, deployment: str) -> None:
            owner = Owner(deployment=deployment, dag_id=dag_id, run_id=run_id, generation=generation)
            client.end_owner(owner, "Its DAG run has ended.")

        generation = generation_of(started)
        self._conn_ids |= conn_ids
        self._inbox.put(_Notice(lambda: _run_is_over(dag_id, run_id, generation, or_paused=True), end))

    def task_ended(self, key: Any, conn_ids: set[str]) -> None:
        self._conn_ids |= conn_ids
        self._inbox.put(_Notice(lambda: _task_is_over(key), functools.partial(_cancel_jobs_of, key)))

    def _work(self) -> None:
        waiting: list[_Notice] = []
        while waiting or not (self._leaving and self._inbox.empty()):
            due = min(self._next_sweep, self._next_look) - time.monotonic()
            idle = _TICK_SECONDS if waiting else min(max(0, due), threading.TIMEOUT_MAX)
            with contextlib.suppress(queue.Empty):
                arrived = [self._inbox.get(timeout=idle)]
                time.sleep(0 if self._leaving else _TICK_SECONDS)  # for the commit, and for more to arrive
                arrived += [self._inbox.get() for _ in range(self._inbox.qsize())]
                waiting += filter(None, arrived)
            try:
                waiting += self._newly_cleared()
                confirmed = [notice for notice in waiting if notice.confirmed()]
                waiting = [notice for notice in waiting if notice not in confirmed]
                actions = [notice.act for notice in confirmed]
                if time.monotonic() >= self._next_sweep:
                    self._next_sweep = time.monotonic() + config.number("sweep_seconds")
                    actions.append(sweep)
                    self._cleared = set()  # so that a cancel which met an outage is sent again
                self._tell_controllers(actions)
            except Exception:
                logger.exception("Warmfleet could not clean up after ended runs; its next sweep tries again")
            waiting = [notice for notice in waiting if notice.expires > time.monotonic() and not self._leaving]

    def _newly_cleared(self) -> list[_Notice]:
        if time.monotonic() < self._next_look:
            return []
        self._next_look = time.monotonic() + _CLEARED_SECONDS
        known, self._cleared = self._cleared, _cleared_while_deferred()
        return [_Notice(lambda: True, functools.partial(_cancel_jobs_of, key)) for key in self._cleared - known]

    def _tell_controllers(self, actions: Sequence[Callable[[Client, str], object]]) -> None:
        if not actions:
            return
        deployment = deployment_name()
        for conn_id in known_conn_ids(also=self._conn_ids):
            try:
                with WarmfleetHook(conn_id).impatient_client(_REQUEST_SECONDS) as client:
                    for action in actions:
                        action(client, deployment)
            except NotRunningError:
                continue
            except WarmfleetError as error:
                if isinstance(error, InvalidInputError):
                    self._conn_ids -= {conn_id}  # it has been deleted, or the next run that uses it brings it back
                # Having no default controller is no fault.
                level = logging.DEBUG if conn_id is None and isinstance(error, InvalidInputError) else logging.WARNING
                logger.log(level, "Warmfleet could not clean up after ended runs: %s", error)

    def _finish(self) -> None:
        """`airflow dags test` exits as soon as its run has ended."""
        self._leaving = True
        self._inbox.put(None)
        self._thread.join(_EXIT_SECONDS)


def reaper() -> Reaper:
    with _starting:
        return _reaper_of(os.getpid())


_starting = threading.Lock()


@functools.cache
def _reaper_of(pid: int) -> Reaper:
    """One for each process, since a fork inherits no thread."""
    return Reaper()


def sweep(client: Client, deployment: str) -> None:
    """End every owner whose run has ended or was deleted."""
    for owner in client.owners(deployment):
        if _run_is_over(owner.dag_id, owner.run_id):
            logger.info("Warmfleet is removing what the %s has left", owner)
            client.end_owner(owner, "Its DAG run has ended.")


def _run_is_over(dag_id: str, run_id: str, generation: int | None = None, or_paused: bool = False) -> bool:
    with create_session(scoped=False) as session:
        query = select(DagRun.state, DagRun.start_date).where(DagRun.dag_id == dag_id, DagRun.run_id == run_id)
        run = session.execute(query).first()
        if run is None or run.state in State.finished_dr_states:
            return True
        if generation is not None and generation != generation_of(run.start_date):
            return True  # cleared since; only the generation that ended is touched
        # A marked run stays `running` until its teardown has run, which in a paused DAG is never.
        return or_paused and bool(session.scalar(select(DagModel.is_paused).where(DagModel.dag_id == dag_id)))


def _task_is_over(key: Any) -> bool:
    names = ("dag_id", "run_id", "task_id", "map_index", "try_number")
    with create_session(scoped=False) as session:
        query = select(TaskInstance.state).where(*(getattr(TaskInstance, n) == getattr(key, n) for n in names))
        return session.scalar(query) in State.finished


def _cleared_while_deferred() -> set[Any]:
    """Airflow stops such a task's trigger only once the task is scheduled again, which may be much later."""
    names = ("dag_id", "run_id", "task_id", "map_index", "try_number")
    with create_session(scoped=False) as session:
        query = (
            select(*(getattr(TaskInstance, name) for name in names))
            .join(Trigger, Trigger.id == TaskInstance.trigger_id)
            .where(TaskInstance.state.is_(None), Trigger.classpath.like("warmfleet.%"))
        )
        return set(session.execute(query))


def _cancel_jobs_of(key: Any, client: Client, deployment: str) -> None:
    task = {name: getattr(key, name) for name in ("dag_id", "run_id", "task_id", "map_index")}
    for job in client.jobs(deployment=deployment, active=True, **task).jobs:
        if job.work is not None and job.work.try_number <= key.try_number:
            with contextlib.suppress(StaleError):
                client.cancel(job, "Its Airflow task was stopped.", work=job.work)


def _name_deployment() -> None:
    """With one name for all, an Airflow's sweep would take the runs of another on its controller for deleted ones."""
    if deployment_name() == UNNAMED_DEPLOYMENT:
        description = "Tells this Airflow from others that use the same Warmfleet controller. Never copy it to one."
        with contextlib.suppress(IntegrityError), create_session(scoped=False) as session:
            name = secrets.token_hex(6)
            session.add(Variable(key=DEPLOYMENT_VARIABLE, val=name, description=description))  # type: ignore[no-untyped-call]
    # The tasks that this process forks then need not ask the API server for it.
    os.environ["AIRFLOW__WARMFLEET__DEPLOYMENT"] = deployment_name()
