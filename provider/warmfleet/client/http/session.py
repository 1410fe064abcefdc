"""A `requests` session that holds one kept-alive connection to one controller.

Importing `requests` takes longer than a short job, so only a process that makes a `Client` imports this module.
"""

import contextlib
import http.client
import os
import ssl
from typing import IO, Any

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.structures import CaseInsensitiveDict
from urllib3.connection import HTTPConnection, HTTPSConnection

from warmfleet.client.http.target import Target
from warmfleet.client.http.wire import Call
from warmfleet.model.errors import WarmfleetError
from warmfleet.model.limits import KIB

_BLOCK_BYTES = 64 * KIB


class ControllerSession(requests.Session):
    """Sends calls to a target, one at a time.

    It follows no redirect and sends no cookie. It reads neither proxy variables, nor `.netrc`, nor a variable that
    names a CA bundle: the target alone says whom to trust and which proxy to use.
    """

    def __init__(self, target: Target, connect_seconds: float) -> None:
        super().__init__()
        self.trust_env = False
        self.proxies = {"all": target.proxy} if target.proxy else {}
        adapter = _TargetAdapter(target, connect_seconds)
        self.mount("http://", adapter)
        self.mount("https://", adapter)
        self._target = target
        self._connection: HTTPConnection | None = None

    @property
    def connected(self) -> bool:
        """Whether the connection of the last call is still open, as far as this side can tell."""
        return self._connection is not None and self._connection.is_connected

    def exchange(self, call: Call[Any], controller_id: str | None, timeout: float) -> tuple[int, bytes]:
        """Send a call, and return the answer's status and body. A successful download goes to its file instead.

        :param timeout: how long the controller may be silent.
        :raises OSError: if no whole answer arrives.
        """
        request = self._prepare(call, controller_id)
        try:
            with self.send(request, stream=True, timeout=timeout, proxies=self.proxies) as response:
                self._connection = response.raw.connection
                if call.download and response.status_code == 200:
                    _download(response, call.download)
                    return response.status_code, b""
                return response.status_code, b"".join(response.iter_content(_BLOCK_BYTES))
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise _network_error(error) from None

    def get_redirect_target(self, resp: requests.Response) -> None:
        """Treat a redirect as any other answer, so that the token goes to no other address."""

    def _prepare(self, call: Call[Any], controller_id: str | None) -> requests.PreparedRequest:
        # A call's path is already encoded. `prepare_request` would encode it again, and would merge settings that this
        # session never has, at a cost that shows in a short job.
        request = requests.PreparedRequest()
        request.method, request.url, request.body = call.method, self._target.url + call.path, call.body
        request.headers = CaseInsensitiveDict(self._target.headers_for(call, controller_id))
        if call.upload:
            request.headers["content-length"] = str(call.upload.seek(0, os.SEEK_END))
            call.upload.seek(0)
            request.body = call.upload  # type: ignore[assignment]  # `prepare_body` also leaves a file here
        elif call.body:
            request.headers["content-length"] = str(len(call.body))
        return request


class _FinalResponse(http.client.HTTPResponse):
    """Skips every interim answer, such as a proxy's 103, where `http.client` skips only 100."""

    def begin(self) -> None:
        super().begin()
        while self.status < 200:
            self.headers = None  # type: ignore[assignment]  # else `begin` takes the answer for read
            super().begin()


class _PlainConnection(HTTPConnection):
    response_class = _FinalResponse

    def __init__(self, *args: Any, connect_seconds: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._connect_seconds = connect_seconds

    def connect(self) -> None:
        # Not urllib3's own connect timeout, which also limits the sending of a body and is too short for an upload.
        silence, self.timeout = self.timeout, self._connect_seconds
        assert isinstance(silence, int | float)
        super().connect()
        self.timeout = silence
        self.sock.settimeout(silence)


class _TlsConnection(_PlainConnection, HTTPSConnection):
    def request(self, *args: Any, **kwargs: Any) -> None:
        # A refusal, such as that of too large a file, can arrive before all is sent. urllib3 goes on to read it after a
        # broken pipe, but not after this form of one.
        with contextlib.suppress(ssl.SSLEOFError):
            super().request(*args, **kwargs)


class _TargetAdapter(HTTPAdapter):
    """Sends every request through one connection pool, which uses the target's TLS context."""

    def __init__(self, target: Target, connect_seconds: float) -> None:
        super().__init__(pool_maxsize=1)
        manager = self.proxy_manager_for(target.proxy) if target.proxy else self.poolmanager
        self._pool: urllib3.HTTPConnectionPool = manager.connection_from_url(
            target.url, {"ssl_context": target.tls, "blocksize": _BLOCK_BYTES}
        )
        self._pool.ConnectionCls = _TlsConnection if self._pool.scheme == "https" else _PlainConnection
        self._pool.conn_kw["connect_seconds"] = connect_seconds

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> urllib3.HTTPConnectionPool:
        return self._pool

    def cert_verify(self, *args: Any, **kwargs: Any) -> None:
        """Leave verification to the TLS context. `requests` would add all of certifi's authorities to it."""

    def close(self) -> None:
        self._pool.close()


def _download(response: requests.Response, file: IO[bytes]) -> None:
    file.seek(0)
    file.truncate()
    for block in response.iter_content(_BLOCK_BYTES):
        try:
            file.write(block)
        except OSError as error:
            raise WarmfleetError(f"Cannot store the download: {error.strerror}.") from None


def _network_error(error: Exception) -> OSError:
    """Return the error of the socket, which `requests` and urllib3 wrap in several layers of their own."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, http.client.RemoteDisconnected | http.client.IncompleteRead):
            return ConnectionResetError("the connection was closed before a whole answer had come")
        if isinstance(cause, http.client.HTTPException):
            return ConnectionError("the answer is not HTTP")
        if isinstance(cause, OSError) and not isinstance(cause, requests.RequestException):
            return cause
        cause = cause.__context__
    return ConnectionError(str(error))
