"""Check that an agent on another machine could safely connect to the controller's advertised address."""

import ipaddress
import socket
from urllib.parse import urlsplit

from warmfleet.model.errors import SpecError

_Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_PRIVATE_NETWORKS = [
    ipaddress.ip_network(network)
    for network in ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7")
]
_PRIVATE_SUFFIXES = (".svc", ".local", ".internal")


def check_controller_url(url: str, backend: str, allow_plain_http: bool) -> None:
    """Raise `SpecError` for an address that no replica could reach, or that would show secrets to the internet."""
    parts = urlsplit(url)
    host = (parts.hostname or "localhost").rstrip(".")
    address = _parse(host)
    if f".{host}".endswith(".localhost") or (address is not None and _only_this_machine(address)):
        raise SpecError(
            f"resources.infra: replicas on {backend} could never reach the controller at {url}. Set "
            "WARMFLEET_ADVERTISE_URL to an address that they can reach and WARMFLEET_LISTEN to match, then restart it."
        )
    if parts.scheme == "http" and not allow_plain_http and not _is_private(host):
        raise SpecError(
            f"resources.infra: replicas on {backend} would fetch their secrets from {url}, over plain HTTP to an "
            "address that may be public. Give the controller tls_cert_file, tls_key_file and an https address, or "
            f"set {backend}.allow_plain_http if that network is yours."
        )


def _parse(host: str) -> _Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _only_this_machine(address: _Address) -> bool:
    return address.is_loopback or address.is_unspecified or address.is_link_local


def _is_private(host: str) -> bool:
    if (address := _parse(host)) is not None:
        return any(address in network for network in _PRIVATE_NETWORKS)
    if "." not in host or host.endswith(_PRIVATE_SUFFIXES):
        return True
    try:
        return all(_is_private(str(found[4][0])) for found in socket.getaddrinfo(host, None))
    except (OSError, UnicodeError):
        return False
