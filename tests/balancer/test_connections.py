"""The limit on clients' connections."""

import socket
import ssl

import pytest

from tests.balancer.certificates import self_signed
from tests.balancer.rig import OK, Wire
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def _three_connections(rig, monkeypatch):
    rig.clients.limit = 3
    monkeypatch.setattr("warmfleet.balancer.clients._QUIET_SECONDS", 0.3)


def answered(client):
    head = client.head()
    client.body(head)
    return head.status == 200


@pytest.mark.parametrize("tls", [False, True])
def test_silent_connections_make_room_before_a_client_that_is_between_requests(rig, replica, tls):
    replica.serve()
    if tls:
        cert, key = self_signed()
        rig.configure(replica, tls_cert_pem=cert, tls_key_pem=key)
        rig.trust = ssl.create_default_context(cadata=cert)
    regular = rig.begin()
    assert answered(regular)
    silent = [Wire(socket.create_connection(("127.0.0.1", rig.port))) for _ in range(5)]
    assert answered(rig.begin())
    regular.send(b"GET / HTTP/1.1\r\nHost: api\r\n\r\n")
    assert answered(regular)
    assert [wire.readable() for wire in silent] == [True, True, True, True, False]
    assert "Closed an idle connection" in rig.log
    for wire in silent:
        wire.close()


def test_the_client_that_has_been_idle_longest_makes_room(rig, replica):
    replica.serve()
    clients = []
    for _ in range(4):
        clients.append(rig.begin())
        assert answered(clients[-1])
    assert [client.readable() for client in clients] == [True, False, False, False]


def test_a_new_client_waits_visibly_while_every_connection_is_in_use(rig, replica):
    busy = [(rig.begin(), replica.accept()) for _ in range(3)]
    waiting = rig.begin()
    assert "3 connections in use" in wait_until(lambda: rig.listeners.problem)
    for client, upstream in busy:
        upstream.head()
        upstream.send(OK.replace(b"\r\n\r\n", b"\r\nConnection: close\r\n\r\n"))
        assert answered(client)
    replica.serve()
    assert answered(waiting)
    assert rig.listeners.problem is None
