"""What the controller knows of one service's balancers. None of it is stored: they report it again.

A service has either one process beside the controller, whose name is empty, or several pods that a backend runs.
"""

import asyncio
from dataclasses import dataclass, field

from warmfleet.backends.endpoints import BalancerObservation
from warmfleet.controller.state.traffic import Traffic
from warmfleet.model.balancer_protocol import EDITION, BalancerConfig
from warmfleet.model.records import EndpointPlace
from warmfleet.policy.retries import back_off


@dataclass(slots=True, eq=False, kw_only=True)
class Balancer:
    name: str = ""
    due: float  # when it should next report
    problem: str | None = None

    # Its latest report.
    session: str | None = None
    edition: int = EDITION
    exchange: int = -1
    logged_lines: int = 0
    applied: str | None = None  # the revision of the configuration that it uses
    in_flight: dict[int, int] = field(default_factory=dict)  # requests, by replica

    # Only for a pod.
    seen: BalancerObservation = field(default_factory=lambda: BalancerObservation("starting"))
    launching: bool = False  # so a listing may leave it out
    inherited: bool = False  # it ran before the controller's restart
    ready_since: float | None = None
    serving: bool = False  # the endpoint sends it new connections
    leaving: bool = False
    lost: bool = False  # it has been silent for too long

    @property
    def is_pod(self) -> bool:
        return bool(self.name)

    @property
    def broken(self) -> bool:
        return self.lost or self.seen.state == "ended"

    @property
    def may_route(self) -> bool:
        """Whether it may be sending requests to replicas. It can only once a controller has given it routes."""
        ended = self.seen.state == "ended" or (self.lost and self.leaving)
        return not self.is_pod or (not ended and (self.inherited or self.session is not None))


@dataclass(slots=True, eq=False, kw_only=True)
class BalancerLink:
    traffic: Traffic
    balancers: dict[str, Balancer]  # by name
    config: BalancerConfig | None = None  # what they should use
    task: asyncio.Task[None] | None = None  # a start or a stop
    closed: bool = False  # the endpoint has been closed for good
    warned: bool = False  # the fleet's events say that its balancer is outdated
    failures: int = 0
    retry_at: float = 0

    # Only for a process.
    running: bool | None = None  # None: one from before the controller's restart may be

    # Only for pods.
    listed: bool = True  # `balancers` is complete, which after a restart takes a listing
    open: bool = False  # the endpoint's address exists
    up_to_date: bool = False  # the endpoint has been opened since the controller's restart, so with its settings
    listing_failure: str | None = None
    failure: str | None = None  # why the last pod could not be started or stopped
    purging: bool = False  # one more failure to close the endpoint ends the tries

    @classmethod
    def new(cls, now: float, place: EndpointPlace | None) -> "BalancerLink":
        return cls(traffic=Traffic(now), balancers={} if place else {"": Balancer(due=now)}, listed=place is None)

    @property
    def process(self) -> Balancer:
        return self.balancers[""]

    @property
    def needs_opening(self) -> bool:
        return not (self.open and self.up_to_date)

    @property
    def problem(self) -> str | None:
        for balancer in self.balancers.values():
            if not balancer.leaving and (problem := balancer.seen.reason or balancer.problem):
                return f"Balancer {balancer.name}: {problem}" if balancer.is_pod else problem
        return self.listing_failure or self.failure

    @property
    def in_sync(self) -> bool:
        """Whether the endpoint is known to answer, and only by the current configuration."""
        return self._all_applied and any(each.serving or not each.is_pod for each in self.balancers.values())

    @property
    def outdated(self) -> bool:
        """Whether a balancer has run since an earlier release, and so ignores part of its configuration."""
        return any(balancer.edition < EDITION for balancer in self.balancers.values())

    def back_off(self, now: float, first_seconds: float) -> None:
        """Count a failure, and put off the next start or stop."""
        self.retry_at = now + back_off(first_seconds, self.failures)
        self.failures += 1

    def has_drained(self, replica_id: int) -> bool:
        """Whether no request is at this replica, and none will be sent there."""
        if self.running is False and self.task is None:
            return True
        busy = any(each.may_route and each.in_flight.get(replica_id) for each in self.balancers.values())
        if self.config is None or busy or not self._all_applied:
            return False
        routes = (*self.config.routes, *(self.config.preview_routes or ()))
        return all(route.replica_id != replica_id for route in routes)

    @property
    def _all_applied(self) -> bool:
        if self.config is None or not self.listed:
            return False
        return all(each.applied == self.config.revision for each in self.balancers.values() if each.may_route)
