"""What a lower part of the controller tells the parts above it, which it may not import.

`app.py` lists who hears each event.
"""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from warmfleet.controller.state.entities import Fleet, Job, Replica
from warmfleet.model.records import Verdict

E = TypeVar("E")


class EventBus:
    """Delivers events within the step of the event loop that caused them, so one commit holds cause and effect.

    Handlers run one at a time and in order. An event that a handler publishes waits until that handler has returned,
    so a publisher must not count on the handlers having run when `publish` returns.
    """

    def __init__(self) -> None:
        self._handlers: defaultdict[type, list[Callable[[Any], None]]] = defaultdict(list)
        self._pending: deque[tuple[Callable[[Any], None], object]] = deque()
        self._draining = False

    def subscribe(self, kind: type[E], *handlers: Callable[[E], None]) -> None:
        self._handlers[kind].extend(handlers)

    def publish(self, event: object) -> None:
        for handler in self._handlers[type(event)]:
            self._pending.append((handler, event))
        if not self._draining:
            self._drain()

    def _drain(self) -> None:
        self._draining = True
        try:
            while self._pending:
                handler, event = self._pending.popleft()
                handler(event)
        finally:
            self._draining = False
            # A handler has raised. The other handlers must still hear of a change that has been made.
            if self._pending:
                self._drain()


@dataclass(slots=True)
class ReplicaChanged:
    """A replica's record has changed, or its agent has reported a new state."""

    replica: Replica


@dataclass(slots=True)
class ReplicaLogged:
    """A replica's launch or setup has written to its log."""

    replica: Replica
    data: bytes


@dataclass(slots=True)
class ReplicaFailed:
    """A replica that was still wanted has broken, for a reason that may lie in its version's spec."""

    replica: Replica


@dataclass(slots=True)
class NoAlternativeFits:
    """The backend has refused this replica for good, and with it the last of the spec's alternatives."""

    replica: Replica


@dataclass(slots=True)
class ReplicaLost:
    """A replica is broken or missing. Its jobs may still be running."""

    replica: Replica
    reason: str
    out_of_memory: bool = False


@dataclass(slots=True)
class ReplicaStopFailed:
    """The backend could not confirm that a replica has stopped. The stop will be tried again."""

    replica: Replica


@dataclass(slots=True)
class ReplicaStopped:
    """Nothing of a replica runs any more, so its jobs may start elsewhere."""

    replica: Replica


@dataclass(slots=True)
class ReplicaForgotten:
    """A replica that stopped long ago has left the controller's memory."""

    replica: Replica


@dataclass(slots=True)
class BalancerExited:
    """A service's balancer has ended without being told to."""

    fleet_id: str
    last_output: str


@dataclass(slots=True)
class ReconcileWanted:
    """A fleet needs a step of the reconciler, at the given time or as soon as possible after it."""

    fleet: Fleet
    at: float


@dataclass(slots=True)
class PoolArranged:
    """The reconciler has decided which of a pool's workers take jobs."""

    fleet: Fleet


@dataclass(slots=True)
class PoolRefusesJobs:
    """A pool cannot run its jobs, which must end with this verdict."""

    fleet: Fleet
    verdict: Verdict
    only_waiting: bool = False  # jobs that have a worker carry on


@dataclass(slots=True)
class FleetRemoved:
    """Nothing of a fleet runs any more, and it has left the controller's memory."""

    fleet: Fleet


@dataclass(slots=True)
class JobMayStart:
    """A queue has both a waiting job and a worker with room."""


@dataclass(slots=True)
class JobNeedsPool:
    """A one-off job is ready to run, and its own pool does not exist yet."""

    job: Job


@dataclass(slots=True)
class JobEnded:
    """A job has reached its final status."""

    job: Job
