"""Keep the clients' connections within a limit, so that idle ones cannot take the descriptors that requests need.

At the limit, a new connection takes the place of the oldest one that has never sent a request, or else of the one that
has been idle longest. If every connection is in use, new ones wait in the kernel's backlog.
"""

import asyncio
import contextlib
import socket
import ssl
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from warmfleet.balancer.log import BalancerLog
from warmfleet.timeouts import with_timeout

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
_Protocol = web.RequestHandler

# A connection that has been quiet for less than this may have a request on its way.
_QUIET_SECONDS = 1.0
_RECHECK_SECONDS = 0.1


class Clients:
    """The open connections on all of a balancer's ports."""

    def __init__(self, limit: int, log: BalancerLog) -> None:
        self.limit = limit
        self.saturated = False  # a new connection waits, because all the others are in use
        self._log = log
        self._sockets: dict[_Protocol, socket.socket] = {}
        # Since when each has been without a request, the oldest first.
        self._unused: OrderedDict[_Protocol, float] = OrderedDict()
        self._idle: OrderedDict[_Protocol, float] = OrderedDict()
        self._handshakes: set[asyncio.Task[None]] = set()
        self._closed_one = asyncio.Event()

    def server(self, handler: Handler, **options: Any) -> web.Server:
        """Return an HTTP server that says when its connections are in use, and when they close."""

        async def handle(request: web.BaseRequest) -> web.StreamResponse:
            protocol = request.protocol
            if self._idle.pop(protocol, None) is None:
                self._unused.pop(protocol, None)
            try:
                return await handler(request)
            finally:
                if protocol in self._sockets:
                    self._idle[protocol] = time.monotonic()

        return _Server(handle, self._forget, **options)

    async def admit(self, connected: socket.socket, server: web.Server, tls: ssl.SSLContext | None) -> None:
        """Hand a new connection to the server, once there is room for it."""
        try:
            while len(self._sockets) >= self.limit:
                self._closed_one.clear()
                self.saturated = not self._close_one() and not self._unused
                with contextlib.suppress(asyncio.TimeoutError):
                    await with_timeout(self._closed_one.wait(), _RECHECK_SECONDS)
        except asyncio.CancelledError:
            connected.close()
            raise
        self.saturated = False
        protocol = server()
        self._sockets[protocol], self._unused[protocol] = connected, time.monotonic()
        handshake = asyncio.create_task(self._connect(protocol, connected, tls))
        self._handshakes.add(handshake)
        handshake.add_done_callback(self._handshakes.discard)

    async def _connect(self, protocol: _Protocol, connected: socket.socket, tls: ssl.SSLContext | None) -> None:
        try:
            await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, connected, ssl=tls)
        except OSError:
            connected.close()
            self._forget(protocol)

    def _close_one(self) -> bool:
        """Begin to close the connection that will be missed least. Return False if none can be spared yet."""
        candidates, now = self._unused or self._idle, time.monotonic()
        for protocol, since in candidates.items():
            if now - since < _QUIET_SECONDS:
                break
            # A slow client may still be reading its last response.
            if protocol.transport is None or not protocol.transport.get_write_buffer_size():
                del candidates[protocol]
                # Unlike closing the transport, this also ends a TLS handshake, and waits for nothing from the client.
                with contextlib.suppress(OSError):
                    self._sockets[protocol].shutdown(socket.SHUT_RDWR)
                self._log.warn(f"Closed an idle connection, to stay within the limit of {self.limit} connections.")
                return True
        return False

    def _forget(self, protocol: _Protocol) -> None:
        self._sockets.pop(protocol, None)
        self._unused.pop(protocol, None)
        self._idle.pop(protocol, None)
        self._closed_one.set()


class _Server(web.Server):
    def __init__(self, handler: Handler, on_close: Callable[[_Protocol], None], **options: Any) -> None:
        super().__init__(handler, **options)
        self._on_close = on_close

    def connection_lost(self, handler: _Protocol, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._on_close(handler)
