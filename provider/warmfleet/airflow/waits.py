"""What a task waits for, as data that can move from its worker to a trigger and back.

The worker and the trigger both get their waiter from here, so they agree on when a wait is over and what its error
says. Airflow stores and logs these models: they hold nothing secret, and must go on reading what a release has stored.
"""

import time
from collections.abc import Callable
from typing import Any

from warmfleet.airflow.logs.job_log import LogPosition
from warmfleet.airflow.logs.progress import ProgressLog
from warmfleet.client import FleetHandle
from warmfleet.client.deadline import Deadline
from warmfleet.client.waiting.waiters import FleetGoal, FleetWaiter, JobGoal, JobWaiter, version_to_await
from warmfleet.model.base import FleetKind, Report
from warmfleet.model.errors import WaitTimeoutError
from warmfleet.model.identity import Work
from warmfleet.model.views import Fleet, Job

# How often a waiting task pushes back the default lifetime of the fleet that it depends on.
KEEPALIVE_SECONDS = 20.0


class Wait(Report):
    """The connection and the time limit of a wait."""

    conn_id: str | None = None
    deadline: float | None = None  # in seconds since the epoch, so that it means the same in another process

    @property
    def seconds_left(self) -> float | None:
        return None if self.deadline is None else max(0.0, self.deadline - time.time())


class FleetWait(Wait):
    """A wait for a fleet to be registered or ready, or for one or more fleets to be gone."""

    goal: FleetGoal
    fleets: tuple[dict[str, Any] | str, ...]  # handles, or the name of one fleet that may not exist yet
    kind: FleetKind | None = None

    @property
    def keepalive_seconds(self) -> float | None:
        return KEEPALIVE_SECONDS if self.goal == "ready" else None

    def waiter(self, fleet: Fleet | dict[str, Any], deadline: Deadline, write: Callable[[str], object]) -> FleetWaiter:
        """Return the waiter for one of the fleets. A wait for readiness passes its progress lines to `write`."""
        return FleetWaiter(
            FleetHandle.of(fleet),
            self.goal,
            deadline,
            version=version_to_await(fleet, None),
            on_change=ProgressLog(write) if self.goal == "ready" else None,
            headline=f"Not {self.goal} within the time limit.",
        )

    def require_found(self, fleet: Fleet | None) -> Fleet:
        """Return what a client's `wait_found` gave for the name, or raise the timeout if that was nothing."""
        if fleet is None:
            raise WaitTimeoutError(f"No {self.kind or 'service or pool'} named {self.fleets[0]!r} appeared in time.")
        return fleet


class JobWait(Wait):
    """A wait for a job to end or, if it reserves a worker, to be running."""

    controller_id: str
    job_id: int
    goal: JobGoal = "ended"
    work: Work | None = None  # set if the job is this task's own, and so ends with the task
    epoch: int | None = None  # the number of this watcher, by which the controller refuses a replaced one's cancel
    log: LogPosition | None = None  # None if the job's log is not copied

    def waiter(self, deadline: Deadline, on_change: Callable[[Job], object] | None = None) -> JobWaiter:
        """Return the waiter for the job. Its timeout does not quote the log, since Airflow logs a trigger's event."""
        limit = "execution_timeout has passed, which cancels its job" if self.work else "time limit has passed"
        headline = f"The task's {limit}."
        return JobWaiter(self.job_id, self.goal, deadline, on_change=on_change, headline=headline, quote_log=False)
