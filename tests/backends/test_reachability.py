import socket

import pytest

from warmfleet.backends.reachability import check_controller_url
from warmfleet.model.errors import SpecError

NAMES = {"office.example": ["10.1.2.3"], "mixed.example": ["10.1.2.3", "203.0.113.7"]}


@pytest.fixture(autouse=True)
def _no_real_lookups(monkeypatch):
    def resolve(host, port):
        if host not in NAMES:
            raise socket.gaierror
        return [(None, None, None, "", (address, 0)) for address in NAMES[host]]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)


@pytest.mark.parametrize("host", ["127.0.0.1", "127.3.2.1", "localhost", "a.localhost.", "[::1]", "0.0.0.0", "[::]"])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_an_address_of_this_machine_alone_is_refused(scheme, host):
    with pytest.raises(SpecError, match="WARMFLEET_ADVERTISE_URL"):
        check_controller_url(f"{scheme}://{host}:80", "skypilot", allow_plain_http=True)


@pytest.mark.parametrize("host", ["203.0.113.7", "[2001:db8::1]", "mixed.example", "unknown.example"])
def test_a_public_address_needs_tls_or_permission(host):
    with pytest.raises(SpecError, match=r"skypilot\.allow_plain_http"):
        check_controller_url(f"http://{host}", "skypilot", allow_plain_http=False)
    check_controller_url(f"http://{host}", "skypilot", allow_plain_http=True)
    check_controller_url(f"https://{host}", "skypilot", allow_plain_http=False)


@pytest.mark.parametrize(
    "host",
    ["10.0.0.5", "192.168.1.1", "100.64.0.9", "[fd00::1]", "controller", "warmfleet.warmfleet.svc", "office.example"],
)
def test_a_private_address_may_be_plain(host):
    assert check_controller_url(f"http://{host}:80", "kubernetes", allow_plain_http=False) is None
