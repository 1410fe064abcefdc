"""A replica's status, from what its agent and its backend say."""

from __future__ import annotations

from typing import TYPE_CHECKING

from warmfleet.controller.entities import Replica
from warmfleet.controller.fleets.launcher import describe_resources
from warmfleet.model.agent_protocol import Machine, ReplicaState
from warmfleet.model.statuses import REPLICA_CHANGES, ReplicaStatus, legal_change
from warmfleet.policy.demand import shape_of
from warmfleet.spec.redaction import mask, secret_values
from warmfleet.store.logs import replica_log

if TYPE_CHECKING:
    from warmfleet.controller.core import Core

KEPT_PAST_REPLICAS = 50
_FAILURES = {"initial_delay": ReplicaStatus.FAILED_INITIAL_DELAY, "probing": ReplicaStatus.FAILED_PROBING}


class Replicas:
    def __init__(self, core: Core) -> None:
        self._core = core

    def set_status(self, replica: Replica, status: ReplicaStatus, reason: str | None) -> None:
        core, fleet = self._core, replica.fleet
        reason = reason and mask(reason, secret_values(replica.spec))
        if (status, reason) == (replica.status, replica.reason):
            return
        if status is not replica.status:
            calm = status.alive or status is ReplicaStatus.SHUTTING_DOWN
            message = f"{fleet.role.noun.capitalize()} {replica.id} is {status}. {reason or ''}"
            core.events.record(fleet, message, "info" if calm and status is not ReplicaStatus.NOT_READY else "warning")
        replica.status, replica.reason = legal_change(REPLICA_CHANGES, replica.status, status), reason
        if status is ReplicaStatus.READY and replica.ready_at is None:
            replica.ready_at = core.clock.now()
        self.changed(replica)

    def changed(self, replica: Replica) -> None:
        self._core.state.save_replica(replica)
        replica.fleet.role.replica_changed(replica)
        self._core.reconciler.wake(replica.fleet)

    def introduce(self, replica: Replica, session: str, machine: Machine) -> None:
        """Its agent has dialled in for the first time."""
        core = self._core
        replica.session, replica.host, replica.gpus = session, machine.host, machine.gpus
        replica.log_base = core.logs.size(replica_log(replica.fleet_id, replica.id))
        replica.crowded_since, replica.dialled_at = None, core.clock.now()
        core.state.save_replica(replica)
        if replica.ending is None:
            core.launcher.accepted(replica)

    def take_state(self, replica: Replica, state: ReplicaState) -> None:
        if replica.worker is not None:
            replica.worker.warm = state.warm
        replica.reported = state
        if state.phase == "failed":
            self._failed(replica, state)
        else:
            self.refresh(replica)

    def refresh(self, replica: Replica) -> None:
        """Bring the status in line with the agent's last report, which counts only once the launch has returned."""
        state = replica.reported
        if state is None or replica.ending is not None or not replica.heard:
            return
        if replica.status is ReplicaStatus.PROVISIONING:
            self.set_status(replica, ReplicaStatus.STARTING, state.reason)
        if not replica.launched:
            return
        if replica.shape is None and replica.machine is not None:
            self._measure(replica, *replica.machine)
        if state.port is not None and (replica.port, replica.fixed_port) != (state.port, state.fixed_port):
            replica.port, replica.fixed_port = state.port, state.fixed_port
            self.changed(replica)
        if state.phase == "ready":
            if replica.status is not ReplicaStatus.READY:
                self.set_status(replica, ReplicaStatus.READY, None)
        elif replica.status is ReplicaStatus.STARTING:
            self.set_status(replica, ReplicaStatus.STARTING, state.reason or "Its setup or its server is starting.")
        else:
            self.set_status(replica, ReplicaStatus.NOT_READY, state.reason or "Its agent says that it is not ready.")

    def retire(self, replica: Replica, reason: str) -> None:
        """Give it nothing new, and stop it once its work is done."""
        if replica.ending is None:
            replica.ending = ReplicaStatus.SHUTTING_DOWN
            self.limit_drain(replica)
            self.set_status(replica, replica.ending, reason)

    def limit_drain(self, replica: Replica) -> None:
        seconds = replica.fleet.role.drain_seconds()
        if replica.drain_until is None and seconds is not None:
            replica.drain_until = self._core.clock.now() + seconds
            self._core.state.save_replica(replica)

    def lose(self, replica: Replica, status: ReplicaStatus, reason: str, *, counts: bool = True) -> None:
        """It is broken or missing: stop what is left. Unless `counts` is off, an early death is a failure."""
        core = self._core
        if replica.lost or replica.gone:
            return
        replica.lost = True
        if replica.ending is None:
            replica.ending = status
            self.set_status(replica, status, reason)
            core.metrics.replica_failures.labels(replica.backend, status).inc()
            if status is ReplicaStatus.PREEMPTED:
                core.launcher.preempted(replica)
            elif counts and self._short_lived(replica):
                core.versions.replica_failed(replica)
        self.changed(replica)
        core.attempts.worker_lost(replica, mask(reason, secret_values(replica.spec)))

    def bury(self, replica: Replica, *, confirmed: bool = True) -> None:
        """Nothing of it runs any more, or a purge says to assume so. Only now may its jobs start elsewhere."""
        core, fleet = self._core, replica.fleet
        assert replica.ending is not None
        log = replica_log(fleet.id, replica.id)
        if not confirmed:
            fleet.leaked.append(f"{replica.backend} replica {replica.name}")
            self.set_status(replica, ReplicaStatus.FAILED_CLEANUP, f"Purged: {replica.name} may still exist.")
        elif replica.status is ReplicaStatus.FAILED_CLEANUP:
            self.set_status(replica, replica.ending, "Stopped at last.")
        core.events.append(log, f"[warmfleet] {replica.status}: {replica.reason}\n")
        core.attempts.worker_gone(replica)
        replica.ended_at = core.clock.now()
        del fleet.replicas[replica.id], core.state.replicas[replica.name]
        fleet.past.append(replica)
        self.changed(replica)
        core.feed.notify(replica)
        core.feed.notify(("log", log))
        while len(fleet.past) > KEPT_PAST_REPLICAS:
            core.retention.remove_log(replica_log(fleet.id, core.state.drop_past_replica(fleet).id))

    def _short_lived(self, replica: Replica) -> bool:
        """One that dies soon after it was ready would otherwise be started again and again without a pause."""
        return replica.ready_at is None or self._core.clock.now() - replica.ready_at < replica.fleet.role.settle_seconds

    def _failed(self, replica: Replica, state: ReplicaState) -> None:
        status = _FAILURES.get(state.failure or "", ReplicaStatus.FAILED)
        self.lose(replica, status, state.reason or "Its agent reported a failure.")

    def _measure(self, replica: Replica, cpus: float, memory_gib: float) -> None:
        stated = replica.stated
        if replica.granted_accelerator is not None:
            stated = stated.model_copy(update={"accelerator": replica.granted_accelerator})
            replica.resources = describe_resources(stated, replica.spot)
        cpus, memory_gib = replica.granted_cpus or cpus, replica.granted_memory_gib or memory_gib
        replica.shape = shape_of(stated, cpus, memory_gib, len(replica.gpus))
        self.changed(replica)
