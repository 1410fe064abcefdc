"""Keep the endpoint and the balancers running of each service that has them on a backend, and remove them with it."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from warmfleet.backends.base import BackendError, BackendUnreachableError, NoCapacityError
from warmfleet.backends.endpoints import Endpoint, EndpointHost
from warmfleet.controller.fleets.balancer_observer import BalancerObserver
from warmfleet.controller.fleets.executor import PlanExecutor
from warmfleet.controller.fleets.snapshots import snapshot_of
from warmfleet.controller.replicas.backends import Backends
from warmfleet.controller.state.balancer_link import Balancer
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Fleet
from warmfleet.controller.state.event_log import EventLog, describe_error
from warmfleet.controller.state.memory import State
from warmfleet.controller.state.tasks import Tasks
from warmfleet.controller.state.tokens import token_for
from warmfleet.model.errors import WarmfleetError
from warmfleet.model.records import EndpointPlace
from warmfleet.policy.balancer_plan import BalancerSnapshot, BalancerSteps, plan_balancers
from warmfleet.policy.health import plan_failure
from warmfleet.settings import Settings
from warmfleet.store.sealing import Sealer

logger = logging.getLogger(__name__)

# Each endpoint has an address of its own, so all can have the same ports.
_PORT, _PREVIEW_PORT = 8080, 8081


@dataclass(eq=False)
class BalancerPods:
    _state: State
    _clock: Clock
    _tasks: Tasks
    _settings: Settings
    _event_log: EventLog
    _sealer: Sealer
    _backends: Backends
    _observer: BalancerObserver
    _executor: PlanExecutor

    def keep_running(self, fleet: Fleet, fixed_port: int | None) -> None:
        link, backend = fleet.balancer, _place(fleet).backend
        self._observer.watch(backend)
        if not fleet.registered or (link.listed and (link.needs_opening or any(self._plan(fleet)))):
            self._begin(fleet, partial(self._adjust, fleet, fleet.port or fixed_port or _PORT))
        elif link.listed and all(each.serving or each.leaving for each in link.balancers.values()):
            link.failure, link.failures = None, 0

    def close(self, fleet: Fleet) -> bool:
        """Begin to remove the endpoint for good, and return whether it is gone."""
        if not fleet.balancer.closed:
            self._begin(fleet, partial(self._remove, fleet))
        return fleet.balancer.closed

    def _plan(self, fleet: Fleet) -> BalancerSteps:
        balancers = [
            BalancerSnapshot(each.name, each.serving, each.seen.current, each.seen.state == "ended", each.lost)
            for each in fleet.balancer.balancers.values()
            if not each.leaving
        ]
        # An endpoint never moves, so it keeps one balancer even after the setting has gone back to none.
        return plan_balancers(balancers, max(1, self._backends.balancers_per_service(_place(fleet).backend)))

    def _begin(self, fleet: Fleet, work: Callable[[EndpointHost], Awaitable[None]]) -> None:
        link = fleet.balancer
        if link.task is None and self._clock.now() < link.retry_at:
            self._state.wake(fleet, link.retry_at)
        elif link.task is None:
            link.task = self._tasks.spawn(self._call(fleet, work))

    async def _call(self, fleet: Fleet, work: Callable[[EndpointHost], Awaitable[None]]) -> None:
        try:
            await self._state.journal.settled(patient=True)
            host = (await self._backends.get(_place(fleet).backend)).endpoints
            assert host is not None
            await work(host)
        except Exception as error:
            if not isinstance(error, BackendError | WarmfleetError):
                logger.error("A call for the balancers of %s raised", fleet, exc_info=error)
            self._failed(fleet, error)
        finally:
            fleet.balancer.task = None
            self._state.wake(fleet)

    async def _adjust(self, fleet: Fleet, port: int, host: EndpointHost) -> None:
        link, steps = fleet.balancer, self._plan(fleet)
        balancers = [link.balancers[name] for name in steps.stop]
        for balancer in balancers:
            await host.stop(_place(fleet).handle, balancer.name)
            balancer.leaving, balancer.serving = True, False
        if broken := next((each for each in balancers if each.broken), None):
            self._back_off(fleet, f"Balancer {broken.name} is replaced. {broken.seen.reason or broken.problem}")
        elif steps.launch or link.needs_opening:
            endpoint = self._describe(fleet, port)
            address = await host.open(endpoint)
            for _ in range(steps.launch):
                await self._launch(fleet, host, endpoint)
                # One is enough to serve, if there is no room for the next.
                self._register(fleet, address, endpoint)
            link.open = link.up_to_date = True
            self._register(fleet, address, endpoint)

    async def _launch(self, fleet: Fleet, host: EndpointHost, endpoint: Endpoint) -> None:
        name = f"wf-{self._state.identity.id}-{fleet.id}-lb-{self._state.random_id()}"
        balancer = fleet.balancer.balancers[name] = Balancer(name=name, due=self._clock.now(), launching=True)
        try:
            await host.launch(endpoint, name)
        finally:
            balancer.launching = False

    def _register(self, fleet: Fleet, address: str, endpoint: Endpoint) -> None:
        if not fleet.registered:
            fleet.endpoint_host, fleet.port, fleet.preview_port = address, endpoint.port, endpoint.preview_port
            self._state.save_fleet(fleet)
            self._event_log.record(fleet, f"Registered, with its endpoint at {address}:{endpoint.port}.")

    async def _remove(self, fleet: Fleet, host: EndpointHost) -> None:
        await host.remove(fleet.id, _place(fleet).handle)
        fleet.balancer.closed = True

    def _describe(self, fleet: Fleet, port: int) -> Endpoint:
        service = fleet.governing.spec.service
        assert service is not None
        return Endpoint(
            fleet_id=fleet.id,
            fleet_name=fleet.name,
            handle=_place(fleet).handle,
            token=token_for(self._sealer, "balancer", fleet.id),
            port=port,
            preview_port=_PORT if port == _PREVIEW_PORT else _PREVIEW_PORT,
            drain_seconds=service.load_balancer.drain_timeout_seconds,
            opened_before=fleet.registered,
        )

    def _failed(self, fleet: Fleet, error: Exception) -> None:
        link = fleet.balancer
        final = isinstance(error, BackendError) and not isinstance(error, BackendUnreachableError | NoCapacityError)
        reason = f"Its balancers cannot be {'stopped' if fleet.removing else 'started'}: {describe_error(error)}"
        if link.purging and not fleet.replicas:
            link.closed = True
            fleet.leaked.append(f"{_place(fleet).backend} endpoint {fleet.endpoint_host or fleet.id}")
        elif final and not (fleet.registered or fleet.removing or fleet.failed):
            self._executor.apply(fleet, plan_failure(snapshot_of(fleet), reason))
        else:
            self._back_off(fleet, reason)

    def _back_off(self, fleet: Fleet, reason: str) -> None:
        link = fleet.balancer
        if reason != link.failure:
            self._event_log.record(fleet, reason, "warning")
        link.failure = reason
        link.back_off(self._clock.now(), self._settings.retry_delay_seconds)


def _place(fleet: Fleet) -> EndpointPlace:
    assert fleet.endpoint_place is not None
    return fleet.endpoint_place
