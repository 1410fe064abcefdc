"""Send calls over a pool of kept-alive connections, and retry them."""

import contextlib
import os
import ssl
import time
from collections import deque
from typing import Any

from warmfleet.client.connection import Connection
from warmfleet.client.pacing import Backoff, Deadline
from warmfleet.client.target import Locator
from warmfleet.client.wire import Call, T, parse_answer, parse_error
from warmfleet.model.errors import AuthenticationError, UnavailableError, WarmfleetError

_CONNECT_SECONDS = 10
_MOST_IDLE_CONNECTIONS = 32


class Transport:
    """It takes no lock, so neither a thread nor a fork can leave it stuck."""

    def __init__(self, locator: Locator, retry_seconds: float, request_timeout: float) -> None:
        self.locator = locator
        self._retry_seconds = retry_seconds
        self._request_timeout = request_timeout
        self._idle: deque[Connection] = deque()
        self._pid = os.getpid()

    def send(self, call: Call[T], controller_id: str | None = None, deadline: Deadline | None = None) -> T:
        backoff = None
        while True:
            connection = self._take_idle()
            try:
                status, body = self._exchange(connection, call, call.expected_controller(controller_id))
            except ssl.SSLCertVerificationError as cause:
                raise self.locator.untrusted(cause) from None
            except OSError as cause:
                error: WarmfleetError = UnavailableError(cause.strerror or str(cause))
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
                self._idle.pop().close()

    def _take_idle(self) -> Connection | None:
        if self._pid != os.getpid():
            # Closing a copy of a descriptor leaves the parent's connection open.
            self.close()
            self._pid = os.getpid()
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _exchange(self, idle: Connection | None, call: Call[Any], controller_id: str | None) -> tuple[int, bytes]:
        connection = idle or Connection(self.locator.resolve(), min(_CONNECT_SECONDS, self._request_timeout))
        reusable = False
        try:
            status, body = connection.exchange(call, controller_id, self._request_timeout + call.wait)
            reusable = connection.reusable and status != 401
            return status, body
        finally:
            if reusable and len(self._idle) < _MOST_IDLE_CONNECTIONS:
                self._idle.append(connection)
            else:
                connection.close()

    def __del__(self) -> None:
        self.close()
