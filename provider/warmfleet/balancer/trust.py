"""Tell which clients are proxies whose word on the original request is passed on."""

import functools
import ipaddress
from collections.abc import Callable, Iterable

_REMEMBERED_ADDRESSES = 1024


def trusting(networks: Iterable[str]) -> Callable[[str | None], bool]:
    """Return a test of whether a client's address is in one of the networks."""
    trusted = [ipaddress.ip_network(network) for network in networks]

    # Parsing an address for each request would cost about as much as rewriting its head does.
    @functools.lru_cache(_REMEMBERED_ADDRESSES)
    def is_trusted(client: str | None) -> bool:
        if not (trusted and client):
            return False
        address = ipaddress.ip_address(client)
        # A socket that listens on `::` reports an IPv4 client as `::ffff:192.0.2.1`.
        address = getattr(address, "ipv4_mapped", None) or address
        return any(address in network for network in trusted)

    return is_trusted
