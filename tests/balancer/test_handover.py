"""A balancer that leaves, while others take over its clients."""

import asyncio
import contextlib
import socket
import sys

import pytest

from tests.balancer.rig import OK, Wire
from tests.support.waiting import wait_until
from warmfleet.balancer.server import hand_over

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only a pod hands over")


def leave(rig, seconds):
    async def begin():
        return asyncio.create_task(hand_over(rig.proxy, rig.listeners, seconds))

    leaving = rig.on_loop(begin)
    wait_until(lambda: rig.proxy.leaving)
    return leaving


def refuses(rig):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", rig.port)) != 0


def test_it_still_takes_connections_and_ends_each_after_one_response(rig, replica):
    leave(rig, 600)
    client = rig.begin()
    served = replica.accept()
    served.head()
    served.send(OK)
    head = client.head()
    assert (head.values("connection"), client.body(head), client.head()) == ([b"close"], b"ok", None)


def test_it_stays_until_a_slow_client_has_its_whole_response(rig, replica):
    body = b"x" * 50_000
    narrow = socket.socket()
    narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
    narrow.connect(("127.0.0.1", rig.port))
    with contextlib.closing(Wire(narrow)) as client:
        client.send(b"GET / HTTP/1.1\r\nHost: api\r\n\r\n")
        served = replica.accept()
        served.head()
        served.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        wait_until(lambda: not rig.proxy.busy, what="the response to be written")
        leaving = leave(rig, 0)
        wait_until(lambda: refuses(rig), what="the port to close")
        assert not rig.on_loop(leaving.done)
        assert client.body(client.head()) == body
        wait_until(leaving.done, what="the balancer to finish")
