"""What the executor and its threads know of one workload."""

import threading
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from warmfleet.airflow.cleanup.states import TaskTry
from warmfleet.model.views import Job


class Outcome(NamedTuple):
    """How a workload has ended."""

    state: str | None = None  # in which it has left its task, if Airflow has heard of that from the worker
    failure: str | None = None  # otherwise, why it failed


@dataclass(eq=False)
class Ticket:
    """One queuing of a workload. A task that is deferred or requeued gets a new ticket each time."""

    key: Any  # Airflow's key of the task, callback or connection test
    task: TaskTry | None  # None for a callback or a connection test
    queue: str
    workload: Any = None  # None for a running task that was adopted, whose job only has to be found
    job_key: str | None = None  # the same for every scheduler that submits this queuing
    # The threads set these, and the scheduler's loop reads them.
    job: Job | None = None
    outcome: Outcome | None = None
    # Why it is no longer wanted. From then on the scheduler hears nothing of it.
    withdrawn: str | None = None
    note: str | None = None  # for the task's log, until the sender has stored it


@dataclass(eq=False)
class Tickets:
    """The tickets that the threads have yet to finish with, in the order in which they were added."""

    closed: threading.Event = field(default_factory=threading.Event)  # set whenever a ticket has got its outcome
    _open: dict[Ticket, None] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, ticket: Ticket) -> None:
        with self._lock:
            self._open[ticket] = None

    def close(self, ticket: Ticket, outcome: Outcome) -> None:
        """Finish with a ticket. The first outcome stands."""
        with self._lock:
            if ticket in self._open:
                del self._open[ticket]
                ticket.outcome = outcome
                self.closed.set()

    def open(self) -> list[Ticket]:
        with self._lock:
            return list(self._open)
