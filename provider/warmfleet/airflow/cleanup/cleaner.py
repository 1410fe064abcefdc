"""Removes the fleets and jobs that ended runs and tasks have left, from a thread of the scheduler or the API server.

The listener reports an end before Airflow has committed it, and for a run marked by hand even before the teardown
tasks have run. So nothing is removed until Airflow's database confirms the end. In the scheduler, a periodic sweep
also finds the runs whose end was missed, and the deferred tasks that were cleared.
"""

import atexit
import contextlib
import functools
import logging
import math
import os
import queue
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from warmfleet.airflow import compat, config
from warmfleet.airflow.cleanup.states import TaskTry, cleared_while_deferred, run_is_over, task_is_over
from warmfleet.airflow.cleanup.sweep import sweep
from warmfleet.airflow.deployment.database import deployment_name, known_conn_ids, name_deployment
from warmfleet.airflow.deployment.identity import generation_of
from warmfleet.airflow.deployment.team_names import split_team, with_team
from warmfleet.airflow.deployment.teams import team_of_dag
from warmfleet.airflow.team_hooks import hook_for
from warmfleet.client import Client, NotRunningError
from warmfleet.model.errors import InvalidInputError, StaleError, WarmfleetError
from warmfleet.model.identity import Owner

# How long the database is given to confirm an end. After that, the end is left to the sweep.
_CONFIRM_SECONDS = 15
_TICK_SECONDS = 0.5
_FIRST_SWEEP_SECONDS = 5
_CLEARED_CHECK_SECONDS = 5
_REQUEST_SECONDS = 5
_EXIT_SECONDS = 5

# Cleans up on one controller, given a client for it and this deployment's name.
_Action = Callable[[Client, str], object]

logger = logging.getLogger(__name__)


@dataclass
class _PendingCleanup:
    """An action that waits for the database to confirm that its run or task has ended."""

    is_confirmed: Callable[[], bool]
    action: _Action
    dag_id: str
    conn_ids: Collection[str] = ()  # those that the DAG's tasks name
    expires: float = field(default_factory=lambda: time.monotonic() + _CONFIRM_SECONDS)


