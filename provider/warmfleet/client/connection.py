"""One kept-alive HTTP/1.1 connection.

A short job is two calls, so their cost counts: one write and a parser in C take a fraction of the time of
`http.client`, which in turn takes a fifth of that of `requests`.
"""

import contextlib
import os
import socket
import ssl
from typing import IO, Any
from urllib.parse import urlsplit

import httptools

from warmfleet.client.target import Target
from warmfleet.client.wire import Call
from warmfleet.model.base import CONTROLLER_HEADER
from warmfleet.model.errors import WarmfleetError

_BLOCK_BYTES = 64 * 1024


class _Answer:
    """Collects what the parser finds. A successful download goes to its file instead of `body`."""

    def __init__(self, call: Call[Any]) -> None:
        self.parser = httptools.HttpResponseParser(self)
        self.status = 0
        self.body: list[bytes] = []
        self.complete = self.keep_alive = self.delimited = False
        self._is_head = call.method == "HEAD"

    def on_header(self, name: bytes, value: bytes) -> None:
        self.delimited |= name.lower() in (b"content-length", b"transfer-encoding")

    def on_headers_complete(self) -> None:
        self.status, self.keep_alive = self.parser.get_status_code(), self.parser.should_keep_alive()
        self.complete = self._is_head and self.status >= 200

    def on_body(self, block: bytes) -> None:
        self.body.append(block)

    def on_message_complete(self) -> None:
        self.complete = self.status >= 200


class Connection:
    def __init__(self, target: Target, timeout: float) -> None:
        parts = urlsplit(target.url)
        self.reusable = False
        self._prefix = parts.path.rstrip("/")
        self._headers = "".join(
            f"{name}: {value}\r\n" for name, value in {"host": parts.netloc, **target.headers}.items()
        )
        self._socket = socket.create_connection((parts.hostname, parts.port or (443 if target.tls else 80)), timeout)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if target.tls:
            self._socket = target.tls.wrap_socket(self._socket, server_hostname=parts.hostname)

    def exchange(self, call: Call[Any], controller_id: str | None, timeout: float) -> tuple[int, bytes]:
        """Raises `OSError` if no whole answer arrives."""
        self.reusable = sent = False
        self._socket.settimeout(timeout)
        # A refusal, such as that of too large a file, can arrive before all is sent.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
            self._send(call, controller_id)
            sent = True
        answer = self._receive(call)
        self.reusable = sent and answer.keep_alive
        return answer.status, b"".join(answer.body)

    def close(self) -> None:
        self._socket.close()

    def _send(self, call: Call[Any], controller_id: str | None) -> None:
        head = f"{call.method} {self._prefix}{call.path} HTTP/1.1\r\n{self._headers}"
        if controller_id:
            head += f"{CONTROLLER_HEADER}: {controller_id}\r\n"
        if call.upload:
            head += f"content-type: application/octet-stream\r\ncontent-length: {call.upload.seek(0, os.SEEK_END)}\r\n"
            call.upload.seek(0)
        elif call.method == "POST":
            head += f"content-type: application/json\r\ncontent-length: {len(call.body or b'')}\r\n"
        self._socket.sendall(f"{head}\r\n".encode("ascii") + (call.body or b""))
        while call.upload and (block := call.upload.read(_BLOCK_BYTES)):
            self._socket.sendall(block)

    def _receive(self, call: Call[Any]) -> _Answer:
        answer = _Answer(call)
        if call.download:
            call.download.seek(0)
            call.download.truncate()
        try:
            while not answer.complete:
                received = self._socket.recv(_BLOCK_BYTES)
                if not received and answer.status and not answer.delimited:
                    break
                if not received:
                    raise ConnectionResetError("the connection was closed before a whole answer had come")
                answer.parser.feed_data(received)
                if call.download and answer.status == 200:
                    _store(answer.body, call.download)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            raise ConnectionError("the answer is not HTTP") from None
        finally:
            del answer.parser  # each refers to the other, and would wait for the garbage collector
        return answer


def _store(blocks: list[bytes], file: IO[bytes]) -> None:
    try:
        file.writelines(blocks)
    except OSError as error:
        raise WarmfleetError(f"Cannot store the download: {error.strerror}.") from None
    blocks.clear()
