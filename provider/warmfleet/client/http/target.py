"""Decide which controller a client calls and with which token, and name that controller in errors."""

import os
import ssl
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import SplitResult, urlsplit

from warmfleet.client import embedded
from warmfleet.client.http.wire import Call
from warmfleet.home import Home
from warmfleet.model.base import API_VERSION, API_VERSION_HEADER, CONTROLLER_HEADER
from warmfleet.model.errors import (
    AuthenticationError,
    InvalidInputError,
    NotFoundError,
    UnavailableError,
    WarmfleetError,
)
from warmfleet.tls import client_context

CONNECT_SECONDS = 10


class NotRunningError(UnavailableError):
    """No controller runs on this machine, and the client was told not to start one."""


@dataclass(frozen=True)
class Target:
    """Where and how to connect, with the headers that every request carries."""

    url: str
    tls: ssl.SSLContext | None
    headers: dict[str, str] = field(repr=False)
    proxy: str | None = field(repr=False)

    def headers_for(self, call: Call[Any], controller_id: str | None) -> dict[str, str]:
        """Return the headers of a call. With a `controller_id`, any other controller refuses it."""
        headers = dict(self.headers)
        if controller_id:
            headers[CONTROLLER_HEADER] = controller_id
        if call.upload:
            headers["content-type"] = "application/octet-stream"
        elif call.method == "POST":
            headers["content-type"] = "application/json"
        return headers


