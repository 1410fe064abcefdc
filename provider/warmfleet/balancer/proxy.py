"""Admit a request, choose a replica for it, and try another replica where that is safe."""

import asyncio
import hmac
import time
from dataclasses import dataclass, field

from aiohttp import web

from warmfleet.balancer import reply
from warmfleet.balancer.failures import Refusal, ReplicaLost, StreamTimeout
from warmfleet.balancer.log import BalancerLog
from warmfleet.balancer.messages import RequestHead
from warmfleet.balancer.meter import TrafficMeter
from warmfleet.balancer.replicas import Rotation, RoutedReplica, RoutingTable
from warmfleet.balancer.trust import trusting
from warmfleet.balancer.upload import RequestSender, too_large
from warmfleet.balancer.upstream import ReplicaConnection
from warmfleet.model.balancer_protocol import BalancerConfig

_IDEMPOTENT = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE", "QUERY"})
# A request that crashes its replica must not get to crash them all.
_MAX_SENDS = 3
_CONNECT_SECONDS = 5.0
_RECONNECT_SECONDS = 0.25


@dataclass
class Port:
    """The replicas, the traffic and the rules of the main port, or of the preview port."""

    rotation: Rotation = field(default_factory=Rotation)
    meter: TrafficMeter = field(default_factory=TrafficMeter)
    open: bool = False
    token: bytes | None = field(default=None, repr=False)
    tls: bool = False
    held: int = 0  # requests that wait for a replica


@dataclass(slots=True)
class _ProxiedRequest:
    """One request, and what has been tried for it so far."""

    request: web.BaseRequest
    port: Port
    arrived_at: float
    head: RequestHead
    upload: RequestSender
    sends: int = 0
    held_since: float | None = None
    unreachable: tuple[RoutedReplica, ...] = ()


