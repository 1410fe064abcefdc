"""Where the controller listens, and the addresses by which others reach it and its services."""

import contextlib
import ipaddress
import json
import logging
import socket
from pathlib import Path
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from warmfleet.controller.app import Addresses
from warmfleet.home import Home
from warmfleet.model.errors import InvalidInputError, UnavailableError
from warmfleet.settings import Settings

logger = logging.getLogger(__name__)

_EVERYWHERE = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_BACKLOG = 4096


def listen(home: Home, settings: Settings, *, port_is_known_to_others: bool) -> socket.socket:
    """Open the API's socket. If the settings name no port, take the last one again, where the agents keep trying."""
    host, _, port_text = (settings.listen or "127.0.0.1:0").rpartition(":")
    host, port = host.strip("[]"), int(port_text)
    if not port and (previous := _previous_port(home)):
        try:
            return _bind(host, previous)
        except OSError as error:
            if port_is_known_to_others:
                logger.warning(
                    "Port %d is taken (%s). Replicas that still dial it will be replaced.", previous, error.strerror
                )
    try:
        return _bind(host, port)
    except OverflowError:
        raise InvalidInputError(f"The setting listen names port {port}. Choose one up to 65535.") from None
    except OSError as error:
        raise UnavailableError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Change the setting listen."
        ) from None


def describe(listener: socket.socket, settings: Settings) -> Addresses:
    """Work out the addresses that others must use, and warn if the API is exposed without TLS."""
    host, port = listener.getsockname()[:2]
    secure = settings.tls_cert_file is not None
    advertised = settings.advertise_url and settings.advertise_url.rstrip("/")
    url = f"{'https' if secure else 'http'}://{_bracketed(_EVERYWHERE.get(host, host))}:{port}"
    if not secure and not ipaddress.ip_address(host).is_loopback:
        logger.warning(
            "Listening on %s without TLS: tokens and secrets cross the network in clear. "
            "Set tls_cert_file and tls_key_file.",
            host,
        )
    endpoint_host = settings.endpoint_host or settings.endpoint_listen_host
    if endpoint_host in _EVERYWHERE:
        endpoint_host = urlsplit(advertised or url).hostname or _EVERYWHERE[endpoint_host]
    # A certificate names the advertised host, and seldom loopback.
    return Addresses(
        advertised if secure and advertised else url, advertised or url, _bracketed(endpoint_host), _authority(settings)
    )


def _authority(settings: Settings) -> str | None:
    """Return the certificate that agents and balancers must trust, if the system's authorities will not do."""
    if (settings.tls_cert_file is None) != (settings.tls_key_file is None):
        raise InvalidInputError("TLS needs both tls_cert_file and tls_key_file. Set the other one too.")
    path = settings.ca_file or settings.tls_cert_file
    if path is None:
        return None
    try:
        pem = Path(path).read_text()
        first = x509.load_pem_x509_certificate(pem.encode())
    except (OSError, ValueError):
        raise InvalidInputError(
            f"{path} is not a readable PEM certificate. Correct tls_cert_file or ca_file."
        ) from None
    if settings.ca_file:
        return pem
    # Only the certificate: the same file may hold its key.
    return first.public_bytes(Encoding.PEM).decode() if first.issuer == first.subject else None


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host and not host.startswith("[") else host


def _bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=_BACKLOG)


def _previous_port(home: Home) -> int | None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return int(json.loads(home.address.read_text())["port"])
    return None
