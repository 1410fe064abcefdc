"""The token and TLS."""

import ssl

import pytest

from tests.balancer.certificates import self_signed
from warmfleet.model.balancer_protocol import PortAccess

TOKEN = "marker-7f3a"


def trusting(cert):
    return ssl.create_default_context(cadata=cert)


@pytest.mark.parametrize("header", [None, "", "Bearer", "Bearer wrong", f"Basic {TOKEN}", TOKEN, "Bearer caf\xe9"])
def test_a_request_without_the_token_reaches_nothing_and_wakes_nothing(rig, replica, header):
    rig.configure(replica.serve(), preview_routes=[replica.route()], auth_token=TOKEN)
    for port in (rig.port, rig.preview_port):
        response = rig.fetch(headers={} if header is None else {"Authorization": header}, port=port)
        assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert (replica.connections, rig.proxy.main.meter.requests) == (0, 0)


def test_the_token_goes_no_further_than_the_balancer(rig, replica):
    rig.configure(replica.serve(), auth_token=TOKEN)
    assert rig.fetch(headers={"Authorization": f"bearer {TOKEN}"}).status == 200
    assert replica.requests[0][0].values("authorization") == []
    assert rig.fetch(path=f"/{TOKEN}?key=other-secret").status == 401
    assert "GET /*** got 401" in rig.log
    assert "other-secret" not in rig.log


def test_each_port_takes_only_its_own_token_and_neither_is_logged(rig, replica):
    newer = f"{TOKEN}-newer"
    preview = {"preview_routes": [replica.route()], "preview_access": PortAccess(auth_token=newer)}
    rig.configure(replica.serve(), auth_token=TOKEN, **preview)
    statuses = [
        rig.fetch(path=f"/{token}", headers={"Authorization": f"Bearer {token}"}, port=port).status
        for port in (rig.port, rig.preview_port)
        for token in (TOKEN, newer)
    ]
    assert statuses == [200, 401, 401, 200]
    assert "marker" not in rig.log
    assert "newer" not in rig.log


def test_each_port_shows_its_own_certificate(rig, replica):
    (cert, key), (newer_cert, newer_key) = self_signed(), self_signed()
    live = {"preview_routes": [replica.route()], "tls_cert_pem": cert, "tls_key_pem": key}
    rig.configure(replica.serve(), **live, preview_access=PortAccess(tls_cert_pem=newer_cert, tls_key_pem=newer_key))
    assert rig.fetch(tls=trusting(cert)).status == 200
    assert rig.fetch(tls=trusting(newer_cert), port=rig.preview_port).status == 200

    rig.configure(replica, **live, preview_access=PortAccess(tls_cert_pem=newer_cert, tls_key_pem=key))
    assert rig.listeners.problem.startswith("On the preview endpoint")
    assert rig.fetch(tls=trusting(cert)).status == 200


def test_without_a_token_the_replica_gets_the_header(rig, replica):
    replica.serve()
    rig.fetch(headers={"Authorization": "Bearer its-own"})
    assert replica.requests[0][0].values("authorization") == [b"Bearer its-own"]


def test_a_request_from_before_the_first_configuration_is_checked_by_it(rig):
    client = rig.begin()
    rig.configure(rig.replica().serve(), auth_token=TOKEN)
    assert client.head().status == 401


def test_a_clear_request_from_before_the_first_configuration_is_dropped_under_tls(rig):
    client = rig.begin()
    cert, key = self_signed()
    replica = rig.replica().serve()
    rig.configure(replica, tls_cert_pem=cert, tls_key_pem=key)
    assert client.ended()
    assert replica.connections == 0


def test_tls_is_turned_on_renewed_and_turned_off_on_the_same_ports(rig, replica):
    replica.serve()
    clear = rig.begin()
    clear.body(clear.head())
    for cert, key in (self_signed(), self_signed()):
        rig.configure(replica, preview_routes=[replica.route()], tls_cert_pem=cert, tls_key_pem=key)
        for port in (rig.port, rig.preview_port):
            assert rig.fetch("POST", body=bytes(3_000_000), port=port, tls=trusting(cert)).status == 200
    assert replica.requests[-1][0].values("x-forwarded-proto") == [b"https"]
    clear.send(b"GET / HTTP/1.1\r\nHost: api\r\n\r\n")
    assert clear.head().status == 400
    rig.configure(replica)
    assert rig.fetch().status == 200


@pytest.mark.parametrize("fault", ["garbage", "another key", "passphrase", "no key"])
def test_an_unusable_key_is_reported_and_nothing_is_served_in_clear(rig, replica, fault):
    replica.serve()
    cert, key = self_signed(b"phrase" if fault == "passphrase" else None)
    key = {"garbage": "marker", "another key": self_signed()[1], "no key": None}.get(fault, key)
    rig.configure(replica, tls_cert_pem=cert, tls_key_pem=key)
    assert "service.tls" in rig.listeners.problem
    assert "marker" not in rig.listeners.problem
    assert rig.begin().ended()
    assert replica.connections == 0


def test_a_bad_renewal_keeps_the_last_good_certificate(rig, replica):
    cert, key = self_signed()
    rig.configure(replica.serve(), tls_cert_pem=cert, tls_key_pem=key)
    rig.configure(replica, tls_cert_pem=self_signed()[0], tls_key_pem=key)
    assert rig.listeners.problem
    assert rig.fetch(tls=trusting(cert)).status == 200
