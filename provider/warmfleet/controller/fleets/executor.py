"""Carry out what the planners in `warmfleet.policy` decide. Whatever an action changes of a record is saved here."""

from collections.abc import Iterable
from dataclasses import dataclass

from warmfleet.controller.fleets.removal import FleetRemoval
from warmfleet.controller.fleets.versions import Versions, job_verdict
from warmfleet.controller.replicas.factory import ReplicaFactory
from warmfleet.controller.replicas.lifecycle import Replicas
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Fleet, Replica, Version
from warmfleet.controller.state.event_log import EventLog
from warmfleet.controller.state.events import EventBus, PoolRefusesJobs
from warmfleet.controller.state.memory import State
from warmfleet.model.statuses import FLEET_CHANGES, FleetStatus, JobStatus, legal_change
from warmfleet.policy import actions as do
from warmfleet.store.logs import LogStore, replica_log

_TROUBLE = (FleetStatus.FAILED, FleetStatus.FAILED_CLEANUP, FleetStatus.CONTROLLER_FAILED)


@dataclass(eq=False)
class PlanExecutor:
    _state: State
    _events: EventBus
    _clock: Clock
    _event_log: EventLog
    _logs: LogStore
    _factory: ReplicaFactory
    _replicas: Replicas
    _removal: FleetRemoval
    _versions: Versions

    def apply(self, fleet: Fleet, actions: Iterable[do.Action]) -> None:
        for action in actions:
            if isinstance(action, do.ReplicaAction):
                self._apply_to_replica(fleet.replicas[action.replica], action)
            elif isinstance(action, do.VersionAction):
                self._apply_to_version(fleet, fleet.versions[action.version], action)
            else:
                self._apply_to_fleet(fleet, action)

    def _apply_to_replica(self, replica: Replica, action: do.ReplicaAction) -> None:
        match action:
            case do.Retire(reason=reason):
                self._replicas.retire(replica, reason)
            case do.Expose():
                replica.exposed = True
            case do.Relabel(version=number):
                replica.version = number
        self._state.save_replica(replica)

    def _apply_to_version(self, fleet: Fleet, version: Version, action: do.VersionAction) -> None:
        match action:
            case do.SetVersionStatus(status=status, reason=reason):
                self._versions.set_status(fleet, version, status, reason)
            case do.OpenVersion():
                self._versions.open(fleet, version)
            case do.CountFailure(replica=replica_id, job_status=job_status):
                replica = fleet.replicas[replica_id]
                version.failures += 1
                version.failed_at, version.job_status = self._clock.now(), job_status
                version.reason, version.crashed = replica.reason, replica.ready_at is not None
                version.log_tail = self._logs.tail(replica_log(fleet.id, replica_id))
            case do.ClearFailures():
                version.failures, version.reason, version.log_tail = 0, None, ""
            case do.MarkProven():
                version.proven = True
            case do.MarkUnlaunchable(retry_market=market):
                version.job_status = JobStatus.FAILED_NO_RESOURCE
                if market is not None:
                    del version.locations[market == "spot"]
            case do.NoteProgress(ready=ready):
                version.most_ready, version.progress_at = ready, self._clock.now()
                return  # a restart gives a rollout its whole deadline again, so this is not stored
            case do.KeepLogTail(replica=replica_id):
                version.log_tail = self._logs.tail(replica_log(fleet.id, replica_id))
        self._state.save_version(fleet, version)

    def _apply_to_fleet(self, fleet: Fleet, action: do.FleetAction) -> None:
        match action:
            case do.WakeAt(time):
                self._state.wake(fleet, time)
            case do.NoteActivity():
                fleet.active_at = self._clock.now()
            case do.SetTarget(target, asleep, trend):
                fleet.trend = trend or fleet.trend
                self._set_target(fleet, target, asleep)
            case do.Cordon(replicas):
                fleet.cordoned = replicas
            case do.SetReady(ready):
                self._set_ready(fleet, ready)
            case do.SetStatus(status, reason):
                self._set_status(fleet, status, reason)
            case do.ExplainWait(reason):
                fleet.waiting = reason
            case do.AddReplicas(number, mix, alternatives):
                self._factory.add(fleet, fleet.versions[number], mix, alternatives)
            case do.SetLive(number):
                self._versions.set_live(fleet, number)
            case do.ReturnTo(number):
                self._versions.return_to(fleet, number)
            case do.ApplyAgain(number, warning):
                if warning is not None:
                    self._event_log.record(fleet, warning, "warning")
                self._versions.apply_again(fleet, fleet.versions[number])
            case do.RefuseJobs(only_waiting):
                self._events.publish(PoolRefusesJobs(fleet, job_verdict(fleet), only_waiting))
            case do.BeginRemoval(reason):
                self._removal.begin(fleet, reason)

    def _set_target(self, fleet: Fleet, target: int, asleep: bool) -> None:
        if (target, asleep) == (fleet.target, fleet.asleep):
            return
        if not fleet.removing:
            cause = "Idle, so the" if asleep else "Woken, so the" if fleet.asleep else "The"
            self._event_log.record(fleet, f"{cause} target goes from {fleet.target} to {target}.")
        fleet.target, fleet.asleep = target, asleep
        self._state.save_fleet(fleet)

    def _set_ready(self, fleet: Fleet, ready: bool) -> None:
        ready_version = fleet.wanted if ready else None
        if ready_version != fleet.ready_version:
            fleet.ready_version = ready_version
            if ready and fleet.ready_at is None:
                fleet.ready_at = self._clock.now()
            self._state.save_fleet_status(fleet)

    def _set_status(self, fleet: Fleet, status: FleetStatus, reason: str | None) -> None:
        if (status, reason) == (fleet.status, fleet.reason):
            return
        if status is not fleet.status:
            self._event_log.record(fleet, f"Now {status}. {reason or ''}", "error" if status in _TROUBLE else "info")
        fleet.status, fleet.reason = legal_change(FLEET_CHANGES, fleet.status, status), reason
        self._state.save_fleet_status(fleet)
