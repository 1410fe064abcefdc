"""Which controller to ask, with which token, and how to name it in an error."""

import os
import ssl
from dataclasses import dataclass, field
from urllib.parse import SplitResult, urlsplit

from warmfleet.client import embedded
from warmfleet.home import Home
from warmfleet.model.base import API_VERSION, API_VERSION_HEADER
from warmfleet.model.errors import (
    AuthenticationError,
    InvalidInputError,
    NotFoundError,
    UnavailableError,
    WarmfleetError,
)


class NotRunningError(UnavailableError):
    """No controller runs on this machine, and the client was told not to start one."""


@dataclass(frozen=True)
class Target:
    url: str
    tls: ssl.SSLContext | None
    headers: dict[str, str] = field(repr=False)


class Locator:
    """Reads the environment once, and the state folder whenever a new connection is needed."""

    def __init__(
        self,
        url: str | None,
        token: str | None,
        ca_file: str | os.PathLike[str] | None,
        allow_embedded: bool,
        start_embedded: bool,
        label: str | None,
    ) -> None:
        self._label = label
        self._home = Home.locate()
        self._start_embedded = start_embedded
        usual_url = os.environ.get("WARMFLEET_URL", "").strip().rstrip("/")
        self._url = (url or usual_url).strip().rstrip("/")
        # That token is for that address. Whoever can edit a connection must not be able to send it elsewhere.
        is_usual = self._url == usual_url or not (usual_url or label)
        self._token = token or (os.environ.get("WARMFLEET_TOKEN") if self._url and is_usual else None)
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

    @property
    def embedded(self) -> bool:
        return not self._url

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for clients that can share connections."""
        return self._url or (self._home, self._start_embedded), self._token, self._ca_file

    @property
    def who(self) -> str:
        who = f"the controller at {self._url}" if self._url else f"the embedded controller in {self._home.path}"
        return f"{who} ({self._label})" if self._label else who

    def resolve(self) -> Target:
        """Blocks while the embedded controller starts."""
        url = self._last_url = self._url or self._embedded_url()
        headers = {API_VERSION_HEADER: str(API_VERSION), "authorization": f"Bearer {self._find_token()}"}
        return Target(url, self._tls_context() if url.lower().startswith("https:") else None, headers)

    def explain(self, error: WarmfleetError) -> WarmfleetError:
        """Add what only this side knows. It may read the state folder."""
        if isinstance(error, AuthenticationError):
            fix = f"the password of {self._label}" if self._label and self._url else "the token, or WARMFLEET_TOKEN"
            return AuthenticationError(f"The token was refused by {self.who}. Check {fix}.")
        if isinstance(error, NotFoundError):
            return NotFoundError(f"{error} Asked {self.who}.{self._stranded_fleets()}")
        if isinstance(error, UnavailableError):
            return UnavailableError(f"Gave up on {self.who}: {str(error).rstrip('.')}. {self._outage_fix()}")
        return WarmfleetError(f"{error} Asked {self.who}.") if type(error) is WarmfleetError else error

    def untrusted(self, error: ssl.SSLCertVerificationError) -> WarmfleetError:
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
            # It has answered before, so its supervisor may be about to bring it back.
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
        """The state folder's token goes to no other controller than its own."""
        if not self._url:
            return True
        address = embedded.last_address(self._home)
        return address is not None and address.url.rstrip("/") == self._url

    def _tls_context(self) -> ssl.SSLContext:
        if self._tls is None:
            ca_file = self._ca_file or (embedded.ca_file(self._home) if self._is_local() else None)
            try:
                self._tls = ssl.create_default_context(cafile=ca_file)
            except OSError as error:
                raise InvalidInputError(f"Cannot read a PEM certificate from {ca_file}: {error.strerror}.") from None
            # From Python 3.13 on, this would refuse an authority made with a plain `openssl req -x509`.
            self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return self._tls

    def _stranded_fleets(self) -> str:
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


def _is_plain(parts: SplitResult) -> bool:
    extras = "@" in parts.netloc or parts.query or parts.fragment
    return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and not extras
