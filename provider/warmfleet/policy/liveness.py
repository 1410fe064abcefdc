"""When an agent or a balancer has been silent for too long.

Each has a time by which its next report is due. A little after that it counts as silent, and gets no new work. Much
later it counts as lost, and is stopped. Silence is never proof that its jobs have ended: only the stop is.
"""

from enum import Enum, auto
from typing import NamedTuple

_PATIENCE_SECONDS = 10
TICK_SECONDS = 1.0


class Liveness(Enum):
    ON_TIME = auto()
    NOT_EXPECTED = auto()  # nothing could have reported yet, so its time limit starts later
    SILENT = auto()
    LOST = auto()
    NEVER_CONNECTED = auto()
    SETUP_HANGS = auto()


class Timeouts(NamedTuple):
    lost_seconds: float
    provision_seconds: float


class AgentSnapshot(NamedTuple):
    due: float
    connected: bool = True  # it has reported at least once
    expected: bool = True  # its launch has begun, and does not wait for capacity
    starting_since: float | None = None  # while its setup or its server is starting
    probe_seconds: float = 0  # how long its server may take to give a first answer


def patience(lost_seconds: float) -> float:
    """Return how late a report may be before its sender counts as silent."""
    return min(_PATIENCE_SECONDS, lost_seconds / 2)


def excused_seconds(tick_seconds: float, database_is_down: bool) -> float:
    """Return how much of one tick does not count as silence, because the controller was stalled or could not answer."""
    return tick_seconds if database_is_down or tick_seconds > 3 * TICK_SECONDS else 0


def judge_report(due: float, timeouts: Timeouts, now: float) -> Liveness:
    """Judge a balancer, or an agent that has connected, by how late its report is."""
    if now - due > timeouts.lost_seconds:
        return Liveness.LOST
    return Liveness.SILENT if now - due > patience(timeouts.lost_seconds) else Liveness.ON_TIME


def judge_agent(agent: AgentSnapshot, timeouts: Timeouts, now: float) -> Liveness:
    if not agent.connected:
        if not agent.expected:
            return Liveness.NOT_EXPECTED
        return Liveness.NEVER_CONNECTED if now - agent.due > timeouts.provision_seconds else Liveness.ON_TIME
    # The agent limits the wait for a server's first answer. Nothing but this limits a `setup` that hangs.
    since = agent.starting_since
    if since is not None and now > since + timeouts.provision_seconds + agent.probe_seconds:
        return Liveness.SETUP_HANGS
    return judge_report(agent.due, timeouts, now)
