"""A replica's life cycle: every change of its phase and of its status is made here.

`warmfleet.model.statuses` lists the phases, and the changes between them that are legal.
"""

from dataclasses import dataclass

from warmfleet.backends.base import Launched
from warmfleet.controller.replicas import locations
from warmfleet.controller.replicas.factory import describe_resources
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Replica
from warmfleet.controller.state.event_log import EventLog
from warmfleet.controller.state.events import (
    EventBus,
    NoAlternativeFits,
    ReplicaChanged,
    ReplicaFailed,
    ReplicaForgotten,
    ReplicaLost,
    ReplicaStopFailed,
    ReplicaStopped,
)
from warmfleet.controller.state.memory import State
from warmfleet.controller.state.metrics import Metrics
from warmfleet.model.agent_protocol import AgentReport, Machine, ReplicaState
from warmfleet.model.statuses import REPLICA_CHANGES, ReplicaPhase, ReplicaStatus, legal_change
from warmfleet.policy.demand import shape_of
from warmfleet.policy.spot import narrow_choices
from warmfleet.settings import Settings
from warmfleet.spec.redaction import mask, secret_values
from warmfleet.store.logs import LogStore, replica_log

KEPT_PAST_REPLICAS = 50
_FAILURES = {"initial_delay": ReplicaStatus.FAILED_INITIAL_DELAY, "probing": ReplicaStatus.FAILED_PROBING}
# What a worker gets beyond its agent's own grace, so that the end of a cancelled job's log can arrive.
_LAST_LOG_SECONDS = 3


