"""Send calls over kept-alive connections, and retry them.

It uses `http.client`: a call through `requests` costs five times as much, which is half the time of a short job.
"""

import contextlib
import http.client
import os
import ssl
import time
from collections import deque
from typing import Any
from urllib.parse import urlsplit

from warmfleet.client.pacing import Backoff, Deadline
from warmfleet.client.target import Locator, Target
from warmfleet.client.wire import Call, T, parse_answer, parse_error
from warmfleet.model.base import CONTROLLER_HEADER
from warmfleet.model.errors import AuthenticationError, UnavailableError, WarmfleetError

_BLOCK_BYTES = 256 * 1024
_CONNECT_SECONDS = 10
_MOST_IDLE_CONNECTIONS = 32


class _Connection:
    def __init__(self, target: Target, timeout: float) -> None:
        parts = urlsplit(target.url)
        self.headers = target.headers
        self.prefix = parts.path.rstrip("/")
        self.http = (
            http.client.HTTPSConnection(parts.netloc, timeout=timeout, context=target.tls, blocksize=_BLOCK_BYTES)
            if target.tls
            else http.client.HTTPConnection(parts.netloc, timeout=timeout, blocksize=_BLOCK_BYTES)
        )

    def exchange(self, call: Call[Any], controller_id: str | None, timeout: float) -> tuple[int, bytes]:
        headers = dict(self.headers)
        if controller_id:
            headers[CONTROLLER_HEADER] = controller_id
        if call.upload:
            headers["content-type"] = "application/octet-stream"
            headers["content-length"] = str(call.upload.seek(0, os.SEEK_END))
            call.upload.seek(0)
        elif call.body:
            headers["content-type"] = "application/json"
        if self.http.sock is None:
            self.http.connect()
        self.http.sock.settimeout(timeout)
        # A refusal, such as that of too large a file, can arrive before all is sent.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
            self.http.request(call.method, self.prefix + call.path, call.upload or call.body, headers)
        with self.http.getresponse() as response:
            if not (call.download and response.status == 200):
                return response.status, response.read()
            call.download.seek(0)
            call.download.truncate()
            while block := response.read(_BLOCK_BYTES):
                try:
                    call.download.write(block)
                except OSError as error:
                    raise WarmfleetError(f"Cannot store the download: {error.strerror}.") from None
            if response.length:
                raise http.client.IncompleteRead(b"", response.length)
            return response.status, b""


class Transport:
    """It takes no lock, so neither a thread nor a fork can leave it stuck."""

    def __init__(self, locator: Locator, retry_seconds: float, request_timeout: float) -> None:
        self.locator = locator
        self._retry_seconds = retry_seconds
        self._request_timeout = request_timeout
        self._idle: deque[_Connection] = deque()
        self._pid = os.getpid()

    def send(self, call: Call[T], controller_id: str | None = None, deadline: Deadline | None = None) -> T:
        backoff = None
        while True:
            connection = self._take_idle()
            try:
                status, body = self._exchange(connection, call, call.controller_id or controller_id)
            except ssl.SSLCertVerificationError as cause:
                raise self.locator.untrusted(cause) from None
            except (OSError, http.client.HTTPException) as cause:
                error: WarmfleetError = UnavailableError(getattr(cause, "strerror", None) or str(cause) or repr(cause))
                outdated = not isinstance(cause, TimeoutError)
            else:
                if status < 300:
                    return parse_answer(call, body, self.locator.who)
                error = parse_error(call, status, body)
                outdated = isinstance(error, AuthenticationError)
            if connection and outdated:
                # The controller has closed its idle connections, or their token has been rotated.
                self.close()
            elif isinstance(error, UnavailableError):
                backoff = backoff or Backoff(self._retry_seconds, deadline)
                if (pause := backoff.pause()) is None:
                    raise self.locator.explain(error)
                time.sleep(pause)
            else:
                raise self.locator.explain(error)
            call = call.repeated()

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().http.close()

    def _take_idle(self) -> _Connection | None:
        if self._pid != os.getpid():
            # Closing a copy of a descriptor leaves the parent's connection open.
            self.close()
            self._pid = os.getpid()
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _exchange(self, idle: _Connection | None, call: Call[Any], controller_id: str | None) -> tuple[int, bytes]:
        connection = idle or _Connection(self.locator.resolve(), min(_CONNECT_SECONDS, self._request_timeout))
        reusable = False
        try:
            status, body = connection.exchange(call, controller_id, self._request_timeout + call.wait)
            reusable = connection.http.sock is not None and (status < 300 or not (call.upload or status == 401))
            return status, body
        finally:
            if reusable and len(self._idle) < _MOST_IDLE_CONNECTIONS:
                self._idle.append(connection)
            else:
                connection.http.close()

    def __del__(self) -> None:
        self.close()
