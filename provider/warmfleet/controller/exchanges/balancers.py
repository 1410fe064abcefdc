"""The controller's side of the balancer protocol, which `warmfleet.model.balancer_protocol` describes."""

from dataclasses import dataclass

from warmfleet.controller.fleets.lifetimes import Lifetimes
from warmfleet.controller.state.balancer_link import Balancer
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Fleet
from warmfleet.controller.state.event_log import EventLog
from warmfleet.controller.state.memory import State
from warmfleet.model.balancer_protocol import BalancerConfig, BalancerOrders, BalancerReport
from warmfleet.model.errors import GoneError, UnavailableError
from warmfleet.store.logs import fleet_log

_GONE = "This service has been taken down."
_OUTDATED = (
    "The balancer has run since release 0.1.0, so it trusts no proxy, and its preview keeps the live version's token "
    "and certificate. End its process, whose pid is in `warmfleet serve logs NAME --balancer`, and a current "
    "one takes its place."
)


@dataclass(eq=False)
class BalancerExchanges:
    _state: State
    _clock: Clock
    _event_log: EventLog
    _lifetimes: Lifetimes

    async def exchange(self, fleet_id: str, report: BalancerReport) -> BalancerOrders:
        """Take a balancer's report, and answer as soon as there is a new configuration or its long poll is over."""
        state, fleet = self._state, self._state.fleets.get(fleet_id)
        if fleet is None:
            # To a controller that has been replaced, its successor's services would look unknown.
            state.journal.touch()
            raise GoneError(_GONE)
        link, balancer = fleet.balancer, self._find(fleet, report.name)
        if report.session != balancer.session:
            balancer.session, balancer.exchange, balancer.logged_lines = report.session, -1, 0
            balancer.edition = report.edition
        if report.number <= balancer.exchange:
            return BalancerOrders(number=report.number, superseded=True)
        balancer.exchange = report.number
        state.feed.notify(link)
        self._take(fleet, balancer, report)
        seconds = 0 if report.log else self._lifetimes.poll_seconds(fleet, report.wait)
        balancer.due = deadline = self._clock.now() + seconds
        while link.config is None or link.config.revision == report.applied:
            if fleet.gone or (seconds := deadline - self._clock.now()) <= 0:
                break
            await state.feed.wait(link, seconds)
            if (balancer.session, balancer.exchange) != (report.session, report.number):
                return BalancerOrders(number=report.number, superseded=True)
        config = link.config if link.config and link.config.revision != report.applied else None
        if config is not None:
            # Until it reports again it may be using either configuration, even if the old one is wanted again by then.
            balancer.applied = None
            self._warn_if_outdated(fleet, config)
        await state.journal.settled()
        if fleet.gone:
            raise GoneError(_GONE)
        return BalancerOrders(number=report.number, config=config, lifetime=self._lifetimes.remaining(fleet))

    def _find(self, fleet: Fleet, name: str) -> Balancer:
        """Return the balancer that reports. One that no drain would wait for must never be given routes."""
        link = fleet.balancer
        if name and not link.listed:
            link.balancers.setdefault(name, Balancer(name=name, due=self._clock.now()))
        if name not in link.balancers:
            raise UnavailableError(f"The {fleet} has no balancer named {name!r}, as far as its backend has told.")
        return link.balancers[name]

    def _warn_if_outdated(self, fleet: Fleet, config: BalancerConfig) -> None:
        """Say once what an old balancer will ignore. It is not replaced unasked, since that would cut requests off."""
        link = fleet.balancer
        if link.outdated and not link.warned and (config.preview_access or config.trusted_proxies):
            link.warned = True
            self._event_log.record(fleet, _OUTDATED, "warning")

    def _take(self, fleet: Fleet, balancer: Balancer, report: BalancerReport) -> None:
        link, now = fleet.balancer, self._clock.now()
        balancer.applied, balancer.in_flight, balancer.problem = report.applied, report.in_flight, report.problem
        balancer.lost = False
        if report.applied is not None and not balancer.is_pod:
            link.failures = 0
        if link.traffic.take(report, now):
            fleet.active_at = now
        if lines := report.log[max(0, balancer.logged_lines - report.log_start) :]:
            prefix = f"{balancer.name} " if balancer.is_pod else ""
            self._event_log.append(fleet_log(fleet.id, "balancer"), "".join(f"{prefix}{line}\n" for line in lines))
            balancer.logged_lines = report.log_start + len(report.log)
        self._state.wake(fleet)
