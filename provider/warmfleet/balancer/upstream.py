"""One connection to a replica.

aiohttp's client is not used here: it rewrites headers, repeats requests by rules of its own, and costs more than
all the rest of a request.
"""

import asyncio
import time
from collections.abc import Callable
from typing import cast

import httptools

from warmfleet.balancer.failures import ReplicaLost, StreamTimeout
from warmfleet.balancer.messages import Header, ResponseHead
from warmfleet.model.limits import KIB

_MAX_BUFFERED_BYTES = 128 * KIB
_MAX_HEADER_BYTES = 256 * KIB


class ReplicaConnection(asyncio.Protocol):
    """Carries one request at a time. The `on_` methods are the parser's callbacks."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._waiter: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._reading_paused = False
        self._when_writable: Callable[[], None] | None = None
        self.writing_paused = False
        self.active_at = 0.0
        self.begin(head_only=False)
        self.complete = self.reusable = True

    def begin(self, head_only: bool) -> None:
        """Expect a new response."""
        self.interim: list[ResponseHead] = []
        self.head: ResponseHead | None = None
        self.trailers: list[Header] = []
        self.buffered = 0
        self.complete = False
        self.reusable = False
        self.error: Exception | None = None
        self._head_only = head_only
        self._reason = b""
        self._headers: list[Header] = []
        self._header_bytes = 0
        self._chunks: list[bytes] = []

    def send(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)
            self.active_at = time.monotonic()

    def when_writable(self, callback: Callable[[], None]) -> None:
        """Call back once, when `writing_paused` ends."""
        self._when_writable = callback

    def take(self) -> bytes:
        """Return the part of the body that has arrived since the last call."""
        data = b"".join(self._chunks)
        self._chunks.clear()
        self.buffered = 0
        if self._reading_paused:
            self._reading_paused = False
            if not self.transport.is_closing():
                self.transport.resume_reading()
        return data

    async def progress(self, timeout: float | None) -> None:
        """Wait for more of the response, or raise what ended it. Sending pushes the timeout back."""
        if self.error is not None:
            raise self.error
        self.active_at = time.monotonic()
        self._waiter = self._loop.create_future()
        if timeout is not None:
            self._timer = self._loop.call_later(timeout, self._check_timeout, timeout)
        try:
            await self._waiter
        finally:
            if self._timer is not None:
                self._timer.cancel()
                self._timer = None

    def fail(self, error: Exception) -> None:
        self.reusable = False
        if not self.complete and self.error is None:
            self.error = error
        self.transport.abort()
        self._wake()

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def _check_timeout(self, timeout: float) -> None:
        left = self.active_at + timeout - time.monotonic()
        if left > 0:
            self._timer = self._loop.call_later(left + 0.001, self._check_timeout, timeout)
        elif self._waiter is not None and not self._waiter.done():
            self._waiter.set_exception(StreamTimeout())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._parser = None
        if exc is None and self.error is None and self.head is not None and self.head.ends_at_close:
            self.complete = True
        self.fail(ReplicaLost("closed the connection"))

    def pause_writing(self) -> None:
        self.writing_paused = True

    def resume_writing(self) -> None:
        self.writing_paused = False
        callback, self._when_writable = self._when_writable, None
        if callback is not None:
            callback()

    def data_received(self, data: bytes) -> None:
        if self._parser is None:
            self.on_body(data)
        else:
            self._header_bytes += len(data)
            try:
                self._parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                self._parser = None
                self.on_body(data[upgrade.args[0] :])
            except httptools.HttpParserError:
                self.fail(ReplicaLost("sent an answer that is not valid HTTP"))
            if self._header_bytes > _MAX_HEADER_BYTES and not self.complete:
                self.fail(ReplicaLost(f"sent more than {_MAX_HEADER_BYTES // KIB} KiB of headers"))
        if self.buffered > _MAX_BUFFERED_BYTES and not self._reading_paused and not self.transport.is_closing():
            self._reading_paused = True
            self.transport.pause_reading()
        self._wake()

    def on_message_begin(self) -> None:
        if self.complete:
            raise ReplicaLost("answered a request that was not made")

    def on_status(self, reason: bytes) -> None:
        self._reason += reason

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name, value))

    def on_headers_complete(self) -> None:
        assert self._parser is not None
        head = ResponseHead(self._parser.get_status_code(), self._reason, self._headers, self._head_only)
        self._reason, self._headers = b"", self.trailers
        if head.status < 200 and head.status != 101:
            self._headers = []
            self.interim.append(head)
            return
        self.head = head
        # The parser would wait for a body after HEAD, and its older releases after a 304 that states a length.
        self.complete = self._head_only or head.status in (204, 304)

    def on_body(self, data: bytes) -> None:
        self._header_bytes = 0
        if not self.complete:
            self._chunks.append(data)
            self.buffered += len(data)

    def on_message_complete(self) -> None:
        assert self._parser is not None
        if self.head is not None and self.head.status != 101:
            self.complete = True
            self.reusable = not self._head_only and self._parser.should_keep_alive()
