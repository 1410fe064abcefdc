"""The state machine of a wait for one job or one fleet.

A waiter does no I/O. Whoever drives it reads the job or fleet, shows it to `observe`, and acts on the answer:

    state      when                                          the driver then
    REACHED    the goal holds, even past the deadline        returns what it read
    OVERDUE    the goal does not hold, and time is up        raises `timeout_error`
    WAITING    otherwise                                     blocks until something changes, and reads again

If the goal can no longer be reached, `observe` raises `FleetFailedError` instead.

The drivers differ only in how they block. `Client.wait_for` sends the long poll that `read` describes, and
`AsyncClient.wait_for` sleeps until the change feed names one of the `topics`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import Enum, auto
from typing import Generic, Literal, TypeVar

from warmfleet.client.deadline import Deadline
from warmfleet.client.handles import FleetHandle, FleetRef, JobRef, job_id, missing_fleet
from warmfleet.client.http import calls
from warmfleet.client.http.wire import Call
from warmfleet.client.waiting.readiness import (
    describe_wait,
    is_gone,
    is_ready,
    is_registered,
    log_section,
    replica_to_quote,
)
from warmfleet.model.errors import FleetFailedError, NotFoundError, WaitTimeoutError
from warmfleet.model.statuses import JobStatus
from warmfleet.model.views import Fleet, Job, LogPage

View = TypeVar("View", bound=Job | Fleet)
JobGoal = Literal["running", "ended"]
FleetGoal = Literal["registered", "ready", "gone"]

_ITEM_POLL_SECONDS = 1


class WaitState(Enum):
    WAITING = auto()
    REACHED = auto()
    OVERDUE = auto()


class Waiter(ABC, Generic[View]):
    """What a wait for a job and a wait for a fleet have in common."""

    def __init__(
        self, goal: str, deadline: Deadline, on_change: Callable[[View], object] | None, headline: str | None
    ) -> None:
        self.deadline = deadline
        self.latest: View | None = None
        self._on_change = on_change
        self._headline = headline or f"Not {goal} after {deadline.seconds or 0:g} s."

    def observe(self, view: View) -> WaitState:
        """Take in the job or fleet as it was just read, and return the state of the wait."""
        earlier, self.latest = self.latest, view
        if self._on_change and (earlier is None or earlier.revision != view.revision):
            self._on_change(view)
        if self.reached(view):
            return WaitState.REACHED
        return WaitState.OVERDUE if self.deadline.passed else WaitState.WAITING

    def timeout_error(self, view: View, log_tail: str = "") -> WaitTimeoutError:
        """Return the error that says where an overdue job or fleet stands."""
        return WaitTimeoutError(f"{self._headline} {describe_wait(view)}{log_section(log_tail)}")

    def feed_timeout(self, view: View) -> float | None:
        """Return how long a driver may sleep on the change feed before it must read again."""
        return self.deadline.remaining

    @abstractmethod
    def reached(self, view: View) -> bool:
        """Return whether the goal holds. Raise `FleetFailedError` if it never will."""

    @abstractmethod
    def observe_missing(self, error: NotFoundError) -> None:
        """Take in that a read found nothing. Return if that was the goal, and raise otherwise."""

    @abstractmethod
    def read(self, wait: float = 0) -> Call[View]:
        """Return the next read, which the controller holds for up to `wait` seconds while it has no news."""

    @abstractmethod
    def log_tail(self, view: View) -> Call[LogPage] | str:
        """Return the end of the log for `timeout_error`, or the call that fetches it."""

    @property
    @abstractmethod
    def topics(self) -> tuple[list[str], list[int]]:
        """The ids of the fleets and of the jobs that the driver watches and keeps alive."""


class JobWaiter(Waiter[Job]):
    """A wait for a job to end, or to be running. A job that has ended has reached either goal.

    :param on_change: called with the job at first and whenever its revision has changed.
    :param headline: the first sentence of the timeout's message, in place of "Not ended after 5 s."
    :param quote_log: whether that message ends with the job's log, which costs one more request.
    """

    def __init__(
        self,
        job: JobRef,
        goal: JobGoal,
        deadline: Deadline,
        *,
        on_change: Callable[[Job], object] | None = None,
        headline: str | None = None,
        quote_log: bool = True,
    ) -> None:
        super().__init__(goal, deadline, on_change, headline)
        self._job = job
        self._goal = goal
        self._quote_log = quote_log

    def reached(self, view: Job) -> bool:
        return view.status.ended or (self._goal == "running" and view.status is JobStatus.RUNNING)

    def observe_missing(self, error: NotFoundError) -> None:
        raise error

    def read(self, wait: float = 0) -> Call[Job]:
        # Once the job has been read, later reads insist on the same controller.
        job = self.latest or self._job
        if self._goal == "ended" and self._on_change is None:
            # Without a revision the controller answers only at the end, so a short job costs a single read.
            return calls.job(job, None, wait)
        return calls.job(job, self.latest.revision, wait) if self.latest else calls.job(job)

    def feed_timeout(self, view: Job) -> float | None:
        return job_feed_timeout(view, self.deadline)

    def log_tail(self, view: Job) -> Call[LogPage] | str:
        return calls.job_log_tail(view) if self._quote_log else ""

    @property
    def topics(self) -> tuple[list[str], list[int]]:
        return [], [job_id(self._job)]


class FleetWaiter(Waiter[Fleet]):
    """A wait for a fleet to be registered, ready or gone.

    :param version: the version that must be ready; None follows whichever version the fleet wants.
    :param on_change: called with the fleet at first and whenever its revision has changed.
    :param headline: the first sentence of the timeout's message, in place of "Not ready after 5 s."
    """

    def __init__(
        self,
        fleet: FleetHandle,
        goal: FleetGoal,
        deadline: Deadline,
        *,
        version: int | None = None,
        on_change: Callable[[Fleet], object] | None = None,
        headline: str | None = None,
    ) -> None:
        super().__init__(goal, deadline, on_change, headline)
        self._fleet = fleet
        self._goal = goal
        self._version = version

    def reached(self, view: Fleet) -> bool:
        match self._goal:
            case "registered":
                return is_registered(view)
            case "ready":
                return is_ready(view, self._version)
            case "gone":
                return is_gone(view)

    def observe_missing(self, error: NotFoundError) -> None:
        if self._goal != "gone":
            raise FleetFailedError(str(missing_fleet(self._fleet, None))) from None

    def read(self, wait: float = 0) -> Call[Fleet]:
        return calls.fleet(self._fleet, self.latest.revision, wait) if self.latest else calls.fleet(self._fleet)

    def log_tail(self, view: Fleet) -> Call[LogPage] | str:
        if self._goal == "gone":
            return ""
        return view.log_tail or calls.fleet_log_tail(view, replica_to_quote(view))

    @property
    def topics(self) -> tuple[list[str], list[int]]:
        return [self._fleet.id], []


def version_to_await(fleet: FleetRef, asked: int | None, applied: int | None = None) -> int | None:
    """Return the version that `wait_ready` waits for, or None for whichever version the fleet wants.

    A version that the caller `asked` for comes first. Next comes the later of the handle's version and the version
    that the client last `applied`. A name holds no version.
    """
    if asked is not None:
        return asked
    of_handle = None if isinstance(fleet, str) else FleetHandle.of(fleet).version
    return max(of_handle or 0, applied or 0) or None


def job_feed_timeout(job: Job, deadline: Deadline) -> float | None:
    """Return how long to sleep on the change feed for a job. A batch's items are not in the feed, and are polled."""
    return deadline.remaining if job.parent_id is None else deadline.poll(_ITEM_POLL_SECONDS)
