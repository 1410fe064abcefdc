"""The replicas behind a balancer: their load, their idle connections, and the choice among them."""

import asyncio
import errno
import math
import time
from collections import deque
from collections.abc import Collection, Sequence

from warmfleet.balancer.upstream import ReplicaConnection
from warmfleet.model.balancer_protocol import Route
from warmfleet.timeouts import with_timeout

# Below the keep-alive time of common servers (gunicorn's is 2 s), so that none closes a connection as we send on it.
IDLE_SECONDS = 1.0
_SUSPECT_SECONDS = 1.0


class RoutedReplica:
    """A replica as the balancer sees it: its address, its requests in flight and its idle connections."""

    def __init__(self, route: Route) -> None:
        self.id, self.host, self.port, self.weight = route.replica_id, route.host, route.port, route.weight
        self.in_flight = 0
        self.routed = True
        self.suspect_until = 0.0
        self._idle: deque[ReplicaConnection] = deque()

    def idle_connection(self, now: float) -> ReplicaConnection | None:
        while self._idle:
            connection = self._idle.pop()
            if now - connection.active_at < IDLE_SECONDS and not connection.transport.is_closing():
                return connection
            connection.transport.abort()
        return None

    async def connect(self, timeout: float) -> ReplicaConnection:
        """Open a new connection, or raise `OSError`."""
        connecting = asyncio.create_task(
            asyncio.get_running_loop().create_connection(ReplicaConnection, self.host, self.port)
        )
        try:
            return (await with_timeout(connecting, timeout))[1]
        except asyncio.TimeoutError:
            raise TimeoutError(errno.ETIMEDOUT, "Connection timed out") from None
        except asyncio.CancelledError:
            # The client has left, perhaps just as the connection was made.
            if connecting.done() and not connecting.cancelled() and connecting.exception() is None:
                connecting.result()[0].abort()
            raise

    def release(self, connection: ReplicaConnection, request_sent: bool) -> None:
        if connection.reusable and request_sent and self.routed and not connection.writing_paused:
            self._idle.append(connection)
        else:
            connection.transport.abort()

    def close_idle(self, before: float = math.inf) -> None:
        while self._idle and self._idle[0].active_at < before:
            self._idle.popleft().transport.abort()

    def mark_suspect(self) -> None:
        """Prefer the other replicas for a moment, since the controller learns of a dead replica later than we do."""
        self.suspect_until = time.monotonic() + _SUSPECT_SECONDS


class Rotation:
    """Chooses among the replicas that take one port's traffic, by the service's load-balancing policy."""

    def __init__(self) -> None:
        self.replicas: Sequence[RoutedReplica] = ()
        self.policy = "least_load"
        self._turn = 0

    def choose(self, now: float, unreachable: Collection[RoutedReplica] = ()) -> RoutedReplica | None:
        replicas = self.replicas
        if unreachable:
            replicas = [replica for replica in replicas if replica not in unreachable]
        if len(replicas) < 2:
            return replicas[0] if replicas else None
        replicas = [replica for replica in replicas if replica.suspect_until <= now] or replicas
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


class RoutingTable:
    """Holds every replica that is routed, or that still has a request in flight."""

    def __init__(self) -> None:
        self._replicas: dict[tuple[int, str, int], RoutedReplica] = {}

    def update(self, *route_lists: Sequence[Route]) -> list[list[RoutedReplica]]:
        """Replace the routes with these, and return the replicas of each list."""
        for replica in self._replicas.values():
            replica.routed = False
        chosen = [[self._route(route) for route in routes] for routes in route_lists]
        self.sweep()
        return chosen

    def _route(self, route: Route) -> RoutedReplica:
        replica = self._replicas.setdefault((route.replica_id, route.host, route.port), RoutedReplica(route))
        replica.routed, replica.weight = True, route.weight
        return replica

    def sweep(self) -> None:
        """Close the connections that have been idle too long, and forget the replicas that have drained."""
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
