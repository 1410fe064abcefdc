"""Follow which balancer pods exist, and remove the endpoints that belong to no service."""

import asyncio
import logging
from dataclasses import dataclass, field

from warmfleet.backends.endpoints import BalancerObservation, EndpointHost, EndpointObservation, Handle
from warmfleet.controller.replicas.backends import Backends
from warmfleet.controller.state.balancer_link import Balancer
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Fleet
from warmfleet.controller.state.event_log import EventLog, describe_error
from warmfleet.controller.state.memory import State
from warmfleet.controller.state.tasks import Tasks
from warmfleet.model.spec import BackendName
from warmfleet.store.logs import fleet_log

logger = logging.getLogger(__name__)

_LIST_SECONDS = 1
_PAUSE_SECONDS = 0.1
_ORPHAN_RETRY_SECONDS = 30
# From a pod's readiness until every node sends it connections. By default, kube-proxy catches up once a second.
_SPREAD_SECONDS = 2


@dataclass(eq=False)
class BalancerObserver:
    _state: State
    _clock: Clock
    _tasks: Tasks
    _event_log: EventLog
    _backends: Backends
    _watched: set[BackendName] = field(default_factory=set, init=False)
    _orphans: set[str] = field(default_factory=set, init=False)  # those being removed

    def watch(self, name: BackendName) -> None:
        """Keep listing this backend's endpoints from now on, if it has such."""
        self._state.identity.backends.add(name)
        if name not in self._watched:
            self._watched.add(name)
            self._tasks.spawn(self._keep_listing(name))

    async def _keep_listing(self, name: BackendName) -> None:
        failing = False
        while True:
            try:
                if (host := (await self._backends.get(name)).endpoints) is None:
                    return
                await self._observe(name, host)
            except Exception as error:
                cause = describe_error(error)
                if not failing:
                    logger.warning("Cannot list the balancers on %s, and assuming nothing: %s", name, cause)
                for fleet in self._services(name):
                    self._note_listing(fleet, cause)
                failing = True
            else:
                failing = False
            await asyncio.sleep(_PAUSE_SECONDS)
            await self._state.feed.wait(("backend", name), _LIST_SECONDS)

    def _services(self, name: BackendName) -> dict[Fleet, Handle]:
        places = ((fleet, fleet.endpoint_place) for fleet in self._state.fleets.values())
        return {fleet: place.handle for fleet, place in places if place and place.backend == name}

    async def _observe(self, name: BackendName, host: EndpointHost) -> None:
        services = self._services(name)
        # Only what had been made before the listing began must appear in it.
        expected = {
            fleet: {each.name for each in fleet.balancer.balancers.values() if not each.launching} for fleet in services
        }
        seen = await host.list({fleet.id: handle for fleet, handle in services.items()})
        for fleet, handle in services.items():
            found = seen.get(fleet.id) or EndpointObservation(handle, False, {})
            self._note_listing(fleet, found.error)
            if not (fleet.gone or found.error):
                self._compare(fleet, expected[fleet], found)
        for orphan in sorted(seen.keys() - {each.id for each in services} - self._state.fleets.keys() - self._orphans):
            self._orphans.add(orphan)
            self._tasks.spawn(self._remove_orphan(host, orphan, seen[orphan].handle))

    def _note_listing(self, fleet: Fleet, error: str | None) -> None:
        failure = error and f"Its balancers cannot be listed: {error}"
        if failure != fleet.balancer.listing_failure and not fleet.gone:
            fleet.balancer.listing_failure = failure
            self._state.wake(fleet)

    def _compare(self, fleet: Fleet, expected: set[str], seen: EndpointObservation) -> None:
        link, now = fleet.balancer, self._clock.now()
        changed = not link.listed or link.open != seen.open
        for name in sorted(expected - seen.balancers.keys()):
            del link.balancers[name]
            link.traffic.interrupt(name)
            changed = True
        for name, observation in seen.balancers.items():
            balancer = link.balancers.setdefault(name, Balancer(name=name, due=now))
            if not link.listed:
                # Its status may lag behind it, so one that is starting may have its routes too. But it has no clients.
                balancer.inherited = observation.state == "running"
                balancer.ready_since = now - _SPREAD_SECONDS
            changed |= self._update(fleet, balancer, observation, now)
        link.listed, link.open = True, seen.open
        if changed:
            self._state.wake(fleet)

    def _update(self, fleet: Fleet, balancer: Balancer, seen: BalancerObservation, now: float) -> bool:
        """Take in what the backend says of one balancer, and return whether that changes anything."""
        before, was_serving = balancer.seen, balancer.serving
        if seen.state != before.state:
            balancer.due = max(balancer.due, now)
            if seen.state == "ended":
                fleet.balancer.traffic.interrupt(balancer.name)
                self._event_log.append(fleet_log(fleet.id, "balancer"), f"{balancer.name} {seen.reason}\n")
        if seen.leaving and not balancer.leaving:
            balancer.leaving = True
            self._event_log.record(fleet, f"Balancer {balancer.name} is leaving.")
        if not seen.ready:
            balancer.ready_since = None
        elif balancer.ready_since is None:
            balancer.ready_since = now
        settled = balancer.ready_since is not None and now >= balancer.ready_since + _SPREAD_SECONDS
        balancer.seen, balancer.serving = seen, settled and not balancer.leaving
        return (before, was_serving) != (seen, balancer.serving)

    async def _remove_orphan(self, host: EndpointHost, fleet_id: str, handle: Handle) -> None:
        try:
            # To a controller that has been replaced, its successor's endpoints would look like orphans.
            self._state.journal.touch()
            await self._state.journal.settled(patient=True)
            logger.warning("Removing the endpoint of %s, which belongs to no service.", fleet_id)
            await host.remove(fleet_id, handle)
        except Exception as error:
            logger.warning("Cannot remove the endpoint of %s yet: %s", fleet_id, describe_error(error))
        finally:
            # Also after a success: a pod on a lost node stays listed.
            self._clock.call_at(self._clock.now() + _ORPHAN_RETRY_SECONDS, self._orphans.discard, fleet_id)
