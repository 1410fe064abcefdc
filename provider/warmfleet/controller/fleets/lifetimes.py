"""When a fleet falls asleep, and when it expires."""

import math
from dataclasses import dataclass

from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Fleet
from warmfleet.controller.state.memory import State
from warmfleet.model.identity import Owner
from warmfleet.settings import Settings

# Agents and balancers end themselves this long after the fleet expires, so the controller acts first when it can.
_HEAD_START_SECONDS = 2


@dataclass(eq=False)
class Lifetimes:
    _state: State
    _clock: Clock
    _settings: Settings

    def idle_seconds(self, fleet: Fleet) -> float:
        """Return how long the fleet may go without work before it falls asleep."""
        default = self._settings.default_idle_timeout_seconds if fleet.owner else math.inf
        return fleet.governing.section.idle_timeout or default

    def renew(self, fleet: Fleet) -> None:
        """Start an owned fleet's default lifetime again. A lifetime that the user has set is never extended."""
        now = self._clock.now()
        firm, default = fleet.governing.section.max_lifetime, self._settings.default_max_lifetime_seconds
        if firm != fleet.lease_seconds:
            # A new limit counts from now, or an update could remove a fleet on the spot.
            fleet.lease_seconds, fleet.leased_at = firm, now
        if firm is not None:
            expires_at: float | None = fleet.leased_at + firm
        elif fleet.owner is None:
            expires_at = None
        else:
            expires_at = now + default
            # So small an extension is not worth a write for every job.
            if fleet.expires_at is not None and 0 <= expires_at - fleet.expires_at < default / 1000:
                return
        if expires_at != fleet.expires_at and not fleet.removing:
            fleet.expires_at = expires_at
            self._state.save_fleet(fleet)

    def adopt(self, fleet: Fleet, owner: Owner | None) -> None:
        """Hand a fleet to its run's new generation, so that the end of the earlier generation leaves it alone."""
        if owner and fleet.owner and owner.key == fleet.owner.key and owner.generation > fleet.owner.generation:
            fleet.owner, fleet.leased_at = owner, self._clock.now()
            self._state.save_fleet(fleet)

    def remaining(self, fleet: Fleet) -> float | None:
        """Return the seconds after which the fleet's agents and balancer end themselves, if it has a limit."""
        if fleet.expires_at is None:
            return None
        return max(0.0, fleet.expires_at - self._clock.now()) + _HEAD_START_SECONDS

    def poll_seconds(self, fleet: Fleet, asked: float) -> float:
        """Return how long to hold a long poll. The poller must hear of a longer lifetime before the old one ends."""
        remaining = self.remaining(fleet)
        return min(asked, self._settings.agent_poll_seconds, math.inf if remaining is None else remaining / 3)
