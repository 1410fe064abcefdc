"""The controller's side of one service's balancer: keep it running, configure it, and know what it has applied."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from warmfleet.controller.balancer_processes import PortError
from warmfleet.controller.entities import Fleet
from warmfleet.controller.events import describe_error
from warmfleet.controller.fleets.traffic import Traffic
from warmfleet.model.balancer_protocol import BalancerConfig, BalancerOrders, BalancerReport
from warmfleet.model.errors import GoneError
from warmfleet.policy.retries import back_off
from warmfleet.store.logs import fleet_log

if TYPE_CHECKING:
    from warmfleet.controller.core import Core

_RESTART_SECONDS = 0.1


class BalancerLink:
    def __init__(self, core: Core, fleet: Fleet) -> None:
        self._core = core
        self._fleet = fleet
        self.traffic = Traffic(core.clock.now())
        self.problem: str | None = None
        self._config: BalancerConfig | None = None
        self._running: bool | None = None  # None: one from before the restart may be
        self._task: asyncio.Task[None] | None = None
        self._closed = False
        self._failures = 0
        self._retry_at = 0.0
        self._session: str | None = None
        self._number = -1
        self._logged = 0
        self._applied: str | None = None
        self._due = core.clock.now()
        self._in_flight: dict[int, int] = {}

    @property
    def in_step(self) -> bool:
        return self._config is not None and self._applied == self._config.revision

    def has_let_go(self, replica_id: int) -> bool:
        """Whether no request is at this replica, and none will be sent there."""
        if self._running is False and self._task is None:
            return True
        if self._config is None or not self.in_step or self._in_flight.get(replica_id):
            return False
        routes = (*self._config.routes, *(self._config.preview_routes or ()))
        return all(route.replica_id != replica_id for route in routes)

    def configure(self, config: BalancerConfig) -> None:
        revision = self._core.sealer.digest("balancer", config.model_dump_json())
        if self._config is None or revision != self._config.revision:
            self._config = config.model_copy(update={"revision": revision})
            self._core.feed.notify(self)

    def keep_running(self, fixed_port: int | None) -> None:
        if self._running or self._task is not None:
            return
        if self._core.clock.now() < self._retry_at:
            self._core.reconciler.wake(self._fleet, self._retry_at)
        else:
            self._task = self._core.spawn(self._start(fixed_port))

    def look_for_survivor(self) -> None:
        """For a service that was being removed at the restart, whose balancer is not started again."""
        if self._fleet.id not in self._core.balancers.fleet_ids():
            self._running = False

    def exited(self, last_output: str) -> None:
        self._running, self._applied, self._in_flight = False, None, {}
        self.traffic.interrupt()
        self._failed(f"The balancer exited, and is started again on the same port. {last_output}".strip())
        self._core.events.append(fleet_log(self._fleet.id, "balancer"), f"[warmfleet] it exited\n{last_output}\n")

    def check_silence(self, stall: float, patience: float) -> None:
        """A balancer that hangs is as bad as a dead one, and has no exit to give it away."""
        core = self._core
        self._due += stall
        late = core.clock.now() - self._due
        if not self._running or self._task is not None or late <= patience:
            return
        if late > core.settings.agent_lost_seconds:
            self._task = core.spawn(self._replace())
        elif self.problem is None:
            self.problem = "Its balancer has stopped reporting."
            core.reconciler.wake(self._fleet)

    def close(self) -> bool:
        if not self._closed and self._task is None:
            self._task = self._core.spawn(self._stop())
        return self._closed

    async def exchange(self, report: BalancerReport) -> BalancerOrders:
        core = self._core
        if report.session != self._session:
            self._session, self._number, self._logged = report.session, -1, 0
        if report.number <= self._number:
            return BalancerOrders(number=report.number, superseded=True)
        self._number = report.number
        core.feed.notify(self)
        self._take(report)
        lifetime = core.lifetimes.remaining(self._fleet)
        self._due = deadline = core.clock.now() + (
            0 if report.log else core.lifetimes.poll_seconds(lifetime, report.wait)
        )
        while self._config is None or self._config.revision == report.applied:
            if self._fleet.gone or (seconds := deadline - core.clock.now()) <= 0:
                break
            await core.feed.wait(self, seconds)
            if (self._session, self._number) != (report.session, report.number):
                return BalancerOrders(number=report.number, superseded=True)
        config = self._config if self._config and self._config.revision != report.applied else None
        if config is not None:
            # Until it reports again it may be using either, even if the old one is wanted again by then.
            self._applied = None
        await core.journal.settled()
        if self._fleet.gone:
            raise GoneError("This service has been taken down.")
        return BalancerOrders(number=report.number, config=config, lifetime=core.lifetimes.remaining(self._fleet))

    def _take(self, report: BalancerReport) -> None:
        core, fleet = self._core, self._fleet
        self._applied, self._in_flight, self.problem = report.applied, report.in_flight, report.problem
        if report.applied is not None:
            self._failures = 0
        if self.traffic.take(report, core.clock.now()):
            fleet.active_at = core.clock.now()
        if lines := report.log[max(0, self._logged - report.log_start) :]:
            core.events.append(fleet_log(fleet.id, "balancer"), "".join(f"{line}\n" for line in lines))
            self._logged = report.log_start + len(report.log)
        core.reconciler.wake(fleet)

    async def _start(self, fixed_port: int | None) -> None:
        core, fleet = self._core, self._fleet
        try:
            await core.journal.settled(patient=True)
            others = [each for each in core.state.fleets.values() if each is not fleet]
            taken = {port for each in others for port in (each.port, each.preview_port) if port is not None}
            token = core.credentials.token_for("balancer", fleet.id)
            self._running, self._due = True, core.clock.now()
            ports = await core.balancers.start(fleet.id, token, fleet.port or fixed_port, fleet.preview_port, taken)
        except Exception as error:
            self._running = False
            reason = f"The endpoint cannot listen: {describe_error(error)}"
            if isinstance(error, PortError) and fleet.port is None and not fleet.removing:
                core.versions.fail(fleet, fleet.wanted_version, reason)
            else:
                self._failed(reason)
        else:
            if (fleet.port, fleet.preview_port) != (ports.main, ports.preview):
                fleet.port, fleet.preview_port = ports.main, ports.preview
                core.state.save_fleet(fleet)
                core.events.record(fleet, f"Registered, with its endpoint on port {ports.main}.")
        finally:
            self._task = None
            core.reconciler.wake(fleet)

    async def _replace(self) -> None:
        try:
            await self._core.balancers.stop(self._fleet.id)
            self.exited("It was killed, as it had stopped reporting.")
        finally:
            self._task = None

    async def _stop(self) -> None:
        try:
            await self._core.journal.settled(patient=True)
            await self._core.balancers.stop(self._fleet.id)
            self._closed, self._running = True, False
        except Exception as error:
            self.problem = f"The balancer cannot be stopped: {describe_error(error)}"
            await asyncio.sleep(self._core.settings.retry_delay_seconds)
        finally:
            self._task = None
            self._core.reconciler.wake(self._fleet)

    def _failed(self, reason: str) -> None:
        if reason != self.problem:
            self._core.events.record(self._fleet, reason, "warning")
        self.problem = reason
        self._retry_at = self._core.clock.now() + back_off(_RESTART_SECONDS, self._failures)
        self._failures += 1
        self._core.reconciler.wake(self._fleet)
