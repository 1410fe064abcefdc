"""Keep the balancer running of each service that has it beside the controller, and stop it with its service."""

import asyncio
from dataclasses import dataclass

from warmfleet.controller.fleets.balancer_processes import BalancerProcesses, PortError
from warmfleet.controller.fleets.executor import PlanExecutor
from warmfleet.controller.fleets.snapshots import snapshot_of
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Fleet
from warmfleet.controller.state.event_log import EventLog, describe_error
from warmfleet.controller.state.events import BalancerExited
from warmfleet.controller.state.memory import State
from warmfleet.controller.state.tasks import Tasks
from warmfleet.controller.state.tokens import token_for
from warmfleet.policy.health import plan_failure
from warmfleet.settings import Settings
from warmfleet.store.logs import fleet_log
from warmfleet.store.sealing import Sealer

_RESTART_SECONDS = 0.1


@dataclass(eq=False)
class Balancers:
    _state: State
    _clock: Clock
    _tasks: Tasks
    _settings: Settings
    _event_log: EventLog
    _sealer: Sealer
    _processes: BalancerProcesses
    _executor: PlanExecutor

    def keep_running(self, fleet: Fleet, fixed_port: int | None) -> None:
        link = fleet.balancer
        if link.running or link.task is not None:
            return
        if self._clock.now() < link.retry_at:
            self._state.wake(fleet, link.retry_at)
        else:
            link.task = self._tasks.spawn(self._start(fleet, fixed_port))

    def replace(self, fleet: Fleet) -> None:
        """Kill a balancer that hangs, so that the reconciler starts another."""
        fleet.balancer.task = self._tasks.spawn(self._kill(fleet))

    def close(self, fleet: Fleet) -> bool:
        """Begin to stop the balancer for good, and return whether it has stopped."""
        link = fleet.balancer
        if not link.closed and link.task is None:
            link.task = self._tasks.spawn(self._stop(fleet))
        return link.closed

    def take_stock(self) -> None:
        """After a restart, stop the balancers of services that are gone, and note which services have none."""
        surviving = self._processes.fleet_ids()
        for fleet in self._state.fleets.values():
            # A service that is being removed starts no balancer, so it would otherwise wait for one to drain.
            if fleet.link is not None and fleet.endpoint_place is None and fleet.id not in surviving:
                fleet.link.running = False
        for fleet_id in surviving - self._state.fleets.keys():
            self._tasks.spawn(self._processes.stop(fleet_id))

    def on_exit(self, event: BalancerExited) -> None:
        if fleet := self._state.fleets.get(event.fleet_id):
            self._exited(fleet, event.last_output)

    async def _start(self, fleet: Fleet, fixed_port: int | None) -> None:
        link = fleet.balancer
        try:
            await self._state.journal.settled(patient=True)
            others = [each for each in self._state.fleets.values() if each is not fleet and not each.endpoint_place]
            taken = {port for each in others for port in (each.port, each.preview_port) if port is not None}
            token = token_for(self._sealer, "balancer", fleet.id)
            link.running, link.process.due = True, self._clock.now()
            ports = await self._processes.start(fleet.id, token, fleet.port or fixed_port, fleet.preview_port, taken)
        except Exception as error:
            link.running = False
            reason = f"The endpoint cannot listen: {describe_error(error)}"
            if isinstance(error, PortError) and fleet.port is None and not fleet.removing:
                self._executor.apply(fleet, plan_failure(snapshot_of(fleet), reason))
            else:
                self._back_off(fleet, reason)
        else:
            if (fleet.port, fleet.preview_port) != (ports.main, ports.preview):
                fleet.port, fleet.preview_port = ports.main, ports.preview
                self._state.save_fleet(fleet)
                self._event_log.record(fleet, f"Registered, with its endpoint on port {ports.main}.")
        finally:
            self._task_ended(fleet)

    async def _kill(self, fleet: Fleet) -> None:
        try:
            await self._processes.stop(fleet.id)
            self._exited(fleet, "It was killed, as it had stopped reporting.")
        finally:
            self._task_ended(fleet)

    async def _stop(self, fleet: Fleet) -> None:
        link = fleet.balancer
        try:
            await self._state.journal.settled(patient=True)
            await self._processes.stop(fleet.id)
            link.closed, link.running = True, False
        except Exception as error:
            link.process.problem = f"The balancer cannot be stopped: {describe_error(error)}"
            await asyncio.sleep(self._settings.retry_delay_seconds)
        finally:
            self._task_ended(fleet)

    def _task_ended(self, fleet: Fleet) -> None:
        fleet.balancer.task = None
        self._state.wake(fleet)

    def _exited(self, fleet: Fleet, last_output: str) -> None:
        link = fleet.balancer
        link.running, link.process.applied, link.process.in_flight = False, None, {}
        link.traffic.interrupt(link.process.name)
        self._back_off(fleet, f"The balancer exited, and is started again on the same port. {last_output}".strip())
        self._event_log.append(fleet_log(fleet.id, "balancer"), f"[warmfleet] it exited\n{last_output}\n")

    def _back_off(self, fleet: Fleet, reason: str) -> None:
        link = fleet.balancer
        if reason != link.problem:
            self._event_log.record(fleet, reason, "warning")
        link.process.problem = reason
        link.back_off(self._clock.now(), _RESTART_SECONDS)
        self._state.wake(fleet)
