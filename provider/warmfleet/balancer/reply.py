"""Answer a client, with a replica's response as it arrives or with the balancer's own refusal."""

import asyncio
from typing import Any

from aiohttp import HttpVersion11, web

from warmfleet.balancer.failures import Refusal
from warmfleet.balancer.messages import ResponseHead, chunk, last_chunk
from warmfleet.balancer.upload import Tunnel
from warmfleet.balancer.upstream import ReplicaConnection

_RETRY_AFTER_SECONDS = 5


class _AlreadySent(web.StreamResponse):
    """Tells aiohttp that the response has been sent. aiohttp's writer would add headers, and drop bytes from some."""

    def __init__(self, keep_alive: bool) -> None:
        super().__init__()
        self._stays_open = keep_alive

    @property
    def keep_alive(self) -> bool:
        return self._stays_open

    async def prepare(self, request: Any) -> None:
        return None

    async def write_eof(self, data: bytes = b"") -> None:
        return None


_KEEP_OPEN = _AlreadySent(keep_alive=True)
HANG_UP = _AlreadySent(keep_alive=False)


def refuse(request: web.BaseRequest, refusal: Refusal, *, last: bool) -> web.Response:
    response = web.Response(status=refusal.status, text=f"{refusal}\n", headers={"Server": "warmfleet"})
    if refusal.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    elif refusal.status == 503:
        response.headers["Retry-After"] = str(_RETRY_AFTER_SECONDS)
    if last or not request.content.is_eof() or refusal.status == 400:
        response.force_close()
    return response


def client_of(request: web.BaseRequest) -> asyncio.Transport:
    transport = request.transport
    if transport is None or transport.is_closing():
        raise ConnectionResetError
    return transport


async def await_head(
    request: web.BaseRequest, connection: ReplicaConnection, timeout: float, repeatable: bool
) -> ResponseHead:
    """Return the head of the final response, and meanwhile pass on any interim (1xx) responses."""
    while True:
        if connection.interim:
            if request.version >= HttpVersion11:
                client_of(request).write(b"".join(head.encode() for head in connection.interim if head.status != 100))
            connection.interim.clear()
        if connection.error is not None:
            raise connection.error
        head = connection.head
        # Keep the head back until its body begins, if a body is sure to follow: another replica can still take over.
        if head and (connection.complete or connection.buffered or head.unsized or head.status == 101):
            return head
        if head and not repeatable:
            return head
        await connection.progress(timeout)


async def relay(
    request: web.BaseRequest, connection: ReplicaConnection, head: ResponseHead, timeout: float, *, last: bool
) -> web.StreamResponse:
    """Pass the response on, no faster than the client reads it. With `last`, it ends the client's connection."""
    modern = request.version >= HttpVersion11
    tunnel = head.status == 101
    chunked = head.unsized and modern
    reusable = request.content.is_eof() and (modern or not head.unsized) and not tunnel
    keep_alive = request.keep_alive and reusable and not last
    option = b"Connection: close\r\n" if not keep_alive else b"" if modern else b"Connection: keep-alive\r\n"
    pending = head.encode(chunked, option)
    if tunnel:
        Tunnel(client_of(request), connection).attach(request)
    while True:
        data, complete = connection.take(), connection.complete
        if chunked:
            data = chunk(data) + (last_chunk(connection.trailers) if complete else b"")
        client_of(request).write(pending + data)
        pending = b""
        if request.protocol.writing_paused:
            await _drain(request, timeout)
        if complete:
            return _KEEP_OPEN if keep_alive else HANG_UP
        if not connection.buffered and not connection.complete:
            await connection.progress(None if tunnel else timeout)


async def _drain(request: web.BaseRequest, timeout: float) -> None:
    give_up = asyncio.get_running_loop().call_later(timeout, client_of(request).abort)
    try:
        await request.writer.drain()
    finally:
        give_up.cancel()
