"""The first and the last step of removing a fleet. Between them, the reconciler stops its replicas."""

from dataclasses import dataclass

from warmfleet.controller.replicas.lifecycle import Replicas
from warmfleet.controller.state.entities import Fleet
from warmfleet.controller.state.event_log import EventLog
from warmfleet.controller.state.events import EventBus, FleetRemoved, PoolRefusesJobs
from warmfleet.controller.state.memory import State
from warmfleet.model.records import Verdict
from warmfleet.model.statuses import JobStatus
from warmfleet.store.logs import fleet_log, replica_log


@dataclass(eq=False)
class FleetRemoval:
    _state: State
    _events: EventBus
    _event_log: EventLog
    _replicas: Replicas

    def begin(self, fleet: Fleet, reason: str) -> None:
        """Retire every replica and cancel every job."""
        if fleet.removing:
            return
        fleet.removing = reason
        self._state.save_fleet(fleet)
        for replica in list(fleet.replicas.values()):
            self._replicas.retire(replica, reason)
            self._replicas.limit_drain(replica)
        if fleet.kind == "pool":
            self._events.publish(PoolRefusesJobs(fleet, Verdict(JobStatus.CANCELLED, reason)))

    def finish(self, fleet: Fleet) -> None:
        """Drop a fleet of which nothing runs any more. That frees its name, and leaves only its history."""
        leaked = f" These may still exist: {', '.join(fleet.leaked)}." if fleet.leaked else ""
        logs = [replica_log(fleet.id, replica.id) for replica in fleet.past]
        self._event_log.record(fleet, f"Removed.{leaked}", "warning" if leaked else "info")
        self._state.drop_fleet(fleet)
        for log in (*logs, fleet_log(fleet.id, "controller"), fleet_log(fleet.id, "balancer")):
            self._state.feed.notify(("log", log))
        self._events.publish(FleetRemoved(fleet))
