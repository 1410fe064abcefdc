"""The replicas behind a balancer: their load, their idle connections, and the choice among them."""

import asyncio
import errno
import math
import time
from collections import deque
from collections.abc import Collection, Sequence

from warmfleet.balancer.upstream import Connection
from warmfleet.model.balancer_protocol import Route

# Below the keep-alive time of common servers (gunicorn's is 2 s), so that none closes a connection as we send on it.
IDLE_SECONDS = 1.0
_SHUN_SECONDS = 1.0


class Replica:
    def __init__(self, route: Route) -> None:
        self.id, self.host, self.port, self.weight = route.replica_id, route.host, route.port, route.weight
        self.in_flight = 0
        self.routed = True
        self.shunned_until = 0.0
        self._idle: deque[Connection] = deque()

    def idle_connection(self, now: float) -> Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if now - connection.active_at < IDLE_SECONDS and not connection.transport.is_closing():
                return connection
            connection.transport.abort()
        return None

    async def connect(self, timeout: float) -> Connection:
        """Raises `OSError`."""
        # Not `wait_for`: before Python 3.12 it can swallow the cancellation that says the client has left.
        connecting = asyncio.create_task(asyncio.get_running_loop().create_connection(Connection, self.host, self.port))
        try:
            await asyncio.wait([connecting], timeout=timeout)
        except asyncio.CancelledError:
            if not connecting.cancel() and connecting.exception() is None:
                connecting.result()[0].abort()
            raise
        if connecting.cancel():
            raise TimeoutError(errno.ETIMEDOUT, "Connection timed out")
        return connecting.result()[1]

    def release(self, connection: Connection, request_sent: bool) -> None:
        if connection.reusable and request_sent and self.routed and not connection.writing_paused:
            self._idle.append(connection)
        else:
            connection.transport.abort()

    def close_idle(self, before: float = math.inf) -> None:
        while self._idle and self._idle[0].active_at < before:
            self._idle.popleft().transport.abort()

    def shun(self) -> None:
        """Prefer the others for a moment: the controller learns of a death later than we do."""
        self.shunned_until = time.monotonic() + _SHUN_SECONDS


class Rotation:
    """The replicas that take one port's traffic."""

    def __init__(self) -> None:
        self.replicas: Sequence[Replica] = ()
        self.policy = "least_load"
        self._turn = 0

    def choose(self, now: float, unreachable: Collection[Replica] = ()) -> Replica | None:
        replicas = self.replicas
        if unreachable:
            replicas = [replica for replica in replicas if replica not in unreachable]
        if len(replicas) < 2:
            return replicas[0] if replicas else None
        replicas = [replica for replica in replicas if replica.shunned_until <= now] or replicas
        self._turn += 1
        if self.policy == "round_robin":
            return replicas[self._turn % len(replicas)]
        if self.policy == "least_load":
            loads: list[float] = [replica.in_flight for replica in replicas]
        else:
            loads = [(replica.in_flight + 1) / max(replica.weight, 1e-9) for replica in replicas]
        least = min(loads)
        equals = [replica for replica, load in zip(replicas, loads, strict=True) if load == least]
        return equals[self._turn % len(equals)]


class Roster:
    """Every replica that is routed, or still has a request in flight."""

    def __init__(self) -> None:
        self._replicas: dict[tuple[int, str, int], Replica] = {}

    def update(self, *route_lists: Sequence[Route]) -> list[list[Replica]]:
        """Route these and no others. Returns the replicas of each list."""
        for replica in self._replicas.values():
            replica.routed = False
        chosen = [[self._route(route) for route in routes] for routes in route_lists]
        self.sweep()
        return chosen

    def _route(self, route: Route) -> Replica:
        replica = self._replicas.setdefault((route.replica_id, route.host, route.port), Replica(route))
        replica.routed, replica.weight = True, route.weight
        return replica

    def sweep(self) -> None:
        stale = time.monotonic() - IDLE_SECONDS
        for key, replica in list(self._replicas.items()):
            replica.close_idle(stale if replica.routed else math.inf)
            if not replica.routed and not replica.in_flight:
                del self._replicas[key]

    def in_flight(self) -> dict[int, int]:
        counts: dict[int, int] = {}
        for replica in self._replicas.values():
            if replica.in_flight:
                counts[replica.id] = counts.get(replica.id, 0) + replica.in_flight
        return counts