class Proxy:
    """Forwards requests to replicas, and holds them while no replica is ready."""

    def __init__(self, log: BalancerLog) -> None:
        self.main, self.preview = Port(), Port()
        self.routing_table = RoutingTable()
        self.report_due = asyncio.Event()  # set when the controller should hear from us at once
        self.idle = False  # while true, the next request makes a report due
        self.leaving = False  # while true, each response ends its connection
        self._log = log
        self._config = BalancerConfig(revision="")
        self._is_trusted = trusting(())
        self._closing = False
        self._changed: asyncio.Future[None] = asyncio.Future()

    @property
    def busy(self) -> bool:
        """Whether a request is open on either port."""
        return bool(self.main.meter.open or self.preview.meter.open)

    def apply(self, config: BalancerConfig) -> None:
        self._config = config
        self._is_trusted = trusting(config.trusted_proxies)
        for port, access in zip((self.main, self.preview), config.accesses, strict=True):
            port.token = None if access.auth_token is None else access.auth_token.strip().encode()
            port.tls = access.uses_tls
        main, preview = self.routing_table.update(config.routes, config.preview_routes or ())
        self.main.rotation.replicas, self.preview.rotation.replicas = main, preview
        self.main.rotation.policy = self.preview.rotation.policy = config.policy
        self.main.open, self.preview.open = True, config.preview_routes is not None
        self._wake_held()

    def close(self) -> None:
        """Refuse the requests that wait for a replica, now and from now on."""
        self._closing = True
        self._wake_held()

    def _wake_held(self) -> None:
        self._changed.set_result(None)
        self._changed = asyncio.Future()

    async def handle(self, port: Port, request: web.BaseRequest) -> web.StreamResponse:
        try:
            self._admit(port, request)
        except Refusal as refusal:
            return self._refuse(request, refusal)
        arrived_at = time.monotonic()
        port.meter.begin(arrived_at)
        if self.idle:
            self.report_due.set()
        try:
            return await self._forward(port, request, arrived_at)
        except Refusal as refusal:
            port.meter.answer(refusal.status, time.monotonic() - arrived_at)
            return self._refuse(request, refusal)
        except ConnectionError:
            return reply.HANG_UP
        finally:
            port.meter.end(time.monotonic())

    def _admit(self, port: Port, request: web.BaseRequest) -> None:
        if port.tls and not request.secure:
            raise Refusal(400, "This service now uses TLS. Connect again with https.")
        if port.token is not None:
            scheme, _, token = request.headers.get("Authorization", "").partition(" ")
            matches = hmac.compare_digest(token.strip().encode("utf-8", "surrogateescape"), port.token)
            if not (matches and token and scheme.lower() == "bearer"):
                raise Refusal(401, "This service needs its token. Send the header `Authorization: Bearer TOKEN`.")
        if not port.open:
            raise _no_candidate()
        if request.method == "CONNECT":
            raise Refusal(501, "This is a service's endpoint, not a forward proxy.")

    async def _forward(self, port: Port, request: web.BaseRequest, arrived_at: float) -> web.StreamResponse:
        head = RequestHead(request, port.token is not None, self._is_trusted)
        limit = self._config.max_body_bytes
        if limit is not None and head.length > limit:
            raise too_large(limit)
        call = _ProxiedRequest(
            request, port, arrived_at, head, RequestSender(request, head, limit, request.method in _IDEMPOTENT)
        )
        while True:
            now = time.monotonic()
            replica = port.rotation.choose(now, call.unreachable)
            if replica is None:
                await self._hold(call, now)
                continue
            # Counted before anything is awaited, so that no report shows a chosen replica as drained.
            replica.in_flight += 1
            try:
                # A second send takes a new connection: the idle connections may be as dead as the first.
                connection = (None if call.sends else replica.idle_connection(now)) or await self._connect(
                    call, replica
                )
                if connection is not None and (response := await self._send(call, replica, connection)) is not None:
                    return response
            finally:
                replica.in_flight -= 1
                if not replica.routed and not replica.in_flight:
                    self.report_due.set()

    async def _hold(self, call: _ProxiedRequest, now: float) -> None:
        """Wait for other routes, or until it is time to try the unreachable replicas again."""
        if not call.port.open:
            raise _no_candidate()
        if self._closing:
            raise Refusal(503, "This service is shutting down.")
        if self.main.held + self.preview.held >= self._config.hold_requests:
            raise Refusal(503, "No replica is ready, and no more requests can wait for one. Try again shortly.")
        if call.held_since is None:
            call.held_since = now
            self.report_due.set()
        left = call.held_since + self._config.hold_seconds - now
        if left <= 0:
            waited = f" within {self._config.hold_seconds:g} s" if self._config.hold_seconds else ""
            raise Refusal(503, f"No replica was ready{waited}. `warmfleet serve status` says why.")
        call.port.held += 1
        try:
            await asyncio.wait([self._changed], timeout=min(left, _RECONNECT_SECONDS) if call.unreachable else left)
        finally:
            call.port.held -= 1
        call.unreachable = ()

    async def _connect(self, call: _ProxiedRequest, replica: RoutedReplica) -> ReplicaConnection | None:
        try:
            return await replica.connect(min(_CONNECT_SECONDS, self._config.stream_timeout_seconds))
        except OSError as error:
            if replica.suspect_until < time.monotonic():
                cause = error.strerror or "no address answers"
                self._log.warn(f"Cannot connect to replica {replica.id} at {replica.host}:{replica.port}: {cause}.")
                replica.mark_suspect()
            call.unreachable += (replica,)
            return None

    async def _send(
        self, call: _ProxiedRequest, replica: RoutedReplica, connection: ReplicaConnection
    ) -> web.StreamResponse | None:
        """Send the request and relay the response. Return None if the request should go to another replica."""
        request, upload, timeout = call.request, call.upload, self._config.stream_timeout_seconds
        head = None
        try:
            if connection.transport.is_closing():
                call.unreachable += (replica,)
                return None
            if call.head.expects_continue and not call.sends:
                reply.client_of(request).write(b"HTTP/1.1 100 Continue\r\n\r\n")
            call.sends += 1
            connection.begin(head_only=request.method == "HEAD")
            upload.start(connection)
            head = await reply.await_head(request, connection, timeout, upload.repeatable)
            if head.status == 101 and not call.head.websocket:
                head = None
                raise ReplicaLost("switched protocols unasked")
            call.port.meter.answer(head.status, time.monotonic() - call.arrived_at)
            return await reply.relay(request, connection, head, timeout, last=self.leaving)
        except (ReplicaLost, StreamTimeout, Refusal) as error:
            refusal = _explain(
                error, replica, timeout, client_stalled=not (upload.finished or connection.writing_paused)
            )
            if head is not None:
                self._warn(request, f"was cut short. {refusal}")
                return reply.HANG_UP
            if isinstance(error, ReplicaLost):
                replica.mark_suspect()
                if upload.repeatable and call.sends < _MAX_SENDS:
                    self._warn(request, f"is sent again. {refusal}")
                    return None
            raise refusal from None
        finally:
            upload.stop()
            replica.release(connection, upload.finished)

    def _refuse(self, request: web.BaseRequest, refusal: Refusal) -> web.Response:
        self._warn(request, f"got {refusal.status}. {refusal}")
        return reply.refuse(request, refusal, last=self.leaving)

    def _warn(self, request: web.BaseRequest, outcome: str) -> None:
        # A query often holds a key, so it is left out.
        path = request.rel_url.raw_path
        # The longer token goes first, since it may contain the shorter one.
        for token in sorted(filter(None, (self.main.token, self.preview.token)), key=len, reverse=True):
            path = path.replace(token.decode(), "***")
        self._log.warn(f"{request.method} {path[:200]} {outcome}")


def _no_candidate() -> Refusal:
    return Refusal(404, "This is a preview endpoint, and no version is waiting to be promoted.")


def _explain(error: Exception, replica: RoutedReplica, timeout: float, client_stalled: bool) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, ReplicaLost):
        return Refusal(502, f"Replica {replica.id} {error}.")
    if client_stalled:
        return Refusal(408, f"No more of the request's body came for {timeout:g} s.")
    return Refusal(504, f"Replica {replica.id} was silent for {timeout:g} s (load_balancer.stream_timeout_seconds).")