class Locator:
    """Turns a client's arguments into a `Target`.

    It reads the environment once. It reads the state folder whenever a new connection is needed, because an embedded
    controller's address and token can change.
    """

    def __init__(
        self,
        url: str | None,
        token: str | None,
        ca_file: str | os.PathLike[str] | None,
        allow_embedded: bool,
        start_embedded: bool,
        label: str | None,
        use_proxy: bool,
    ) -> None:
        self._label = label
        self._home = Home.locate()
        self._start_embedded = start_embedded
        environment_url = os.environ.get("WARMFLEET_URL", "").strip().rstrip("/")
        self._url = (url or environment_url).strip().rstrip("/")
        # WARMFLEET_TOKEN is for WARMFLEET_URL. Whoever can edit a connection must not be able to send it elsewhere.
        may_use_environment_token = self._url == environment_url or not (environment_url or label)
        self._token = token or (os.environ.get("WARMFLEET_TOKEN") if self._url and may_use_environment_token else None)
        self._ca_file = os.fspath(ca_file) if ca_file else os.environ.get("WARMFLEET_CA_FILE")
        self._tls: ssl.SSLContext | None = None
        self._last_url: str | None = None
        if self._url:
            _check_url(self._url, label)
        elif not allow_embedded:
            raise InvalidInputError(
                "No controller is configured, and an embedded one is not allowed here. Add a Warmfleet connection or "
                "set WARMFLEET_URL; if all tasks run on one machine, set `[warmfleet] allow_embedded` instead."
            )
        self._proxy = _proxy_for(self._url) if use_proxy and self._url else None

    @property
    def embedded(self) -> bool:
        """Whether the client has no URL, and so uses the embedded controller."""
        return not self._url

    @property
    def key(self) -> tuple[object, ...]:
        """A value that is equal for clients that can share connections."""
        return self._url or (self._home, self._start_embedded), self._token, self._ca_file, self._proxy

    @property
    def who(self) -> str:
        """The controller's description in an error message."""
        who = f"the controller at {self._url}" if self._url else f"the embedded controller in {self._home.path}"
        return f"{who} ({self._label})" if self._label else who

    def resolve(self) -> Target:
        """Return the target as it is now. This blocks while the embedded controller starts."""
        url = self._last_url = self._url or self._embedded_url()
        headers = {API_VERSION_HEADER: str(API_VERSION), "authorization": f"Bearer {self._find_token()}"}
        return Target(url, self._tls_context() if url.lower().startswith("https:") else None, headers, self._proxy)

    def explain(self, error: WarmfleetError) -> WarmfleetError:
        """Return an error with the controller's name and the likely fix added. This may read the state folder."""
        if isinstance(error, AuthenticationError):
            fix = f"the password of {self._label}" if self._label and self._url else "the token, or WARMFLEET_TOKEN"
            return AuthenticationError(f"The token was refused by {self.who}. Check {fix}.")
        if isinstance(error, NotFoundError):
            return NotFoundError(f"{error} Asked {self.who}.{self._embedded_fleets_hint()}")
        if isinstance(error, UnavailableError):
            return UnavailableError(f"Gave up on {self.who}: {str(error).rstrip('.')}. {self._outage_fix()}")
        return WarmfleetError(f"{error} Asked {self.who}.") if type(error) is WarmfleetError else error

    def untrusted(self, error: ssl.SSLCertVerificationError) -> WarmfleetError:
        """Return the error for a certificate that failed verification."""
        return InvalidInputError(
            f"The certificate of {self.who} is not trusted: {getattr(error, 'verify_message', error)}. "
            "Check the address, and give the certificate of its authority as `ca_file` or WARMFLEET_CA_FILE."
        )

    def _outage_fix(self) -> str:
        if self._url:
            return "Check the address, and that the controller is running."
        return "`warmfleet controller logs` may show why."

    def _embedded_url(self) -> str:
        if self._start_embedded:
            return embedded.ensure_running(self._home).url
        if address := embedded.running(self._home):
            return address.url
        if self._last_url:
            # The controller has answered before, so its supervisor may be about to bring it back.
            raise ConnectionRefusedError("it is not running")
        raise NotRunningError(
            f"No controller is running in {self._home.path}. Start one with `warmfleet controller start`, "
            "or set WARMFLEET_URL."
        )

    def _find_token(self) -> str:
        token = (self._token or (embedded.token(self._home) if self._is_local() else "")).strip()
        if not token:
            fix = f"Put it in the password of {self._label}" if self._label else "Pass it, or set WARMFLEET_TOKEN"
            raise AuthenticationError(f"There is no token for {self.who}. {fix}.")
        if not (token.isascii() and token.isprintable()):
            raise AuthenticationError(f"The token for {self.who} holds characters that no token has. Copy it again.")
        return token

    def _is_local(self) -> bool:
        """Return whether the controller is the state folder's own. The folder's token goes to no other controller."""
        if not self._url:
            return True
        address = embedded.last_address(self._home)
        return address is not None and address.url.rstrip("/") == self._url

    def _tls_context(self) -> ssl.SSLContext:
        if self._tls is None:
            ca_file = self._ca_file or (embedded.ca_file(self._home) if self._is_local() else None)
            try:
                self._tls = client_context(ca_file)
            except OSError as error:
                raise InvalidInputError(f"Cannot read a PEM certificate from {ca_file}: {error.strerror}.") from None
        return self._tls

    def _embedded_fleets_hint(self) -> str:
        """Return a hint for a user whose fleets are on the embedded controller, while a URL names another."""
        count = 0 if self._is_local() else embedded.stored_fleets(self._home)
        if not count:
            return ""
        return (
            f" The embedded controller in {self._home.path} still holds {count} fleet{'s' * (count > 1)}, which this "
            "one does not know. To see them, run `warmfleet pool status` and `warmfleet serve status` without "
            "WARMFLEET_URL."
        )


def _check_url(url: str, label: str | None) -> None:
    try:
        parts = urlsplit(url)
        valid = _is_plain(parts) and url.isascii() and url.isprintable() and " " not in url
    except ValueError:
        valid = False
    if not valid:
        # The address is not quoted, for it may hold a password.
        raise InvalidInputError(
            f"The controller's address{f' in {label}' if label else ''} must look like https://host:port, "
            "with no user, password or query. The token is given apart from it."
        )


def _proxy_for(url: str) -> str | None:
    """Return the proxy that the usual variables, such as HTTPS_PROXY and NO_PROXY, choose for an address."""
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    proxy = getproxies().get(parts.scheme)
    if not proxy or proxy_bypass(parts.netloc):
        return None
    if not proxy.lower().startswith(("http://", "https://")):
        # The value is not quoted, for it may hold a password.
        raise InvalidInputError(f"{parts.scheme.upper()}_PROXY must look like http://host:port.")
    return proxy


def _is_plain(parts: SplitResult) -> bool:
    extras = "@" in parts.netloc or parts.query or parts.fragment
    return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and not extras
