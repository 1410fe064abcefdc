"""What the controller knows of one service's balancer. None of it is stored: the balancer reports it again."""

import asyncio
from dataclasses import dataclass, field

from warmfleet.controller.state.traffic import Traffic
from warmfleet.model.balancer_protocol import EDITION, BalancerConfig


@dataclass(slots=True, eq=False, kw_only=True)
class BalancerLink:
    traffic: Traffic
    due: float  # when it should next report
    problem: str | None = None
    config: BalancerConfig | None = None  # what it should use

    # Its process.
    running: bool | None = None  # None: one from before the controller's restart may be
    task: asyncio.Task[None] | None = None  # its start or its stop
    closed: bool = False  # it has been stopped for good
    warned: bool = False  # the fleet's events say that it is outdated
    failures: int = 0
    retry_at: float = 0

    # Its latest report.
    session: str | None = None
    edition: int = EDITION
    exchange: int = -1
    logged_lines: int = 0
    applied: str | None = None  # the revision of the configuration that it uses
    in_flight: dict[int, int] = field(default_factory=dict)  # requests, by replica

    @classmethod
    def new(cls, now: float) -> "BalancerLink":
        return cls(traffic=Traffic(now), due=now)

    @property
    def in_sync(self) -> bool:
        """Whether the balancer is known to use the current configuration."""
        return self.config is not None and self.applied == self.config.revision

    @property
    def outdated(self) -> bool:
        """Whether the balancer has run since an earlier release, and so ignores part of its configuration."""
        return self.edition < EDITION

    def has_drained(self, replica_id: int) -> bool:
        """Whether no request is at this replica, and none will be sent there."""
        if self.running is False and self.task is None:
            return True
        if self.config is None or not self.in_sync or self.in_flight.get(replica_id):
            return False
        routes = (*self.config.routes, *(self.config.preview_routes or ()))
        return all(route.replica_id != replica_id for route in routes)
