"""Start each replica's launch and stop when it is due, within the controller's limit on calls at once."""

from dataclasses import dataclass, field
from itertools import chain

from warmfleet.controller.replicas.calls import BackendCalls
from warmfleet.controller.replicas.lifecycle import Replicas
from warmfleet.controller.replicas.observer import Observer
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Replica
from warmfleet.controller.state.memory import State
from warmfleet.controller.state.tasks import Tasks
from warmfleet.model.statuses import ReplicaPhase
from warmfleet.policy.admission import Limits, may_launch, may_stop
from warmfleet.settings import Settings

# A stop that takes this much longer than the grace is only waiting, and gives its place to the next.
_SLOW_STOP_SECONDS = 30


@dataclass(eq=False)
class Provisioner:
    _state: State
    _clock: Clock
    _tasks: Tasks
    _settings: Settings
    _limits: Limits
    _replicas: Replicas
    _calls: BackendCalls
    _observer: Observer
    launching: int = field(default=0, init=False)
    stopping: int = field(default=0, init=False)
    _to_launch: dict[Replica, None] = field(default_factory=dict, init=False)
    _to_stop: dict[Replica, None] = field(default_factory=dict, init=False)

    def advance(self, replica: Replica) -> None:
        """Do what the replica's phase calls for now, if anything."""
        if replica.phase is ReplicaPhase.RUNNING:
            return
        if replica.phase is ReplicaPhase.DRAINING and not self._drain_is_over(replica):
            return
        if replica.phase in (ReplicaPhase.DRAINING, ReplicaPhase.LOST):
            self._dismiss(replica, purge=False)
        if replica.task is not None:
            return
        if self._clock.now() < replica.retry_at:
            self._state.wake(replica.fleet, replica.retry_at)
        elif replica.phase.dismissed and replica.launch_began_at is None:
            self._replicas.finish_stop(replica)
        else:
            (self._to_stop if replica.phase.dismissed else self._to_launch)[replica] = None
            self._admit()
            if replica.phase is ReplicaPhase.QUEUED:
                limit = self._limits.launches
                reason = f"The controller is at its limit of {limit} launches at once (the setting max_launches)."
                self._replicas.explain(replica, reason)

    def purge(self, replica: Replica) -> None:
        """Try once more, briefly, to stop a replica that is no longer wanted, and then forget it."""
        if replica.phase is not ReplicaPhase.PURGING:
            self._dismiss(replica, purge=True)
            self._state.wake(replica.fleet)

    def _dismiss(self, replica: Replica, *, purge: bool) -> None:
        self._to_launch.pop(replica, None)
        self._replicas.dismiss(replica, purge=purge)

    def _drain_is_over(self, replica: Replica) -> bool:
        link = replica.fleet.link
        if not replica.allocations and (link is None or replica.ready_at is None or link.has_drained(replica.id)):
            return True
        if replica.drain_until is None:
            return False
        self._state.wake(replica.fleet, replica.drain_until)
        return self._clock.now() >= replica.drain_until

    def _admit(self) -> None:
        limit = self._limits.launches
        # Stops go first: they free capacity, cost money while they wait, and hold back the recovery of jobs.
        while self._to_stop and may_stop(self.launching, self.stopping, limit):
            self._begin_stop()
        while self._to_launch and may_launch(self.launching, self.stopping, limit):
            self._begin_launch()

    def _begin_launch(self) -> None:
        replica = next(iter(self._to_launch))
        del self._to_launch[replica]
        if not replica.phase.active:
            return
        self.launching += 1
        if replica.phase is ReplicaPhase.QUEUED:
            self._observer.watch(replica.backend)
            self._replicas.begin_launch(replica)

        def done(_: object) -> None:
            self._call_ended(replica)
            self.launching -= 1
            self._admit()

        replica.task = self._tasks.spawn(self._calls.launch(replica))
        replica.task.add_done_callback(done)

    def _begin_stop(self) -> None:
        # A job cannot start again until its lost worker is stopped, so such a worker goes first.
        replica = next(chain((each for each in self._to_stop if each.allocations), self._to_stop))
        del self._to_stop[replica]
        self.stopping += 1
        counted = True

        def release() -> None:
            nonlocal counted
            if counted:
                counted = False
                self.stopping -= 1
                self._admit()

        def done(_: object) -> None:
            self._call_ended(replica)
            release()

        self._clock.call_at(self._clock.now() + self._settings.stop_grace_seconds + _SLOW_STOP_SECONDS, release)
        replica.task = self._tasks.spawn(self._calls.stop(replica))
        replica.task.add_done_callback(done)

    def _call_ended(self, replica: Replica) -> None:
        replica.task = None
        self._state.wake(replica.fleet)
