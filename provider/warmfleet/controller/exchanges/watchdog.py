"""Notice agents and balancers that have stopped reporting."""

import asyncio
from dataclasses import dataclass

from warmfleet.controller.fleets.balancers import Balancers
from warmfleet.controller.replicas.backends import Backends
from warmfleet.controller.replicas.lifecycle import Replicas
from warmfleet.controller.state.balancer_link import Balancer
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Fleet, Replica
from warmfleet.controller.state.memory import State
from warmfleet.model.statuses import ReplicaPhase, ReplicaStatus
from warmfleet.policy.liveness import (
    TICK_SECONDS,
    AgentSnapshot,
    Liveness,
    Timeouts,
    excused_seconds,
    judge_agent,
    judge_report,
)
from warmfleet.settings import Settings


@dataclass(eq=False)
class Watchdog:
    _state: State
    _clock: Clock
    _settings: Settings
    _backends: Backends
    _replicas: Replicas
    _balancers: Balancers

    async def keep_watching(self) -> None:
        timeouts = Timeouts(self._settings.agent_lost_seconds, self._settings.provision_timeout_seconds)
        while True:
            before = self._clock.now()
            await asyncio.sleep(TICK_SECONDS)
            now = self._clock.now()
            excused = excused_seconds(now - before, self._state.journal.outage is not None)
            for replica in list(self._state.replicas.values()):
                replica.due += excused
                if replica.phase.active or replica.phase is ReplicaPhase.DRAINING:
                    self._act_on_agent(replica, judge_agent(self._snapshot(replica), timeouts, now), now)
            for fleet in self._state.fleets.values():
                for balancer in fleet.link.balancers.values() if fleet.link else ():
                    balancer.due += excused
                    if balancer.is_pod:
                        started = AgentSnapshot(balancer.due, connected=balancer.seen.state != "starting")
                        self._act_on_balancer(fleet, balancer, judge_agent(started, timeouts, now))
                    elif fleet.balancer.running and fleet.balancer.task is None:
                        self._act_on_balancer(fleet, balancer, judge_report(balancer.due, timeouts, now))

    def _snapshot(self, replica: Replica) -> AgentSnapshot:
        connected = replica.session is not None
        if replica.status is not ReplicaStatus.STARTING:
            expected = replica.launch_began_at is not None and replica.no_capacity_since is None
            return AgentSnapshot(replica.due, connected, expected)
        service = replica.spec.service
        return AgentSnapshot(
            replica.due,
            connected,
            starting_since=max(replica.connected_at or 0, self._clock.started_at),
            probe_seconds=service.readiness_probe.initial_delay_seconds if service else 0,
        )

    def _act_on_agent(self, replica: Replica, liveness: Liveness, now: float) -> None:
        settings = self._settings
        match liveness:
            case Liveness.ON_TIME:
                pass
            case Liveness.NOT_EXPECTED:
                replica.due = now
            case Liveness.SILENT:
                if replica.reporting or replica.ready:
                    replica.reporting = False
                    self._backends.mark_changed(replica.backend)
                if replica.ready:
                    self._replicas.set_status(replica, ReplicaStatus.NOT_READY, "Its agent has stopped reporting.")
            case Liveness.LOST:
                reason = f"Its agent was silent for longer than agent_lost_seconds ({settings.agent_lost_seconds:g})."
                self._replicas.lose(replica, ReplicaStatus.FAILED, reason)
            case Liveness.NEVER_CONNECTED:
                reason = (
                    f"Its agent did not reach {self._backends.agent_url} within provision_timeout_seconds "
                    f"({settings.provision_timeout_seconds:g}). Check that replicas can reach that address."
                )
                self._replicas.lose(replica, ReplicaStatus.FAILED_PROVISION, reason)
            case Liveness.SETUP_HANGS:
                limit = settings.provision_timeout_seconds
                reason = f"Its setup did not end within provision_timeout_seconds ({limit:g})."
                self._replicas.lose(replica, ReplicaStatus.FAILED, reason)

    def _act_on_balancer(self, fleet: Fleet, balancer: Balancer, liveness: Liveness) -> None:
        if liveness is Liveness.ON_TIME or balancer.lost:
            return
        if balancer.problem is None:
            balancer.problem = self._describe_silence(balancer)
            self._state.wake(fleet)
        # A balancer that hangs is as bad as a dead one, and has no exit to give it away.
        if liveness is not Liveness.SILENT and balancer.is_pod:
            balancer.lost = True
            fleet.balancer.traffic.interrupt(balancer.name)
            self._state.wake(fleet)
        elif liveness is not Liveness.SILENT:
            self._balancers.replace(fleet)

    def _describe_silence(self, balancer: Balancer) -> str:
        if not balancer.is_pod:
            return "Its balancer has stopped reporting."
        if balancer.seen.state == "starting":
            return "It has not started."
        return "It has stopped reporting." if balancer.session else f"It has not reached {self._backends.agent_url}."
