"""A kept-alive HTTP connection to the controller.

It parses HTTP itself, because `http.client` would cost a thread, and more time than a short job takes.
"""

from __future__ import annotations

import asyncio
import contextlib
import socket
from typing import NamedTuple, cast

from warmfleet.agent.config import AgentConfig
from warmfleet.timeouts import with_timeout

_CONNECT_SECONDS = 10
# A long poll is silent, so only the kernel can notice in good time that the controller has vanished.
_KEEPALIVE_OPTIONS = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 25_000}


class Answer(NamedTuple):
    """The controller's HTTP response."""

    status: int  # 0 if no response came; `body` then says why
    body: bytes


class ControllerConnection(asyncio.Protocol):
    """Posts one report at a time. A failure is an `Answer` too, never an exception."""

    def __init__(self, config: AgentConfig) -> None:
        self.open = True
        self.local_host = ""
        headers = "".join(f"{name}: {value}\r\n" for name, value in config.headers.items())
        head = f"POST {config.path}/v1/agent/exchange HTTP/1.1\r\n{headers}Content-Type: application/json\r\n"
        self._head = head.encode()
        self._loop = asyncio.get_running_loop()
        self._received = bytearray()
        self._answer: asyncio.Future[Answer] | None = None
        self._timer: asyncio.TimerHandle | None = None

    @classmethod
    async def connect(cls, config: AgentConfig) -> ControllerConnection:
        connection = cls(config)
        connecting = connection._loop.create_connection(lambda: connection, config.host, config.port, ssl=config.tls)
        await with_timeout(connecting, _CONNECT_SECONDS)
        return connection

    @property
    def idle(self) -> bool:
        return self.open and self._answer is None

    def post(self, body: bytes, timeout: float) -> asyncio.Future[Answer]:
        answer = self._answer = self._loop.create_future()
        if self.open:
            self._transport.write(b"%sContent-Length: %d\r\n\r\n%s" % (self._head, len(body), body))
            self._timer = self._loop.call_later(timeout, self.close, f"no answer in {timeout:g} s")
        else:
            self._finish(Answer(0, b"the connection was closed"))
        return answer

    def close(self, why: str = "the connection was closed") -> None:
        if self.open:
            self.open = False
            self._transport.abort()
        self._finish(Answer(0, why.encode()))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        stream = transport.get_extra_info("socket")
        with contextlib.suppress(OSError):
            self.local_host = stream.getsockname()[0]
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _KEEPALIVE_OPTIONS.items():
                if hasattr(socket, name):
                    stream.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    def connection_lost(self, error: Exception | None) -> None:
        self.open = False
        if error is None:
            self._parse()
        self.close(str(error or "the connection was closed"))

    def data_received(self, data: bytes) -> None:
        self._received += data
        self._parse()

    def _parse(self) -> None:
        """Deliver the answer if all of it has arrived."""
        end = self._received.find(b"\r\n\r\n")
        if end < 0:
            return
        try:
            first, *lines = bytes(self._received[:end]).lower().split(b"\r\n")
            headers = {name: value.strip() for name, _, value in (line.partition(b":") for line in lines)}
            status, body = int(first[9:12]), self._body(headers, end + 4)
        except ValueError:
            self.close("the answer was not HTTP")
            return
        if body is not None:
            self._received.clear()
            unasked = self._answer is None
            self._finish(Answer(status, bytes(body)))
            if unasked or headers.get(b"connection") == b"close":
                self.close()

    def _body(self, headers: dict[bytes, bytes], start: int) -> bytearray | None:
        """Return the body once all of it is here. The controller states a length, but a proxy in between may not."""
        received = self._received
        if headers.get(b"transfer-encoding") == b"chunked":
            body = bytearray()
            while (line_end := received.find(b"\r\n", start)) >= 0:
                size = int(received[start:line_end].partition(b";")[0], 16)
                if size <= 0:
                    return body if received.find(b"\r\n\r\n", line_end) >= 0 else None
                body += received[line_end + 2 : line_end + 2 + size]
                start = line_end + size + 4
            return None
        if b"content-length" in headers:
            end = start + int(headers[b"content-length"])
            return received[start:end] if len(received) >= end else None
        return None if self.open else received[start:]

    def _finish(self, answer: Answer) -> None:
        waiting, self._answer = self._answer, None
        if self._timer is not None:
            self._timer.cancel()
        if waiting is not None and not waiting.done():
            waiting.set_result(answer)
