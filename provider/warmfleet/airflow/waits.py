"""What a task waits for, as data that can move from its worker to a trigger. None of it is secret."""

import time
from typing import Any, Literal

from warmfleet.airflow.job_log import LogPosition
from warmfleet.client import describe_wait
from warmfleet.model.base import FleetKind, Report
from warmfleet.model.errors import WaitTimeoutError
from warmfleet.model.identity import Work
from warmfleet.model.statuses import JobStatus
from warmfleet.model.views import Job


class Wait(Report):
    conn_id: str | None = None
    deadline: float | None = None  # in seconds since the epoch

    @property
    def seconds_left(self) -> float | None:
        return None if self.deadline is None else max(0.0, self.deadline - time.time())


class FleetWait(Wait):
    """`fleets` are handles, or one name that may not exist yet. Only `gone` takes several."""

    goal: Literal["registered", "ready", "gone"]
    fleets: tuple[dict[str, Any] | str, ...]
    kind: FleetKind | None = None

    def overdue(self, error: WaitTimeoutError) -> WaitTimeoutError:
        """The client's message starts with the length of its own wait, which was only the last part of this one."""
        return WaitTimeoutError(f"Not {self.goal} within the time limit. {str(error).partition(' s. ')[2]}")

    def never_appeared(self) -> WaitTimeoutError:
        return WaitTimeoutError(f"No {self.kind or 'service or pool'} named {self.fleets[0]!r} appeared in time.")


class JobWait(Wait):
    controller_id: str
    job_id: int
    goal: Literal["running", "ended"] = "ended"
    work: Work | None = None  # set if the job is this task's own, and so ends with it
    epoch: int | None = None
    log: LogPosition | None = None  # None: the job's log is not copied

    def overdue(self, job: Job) -> str:
        limit = "execution_timeout has passed, which cancels its job" if self.work else "time limit has passed"
        return f"The task's {limit}. {describe_wait(job)}"

    def reached(self, job: Job) -> bool:
        return job.status.ended or (self.goal == "running" and job.status is JobStatus.RUNNING)
