"""When a fleet sleeps, and when it expires."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from warmfleet.controller.entities import Fleet

if TYPE_CHECKING:
    from warmfleet.controller.core import Core

# Agents and balancers end themselves this long after the controller should have, so it acts first when it can.
_HEAD_START_SECONDS = 2


class Lifetimes:
    def __init__(self, core: Core) -> None:
        self._core = core

    def idle_seconds(self, fleet: Fleet) -> float:
        default = self._core.settings.default_idle_timeout_seconds if fleet.owner else math.inf
        return fleet.governing.section.idle_timeout or default

    def renew(self, fleet: Fleet) -> None:
        """A lifetime that the user set is firm. An owned fleet's default one starts again now."""
        firm, default = fleet.governing.section.max_lifetime, self._core.settings.default_max_lifetime_seconds
        if firm != fleet.lease_seconds:
            # A new limit counts from now, or an update could remove a fleet on the spot.
            fleet.lease_seconds, fleet.leased_at = firm, self._core.clock.now()
        if firm is not None:
            expires_at: float | None = fleet.leased_at + firm
        elif fleet.owner is None:
            expires_at = None
        else:
            expires_at = self._core.clock.now() + default
            # Not worth a write for every job.
            if fleet.expires_at is not None and 0 <= expires_at - fleet.expires_at < default / 1000:
                return
        if expires_at != fleet.expires_at and not fleet.removing:
            fleet.expires_at = expires_at
            self._core.state.save_fleet(fleet)
            self._core.reconciler.wake(fleet)

    def enforce(self, fleet: Fleet) -> None:
        if fleet.expires_at is None or fleet.removing:
            return
        if self._core.clock.now() < fleet.expires_at:
            self._core.reconciler.wake(fleet, fleet.expires_at)
        else:
            self._core.removal.begin(fleet, f"The {fleet} reached its max_lifetime.")

    def remaining(self, fleet: Fleet) -> float | None:
        if fleet.expires_at is None:
            return None
        return max(0.0, fleet.expires_at - self._core.clock.now()) + _HEAD_START_SECONDS

    def poll_seconds(self, remaining: float | None, asked: float) -> float:
        """Short enough for the other side to hear of a longer lifetime before the old one ends."""
        return min(asked, self._core.settings.agent_poll_seconds, math.inf if remaining is None else remaining / 3)