@dataclass(eq=False)
class Replicas:
    _state: State
    _events: EventBus
    _clock: Clock
    _settings: Settings
    _logs: LogStore
    _event_log: EventLog
    _metrics: Metrics

    def set_status(self, replica: Replica, status: ReplicaStatus, reason: str | None) -> None:
        fleet = replica.fleet
        reason = reason and mask(reason, secret_values(replica.spec))
        if (status, reason) == (replica.status, replica.reason):
            return
        if status is not replica.status:
            expected = status is not ReplicaStatus.NOT_READY and (status.alive or status is ReplicaStatus.SHUTTING_DOWN)
            message = f"{fleet.noun.capitalize()} {replica.id} is {status}. {reason or ''}"
            self._event_log.record(fleet, message, "info" if expected else "warning")
        replica.status, replica.reason = legal_change(REPLICA_CHANGES, replica.status, status), reason
        if status is ReplicaStatus.READY and replica.ready_at is None:
            replica.ready_at = self._clock.now()
            replica.ready_log_size = self._logs.size(replica_log(fleet.id, replica.id))
        self._state.save_replica(replica)

    def explain(self, replica: Replica, reason: str) -> None:
        """Give a new reason for the status that the replica has."""
        self.set_status(replica, replica.status, reason)

    def begin_launch(self, replica: Replica) -> None:
        replica.enter(ReplicaPhase.LAUNCHING)
        replica.launch_began_at = self._clock.now()
        self._metrics.launches.labels(replica.backend).inc()
        self.set_status(replica, ReplicaStatus.PROVISIONING, f"Launching on {replica.infra}.")

    def finish_launch(self, replica: Replica, launched: Launched, agent_url: str) -> None:
        """Record what the backend has granted. The replica may have been retired or lost during its launch."""
        if replica.phase is ReplicaPhase.LAUNCHING:
            replica.enter(ReplicaPhase.RUNNING)
        replica.launched = True
        replica.due = max(replica.due, self._clock.now())
        if len(replica.choices) > 1:
            replica.choices = narrow_choices(
                replica.spec.resources, replica.choices, launched.infra, launched.accelerator
            )
        replica.handle = dict(launched.handle) or replica.handle
        replica.infra = launched.infra or replica.infra
        replica.granted_accelerator = launched.accelerator
        replica.granted_cpus, replica.granted_memory_gib = launched.cpus, launched.memory_gib
        replica.granted_host, replica.granted_port = launched.host, launched.port
        replica.granted_hourly_cost = launched.hourly_cost
        self._state.save_replica(replica)
        if replica.status is ReplicaStatus.PROVISIONING:
            self.explain(replica, f"Waiting for its agent to reach the controller at {agent_url}.")
        self._follow_agent(replica)

    def register_agent(self, replica: Replica, report: AgentReport, log_size: int) -> None:
        """Note that the replica's agent has connected for the first time. Its output starts at `log_size`."""
        replica.session, replica.protocol, replica.log_base = report.session, report.protocol, log_size
        replica.host, replica.gpus = report.machine.host, report.machine.gpus
        replica.no_capacity_since, replica.connected_at = None, self._clock.now()
        self._state.save_replica(replica)
        if replica.phase.active:
            locations.note_acceptance(replica)

    def take_report(self, replica: Replica, state: ReplicaState, machine: Machine) -> None:
        replica.reporting, replica.reported, replica.machine = True, state, (machine.cpus, machine.memory_gib)
        if replica.worker is not None:
            replica.worker.warm = state.warm
        if state.phase == "failed":
            status = _FAILURES.get(state.failure or "", ReplicaStatus.FAILED)
            self.lose(replica, status, state.reason or "Its agent reported a failure.")
        else:
            self._follow_agent(replica)
        self._events.publish(ReplicaChanged(replica))

    def retire(self, replica: Replica, reason: str) -> None:
        """Give the replica no new work, and let it be stopped once its present work is done."""
        if replica.phase.active:
            replica.enter(ReplicaPhase.DRAINING)
            replica.ending = ReplicaStatus.SHUTTING_DOWN
            self.limit_drain(replica)
            self.set_status(replica, replica.ending, reason)

    def limit_drain(self, replica: Replica) -> None:
        """Set when the replica stops even if it is busy. A worker has this limit only while its pool is removed."""
        if service := replica.fleet.governing.spec.service:
            seconds = service.load_balancer.drain_timeout_seconds
        elif replica.fleet.removing:
            seconds = self._settings.stop_grace_seconds + _LAST_LOG_SECONDS
        else:
            return
        if replica.drain_until is None:
            replica.drain_until = self._clock.now() + seconds
            self._state.save_replica(replica)

    def lose(
        self,
        replica: Replica,
        status: ReplicaStatus,
        reason: str,
        *,
        blame_version: bool = True,
        out_of_memory: bool = False,
    ) -> None:
        """Give up on a replica that is broken or missing, so that what is left of it is stopped."""
        if replica.lost or replica.gone:
            return
        was_active, replica.lost = replica.phase.active, True
        if not replica.phase.dismissed:
            replica.enter(ReplicaPhase.LOST)
        if was_active:
            replica.ending = status
            self.set_status(replica, status, reason)
            self._metrics.replica_failures.labels(replica.backend, status).inc()
            if status is ReplicaStatus.PREEMPTED:
                locations.note_preemption(replica, self._clock.now())
            elif blame_version:
                self._events.publish(ReplicaFailed(replica))
        self._state.save_replica(replica)
        self._events.publish(ReplicaLost(replica, mask(reason, secret_values(replica.spec)), out_of_memory))

    def refuse(self, replica: Replica, reason: str, *, for_good: bool) -> None:
        """Give up on a replica for which the backend has no capacity, so that another alternative gets a turn."""
        self.lose(replica, ReplicaStatus.FAILED_PROVISION, reason, blame_version=False)
        locations.note_refusal(replica, self._clock.now(), self._settings.retry_delay_seconds, for_good=for_good)
        if locations.all_closed_for_good(replica):
            self._events.publish(NoAlternativeFits(replica))

    def dismiss(self, replica: Replica, *, purge: bool = False) -> None:
        """Order the replica's stop: tell its agent to exit, and cut short any call to its backend."""
        if not replica.phase.dismissed:
            replica.retries = 0
        replica.enter(ReplicaPhase.PURGING if purge else ReplicaPhase.STOPPING)
        replica.retry_at = 0
        self._state.feed.notify(replica)
        if replica.task is not None:
            replica.task.cancel()

    def fail_stop(self, replica: Replica, reason: str) -> None:
        self.set_status(replica, ReplicaStatus.FAILED_CLEANUP, reason)
        self._events.publish(ReplicaStopFailed(replica))

    def finish_stop(self, replica: Replica, *, confirmed: bool = True) -> None:
        """Note that nothing of the replica runs, or that a purge assumes so. Only now may its jobs start elsewhere."""
        state, fleet = self._state, replica.fleet
        assert replica.ending is not None
        log = replica_log(fleet.id, replica.id)
        if not confirmed:
            fleet.leaked.append(f"{replica.backend} replica {replica.name}")
            self.set_status(replica, ReplicaStatus.FAILED_CLEANUP, f"Purged: {replica.name} may still exist.")
        elif replica.status is ReplicaStatus.FAILED_CLEANUP:
            self.set_status(replica, replica.ending, "Stopped at last.")
        self._event_log.append(log, f"[warmfleet] {replica.status}: {replica.reason}\n")
        self._events.publish(ReplicaStopped(replica))
        replica.enter(ReplicaPhase.GONE)
        replica.ended_at = self._clock.now()
        del fleet.replicas[replica.id], state.replicas[replica.name]
        fleet.past.append(replica)
        locations.note_freed(replica, replica.ended_at)
        state.save_replica(replica)
        state.feed.notify(replica)
        state.feed.notify(("log", log))
        while len(fleet.past) > KEPT_PAST_REPLICAS:
            self._events.publish(ReplicaForgotten(state.drop_past_replica(fleet)))

    def _follow_agent(self, replica: Replica) -> None:
        """Bring the status in line with the agent's last report. It cannot be READY before its launch has returned."""
        state = replica.reported
        if state is None or not replica.phase.active or not replica.reporting:
            return
        if replica.status is ReplicaStatus.PROVISIONING:
            self.set_status(replica, ReplicaStatus.STARTING, state.reason)
        if replica.phase is not ReplicaPhase.RUNNING:
            return
        if replica.shape is None and replica.machine is not None:
            self._measure(replica, *replica.machine)
        if state.port is not None and (replica.port, replica.fixed_port) != (state.port, state.fixed_port):
            replica.port, replica.fixed_port = state.port, state.fixed_port
            self._state.save_replica(replica)
        if state.phase == "ready":
            if not replica.ready:
                self.set_status(replica, ReplicaStatus.READY, None)
        elif replica.status is ReplicaStatus.STARTING:
            self.explain(replica, state.reason or "Its setup or its server is starting.")
        else:
            self.set_status(replica, ReplicaStatus.NOT_READY, state.reason or "Its agent says that it is not ready.")

    def _measure(self, replica: Replica, cpus: float, memory_gib: float) -> None:
        """Work out what the replica offers to jobs, from its spec, its backend's grant and its agent's report."""
        stated = replica.stated
        if replica.granted_accelerator is not None:
            stated = stated.model_copy(update={"accelerator": replica.granted_accelerator})
            replica.resources = describe_resources(stated, replica.spot)
        cpus, memory_gib = replica.granted_cpus or cpus, replica.granted_memory_gib or memory_gib
        replica.shape = shape_of(stated, cpus, memory_gib, len(replica.gpus), replica.spec.tasks_per_worker)
        self._state.save_replica(replica)
