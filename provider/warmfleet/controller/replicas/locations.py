"""Remember which of a spec's alternatives have lately refused or preempted a replica."""

import math
from dataclasses import replace

from warmfleet.controller.state.entities import Replica
from warmfleet.policy.retries import back_off
from warmfleet.policy.spot import Location

# Capacity comes back far more slowly than a failed script can be tried again.
_CAPACITY_FACTOR = 5


def note_refusal(replica: Replica, now: float, retry_delay_seconds: float, *, for_good: bool) -> None:
    """Close the alternatives that this replica was launched with, for a back-off or for good."""
    locations = _locations(replica)
    replica.fleet.versions[replica.version].refusal = replica.reason
    for index in replica.choices:
        location = locations[index]
        if for_good or location.closed_until <= now:
            pause = back_off(retry_delay_seconds * _CAPACITY_FACTOR, location.refusals + 1)
            until = math.inf if for_good else now + pause
            locations[index] = replace(location, refusals=location.refusals + 1, closed_until=until)


def note_acceptance(replica: Replica) -> None:
    locations = _locations(replica)
    replica.fleet.versions[replica.version].refusal = None
    for index in replica.choices:
        locations[index] = replace(locations[index], refusals=0)


def note_preemption(replica: Replica, now: float) -> None:
    locations, index = _locations(replica), replica.choices[0]
    locations[index] = replace(locations[index], preempted_at=now)


def note_freed(replica: Replica, now: float) -> None:
    """Let a pool's update try again at once, since this worker's machine may be the room that it lacked."""
    fleet, version = replica.fleet, replica.fleet.wanted_version
    if fleet.kind != "pool" or replica.session is None or len(fleet.versions) == 1 or not version.can_fail:
        return
    version.refusal = None
    for locations in version.locations.values():
        locations[:] = (
            each if each.closed_until == math.inf else replace(each, refusals=0, closed_until=0) for each in locations
        )
    for waiting in fleet.replicas.values():
        if waiting.no_capacity_since is not None:
            waiting.no_capacity_since = now


def has_alternative(replica: Replica, now: float) -> bool:
    """Whether an alternative that this replica has not tried is open now."""
    locations = _locations(replica)
    return any(each.closed_until <= now for index, each in enumerate(locations) if index not in replica.choices)


def all_closed_for_good(replica: Replica) -> bool:
    return all(location.closed_until == math.inf for location in _locations(replica))


def _locations(replica: Replica) -> list[Location]:
    return replica.fleet.versions[replica.version].locations_for(replica.spot)
