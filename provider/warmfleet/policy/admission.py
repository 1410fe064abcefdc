"""How much one controller takes on."""

from dataclasses import dataclass

from warmfleet.model.limits import MIB

LAUNCH_COST = 1.0
STOP_COST = 0.5

_RESERVE_BYTES = 256 * MIB
_FLEET_BYTES = 48 * MIB  # a service's balancer
_JOB_BYTES = MIB // 16  # a running job's record, with its share of an agent's connection and log chunks
_LAUNCH_BYTES = 32 * MIB


@dataclass(frozen=True)
class Limits:
    fleets: int
    running_jobs: int
    launches: int


def default_limits(memory_bytes: int, cpus: float) -> Limits:
    """Return the limits that suit a machine of this size, for a user who has set none."""
    usable = max(0, memory_bytes - max(_RESERVE_BYTES, memory_bytes // 10))
    return Limits(
        fleets=max(4, min(usable // _FLEET_BYTES, int(250 * cpus))),
        running_jobs=max(100, min(usable // _JOB_BYTES, int(10_000 * cpus))),
        launches=max(2, min(usable // _LAUNCH_BYTES, int(8 * cpus))),
    )


def may_launch(launching: int, stopping: int, limit: int) -> bool:
    """Whether one more launch may begin. One launch and one stop may always run, so neither kind starves the other."""
    return not launching or (launching + 1) * LAUNCH_COST + stopping * STOP_COST <= limit


def may_stop(launching: int, stopping: int, limit: int) -> bool:
    return not stopping or launching * LAUNCH_COST + (stopping + 1) * STOP_COST <= limit
