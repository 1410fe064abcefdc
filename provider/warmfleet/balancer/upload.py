"""Pass on what a client sends after the head of its request: a body, or the frames of a WebSocket."""

import asyncio
from typing import Any, cast

from aiohttp import web

from warmfleet.balancer.failures import Refusal
from warmfleet.balancer.messages import LAST_CHUNK, RequestHead, chunk
from warmfleet.balancer.upstream import ReplicaConnection
from warmfleet.model.limits import KIB

MAX_REPLAY_BYTES = 256 * KIB


def too_large(limit: int) -> Refusal:
    return Refusal(413, f"The body is over this service's limit of {limit} bytes (load_balancer.max_body_mb).")


class RequestSender:
    """Sends one request to a replica. While the request is `repeatable`, a copy is kept to send to another replica."""

    def __init__(self, request: web.BaseRequest, head: RequestHead, limit: int | None, repeatable: bool) -> None:
        self._content = request.content
        self._chunked = head.chunked
        self._limit = limit
        self._size = 0
        self._sent = [head.encoded]
        self._task: asyncio.Task[None] | None = None
        self.repeatable = repeatable
        self.finished = not (head.chunked or head.length)

    def start(self, connection: ReplicaConnection) -> None:
        first = b"".join(self._sent)
        # Most bodies arrive with their head, and need no task.
        if not self.finished and self._content.is_eof():
            first += self._encode(self._content.read_nowait())
        connection.send(first)
        if not self.finished:
            self._task = asyncio.create_task(self._stream(connection))

    def stop(self) -> None:
        if self._task is not None:
            self._task.cancel()

    def _encode(self, data: bytes) -> bytes:
        self._size += len(data)
        if self._limit is not None and self._size > self._limit:
            raise too_large(self._limit)
        self.finished = self._content.at_eof()
        if self._chunked:
            data = chunk(data) + (LAST_CHUNK if self.finished else b"")
        self.repeatable = self.repeatable and self._size <= MAX_REPLAY_BYTES
        if self.repeatable:
            self._sent.append(data)
        return data

    async def _stream(self, connection: ReplicaConnection) -> None:
        try:
            while not self.finished and connection.error is None:
                if connection.writing_paused:
                    writable = asyncio.Event()
                    connection.when_writable(writable.set)
                    await writable.wait()
                connection.send(self._encode(await self._content.readany()))
        except Refusal as refusal:
            connection.fail(refusal)
        except Exception:
            connection.fail(Refusal(400, "The body of the request is cut short or wrongly encoded."))


class Tunnel:
    """Replaces aiohttp's WebSocket parser, so that frames, extensions and close codes pass untouched."""

    def __init__(self, client: asyncio.Transport, connection: ReplicaConnection) -> None:
        self._client = client
        self._connection = connection

    def attach(self, request: web.BaseRequest) -> None:
        request.protocol.set_parser(cast(Any, self))

    def feed_data(self, data: bytes) -> tuple[bool, bytes]:
        self._connection.send(data)
        if self._connection.writing_paused:
            self._client.pause_reading()
            self._connection.when_writable(self._resume)
        return False, b""

    def feed_eof(self) -> None:
        self._connection.transport.close()

    def _resume(self) -> None:
        if not self._client.is_closing():
            self._client.resume_reading()