class Cleaner:
    """Cleans up in a thread of its own, so that a report of an end returns at once. Get it from `cleaner()`."""

    def __init__(self) -> None:
        self._inbox: queue.SimpleQueue[_PendingCleanup | None] = queue.SimpleQueue()  # None only wakes the thread
        # The connections that DAGs have named. Those in a secrets backend cannot be listed.
        self._conn_ids: frozenset[str] = frozenset()
        self._next_sweep = self._next_cleared_check = math.inf
        self._cleared: set[TaskTry] = set()
        self._exiting = False
        self._thread = threading.Thread(target=self._work, name="warmfleet-cleaner", daemon=True)
        self._thread.start()
        atexit.register(self._finish)

    def start_sweeping(self) -> None:
        """Start the periodic checks, which only a scheduler makes."""
        name_deployment()
        self._next_cleared_check = time.monotonic() + _CLEARED_CHECK_SECONDS
        if config.number("sweep_seconds"):
            self._next_sweep = time.monotonic() + _FIRST_SWEEP_SECONDS
        self._inbox.put(None)

    def run_ended(self, dag_id: str, run_id: str, started: datetime | None, conn_ids: set[str]) -> None:
        """Have the run's fleets and jobs removed. If it has been cleared since, what it has made anew stays."""

        def end(client: Client, deployment: str) -> None:
            owner = Owner(deployment=deployment, dag_id=dag_id, run_id=run_id, generation=generation)
            client.end_owner(owner, "Its DAG run has ended.")

        generation = generation_of(started)
        is_over = functools.partial(run_is_over, dag_id, run_id, generation, or_paused=True)
        self._inbox.put(_PendingCleanup(is_over, end, dag_id, conn_ids))

    def task_ended(self, task_instance: Any, conn_ids: set[str]) -> None:
        """Have the task's unfinished jobs cancelled, except those of a later try."""
        task = TaskTry.of(task_instance)
        cancel = functools.partial(_cancel_jobs_of, task)
        self._inbox.put(_PendingCleanup(lambda: task_is_over(task), cancel, task.dag_id, conn_ids))

    def _work(self) -> None:
        pending: list[_PendingCleanup] = []
        while pending or not (self._exiting and self._inbox.empty()):
            next_check = min(self._next_sweep, self._next_cleared_check) - time.monotonic()
            arrived = self._receive(_TICK_SECONDS if pending else min(max(0, next_check), threading.TIMEOUT_MAX))
            pending += arrived
            try:
                self._note_connections(arrived)
                pending += self._newly_cleared()
                confirmed = [cleanup for cleanup in pending if cleanup.is_confirmed()]
                pending = [cleanup for cleanup in pending if cleanup not in confirmed]
                self._run_on_each_controller(confirmed, self._sweep_if_due())
            except Exception:
                logger.exception("Warmfleet could not clean up after ended runs; its next sweep tries again")
            pending = [cleanup for cleanup in pending if cleanup.expires > time.monotonic() and not self._exiting]

    def _receive(self, timeout: float) -> list[_PendingCleanup]:
        try:
            arrived = [self._inbox.get(timeout=timeout)]
        except queue.Empty:
            return []
        time.sleep(0 if self._exiting else _TICK_SECONDS)  # for Airflow to commit, and for more reports to arrive
        arrived += [self._inbox.get() for _ in range(self._inbox.qsize())]
        return list(filter(None, arrived))

    def _note_connections(self, cleanups: Sequence[_PendingCleanup]) -> None:
        for cleanup in cleanups:
            team = team_of_dag(cleanup.dag_id)
            self._conn_ids |= {name for conn_id in (None, *cleanup.conn_ids) if (name := with_team(conn_id, team))}

    def _newly_cleared(self) -> list[_PendingCleanup]:
        if time.monotonic() < self._next_cleared_check:
            return []
        self._next_cleared_check = time.monotonic() + _CLEARED_CHECK_SECONDS
        known, self._cleared = self._cleared, cleared_while_deferred()
        return [
            _PendingCleanup(lambda: True, functools.partial(_cancel_jobs_of, task), task.dag_id)
            for task in self._cleared - known
        ]

    def _sweep_if_due(self) -> list[_Action]:
        if time.monotonic() < self._next_sweep:
            return []
        self._next_sweep = time.monotonic() + config.number("sweep_seconds")
        if not compat.lookups_reach_database():
            # The scheduler is still starting, so this sweep will miss most controllers, and the next must come soon.
            self._next_sweep = min(self._next_sweep, time.monotonic() + _FIRST_SWEEP_SECONDS)
        self._cleared = set()  # so that a cancel which met an outage is sent again
        return [sweep]

    def _run_on_each_controller(self, cleanups: Sequence[_PendingCleanup], sweeps: list[_Action]) -> None:
        if not (cleanups or sweeps):
            return
        deployment = deployment_name()
        teams = {dag_id: team_of_dag(dag_id) for dag_id in {cleanup.dag_id for cleanup in cleanups}}
        for name in known_conn_ids(also=self._conn_ids):
            conn_id, team = split_team(name)
            # A team's controller is told nothing of the runs of other teams.
            actions = [cleanup.action for cleanup in cleanups if team in (None, teams[cleanup.dag_id])] + sweeps
            if not actions:
                continue
            try:
                with hook_for(name).impatient_client(_REQUEST_SECONDS) as client:
                    for action in actions:
                        action(client, deployment)
            except NotRunningError:
                continue
            except WarmfleetError as error:
                if isinstance(error, InvalidInputError):
                    # The connection has probably been deleted. If not, the next run that names it adds it again.
                    self._conn_ids -= {name}
                # Having no default controller is not a fault.
                level = logging.DEBUG if conn_id is None and isinstance(error, InvalidInputError) else logging.WARNING
                logger.log(level, "Warmfleet could not clean up after ended runs: %s", error)

    def _finish(self) -> None:
        """Give the thread time for its last cleanups, since `airflow dags test` exits as soon as its run has ended."""
        self._exiting = True
        self._inbox.put(None)
        self._thread.join(_EXIT_SECONDS)


_starting = threading.Lock()


def cleaner() -> Cleaner:
    """Return this process's cleaner, and start it on the first call."""
    with _starting:
        return _cleaner_of(os.getpid())


@functools.cache
def _cleaner_of(pid: int) -> Cleaner:
    # Cached by process id, since a forked process inherits the cache but not the thread.
    return Cleaner()


def _cancel_jobs_of(task: TaskTry, client: Client, deployment: str) -> None:
    filters = task._asdict()
    last_try = filters.pop("try_number")
    for job in client.jobs(deployment=deployment, active=True, **filters).jobs:
        if job.work is not None and job.work.try_number <= last_try:
            with contextlib.suppress(StaleError):
                client.cancel(job, "Its Airflow task was stopped.", work=job.work)
