"""Bodies in motion: events, back-pressure, WebSockets, limits and timeouts."""

import asyncio
import contextlib
import hashlib
import random
import ssl
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.balancer.certificates import self_signed
from tests.balancer.rig import LIMIT_SECONDS, OK

MIB = 1024**2
CHUNKED = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
UPGRADE = ("Connection: keep-alive, Upgrade", "Upgrade: websocket", "Sec-WebSocket-Protocol: chat")


@pytest.fixture(params=["clear", "tls"])
def either_scheme(request, rig, replica):
    if request.param == "tls":
        cert, key = self_signed()
        rig.configure(replica, tls_cert_pem=cert, tls_key_pem=key)
        rig.trust = ssl.create_default_context(cadata=cert)


def open_websocket(rig, replica):
    client = rig.begin("GET", "/socket", *UPGRADE)
    server = replica.accept()
    request = server.head()
    assert (request.values("upgrade"), request.values("sec-websocket-protocol")) == ([b"websocket"], [b"chat"])
    server.send(b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n\x81\x02hi")
    response = client.head()
    assert (response.status, response.values("upgrade")) == (101, [b"websocket"])
    assert client.read(4) == b"\x81\x02hi"
    return client, server


def assert_back_pressure(sender, receiver, size):
    """With the receiver not reading, the sender stalls far short of `size`; then all that it sent arrives."""
    block = random.Random(0).randbytes(16_000)
    digest, sent = hashlib.sha256(), 0
    sender.socket.settimeout(0.3)
    with contextlib.suppress(TimeoutError):
        while sent < size:
            count = sender.socket.send(block)
            digest.update(block[:count])
            sent += count
    sender.socket.settimeout(LIMIT_SECONDS)
    assert sent < size / 4
    assert hashlib.sha256(receiver.read(sent)).digest() == digest.digest()


def test_each_event_arrives_before_the_next_is_sent(rig, replica):
    client = rig.begin()
    server = replica.accept()
    server.head()
    server.send(CHUNKED)
    assert client.head().status == 200
    for number in range(3):
        server.send(b"9\r\ndata: %d\n\n\r\n" % number)
        assert client.chunk() == b"data: %d\n\n" % number


def test_both_bodies_can_flow_at_once(rig, replica):
    client = rig.begin("POST", "/", "Transfer-Encoding: chunked")
    server = replica.accept()
    server.head()
    server.send(CHUNKED)
    client.head()
    for piece in (b"one", b"two", b""):
        for sender, receiver in ((client, server), (server, client)):
            sender.send(b"%x\r\n%b\r\n" % (len(piece), piece))
            assert receiver.chunk() == piece


def test_a_slow_client_slows_the_replica(rig, replica, either_scheme):
    client = rig.begin()
    server = replica.accept()
    server.head()
    server.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\nx" % (400 * MIB))
    client.head()
    client.read(1)
    assert_back_pressure(server, client, 400 * MIB)


def test_a_slow_replica_slows_the_client(rig, replica, either_scheme):
    client = rig.begin("PUT", "/", f"Content-Length: {400 * MIB}")
    server = replica.accept()
    server.head()
    assert_back_pressure(client, server, 400 * MIB)


def test_a_websocket_has_back_pressure_both_ways(rig, replica, either_scheme):
    client, server = open_websocket(rig, replica)
    assert_back_pressure(client, server, 400 * MIB)
    assert_back_pressure(server, client, 400 * MIB)


@pytest.mark.parametrize("leaver", [0, 1], ids=["client", "replica"])
def test_a_websocket_counts_as_in_flight_until_either_end_leaves(rig, replica, either_scheme, leaver):
    ends = open_websocket(rig, replica)
    rig.wait_in_flight({1: 1})
    ends[leaver].send(b"\x88\x00")
    ends[leaver].close()
    assert ends[1 - leaver].read() == b"\x88\x00"
    rig.wait_in_flight({})


def test_a_websocket_library_gets_its_compression_messages_and_close_code(rig):
    async def echo(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_str(await socket.receive_str())
        await socket.close(code=4001)
        return socket

    async def talk():
        async with RawTestServer(echo) as server, aiohttp.ClientSession() as http:
            rig.configure(routes=[{"replica_id": 1, "host": "127.0.0.1", "port": server.port}])
            async with http.ws_connect(f"http://127.0.0.1:{rig.port}", compress=15) as socket:
                await socket.send_str("word " * 100_000)
                return socket.compress, await socket.receive_str(), (await socket.receive()).data

    assert asyncio.run(talk()) == (15, "word " * 100_000, 4001)


def test_a_quiet_websocket_outlives_the_timeout(rig, replica):
    rig.configure(replica, stream_timeout_seconds=1)
    client, server = open_websocket(rig, replica)
    assert rig.fetch().status == 504
    client.send(b"\x89\x00")
    assert server.read(2) == b"\x89\x00"


def test_a_declined_websocket_gets_the_replicas_answer(rig, replica):
    replica.serve()
    client = rig.begin("GET", "/", *UPGRADE)
    assert client.body(client.head()) == b"1"


@pytest.mark.parametrize("answered", [False, True])
def test_a_client_that_leaves_frees_its_replica(rig, replica, answered):
    client = rig.begin()
    server = replica.accept()
    server.head()
    if answered:
        server.send(CHUNKED)
        client.head()
    rig.wait_in_flight({1: 1})
    client.close()
    assert server.ended()
    rig.wait_in_flight({})


def test_a_stream_that_breaks_does_not_look_complete(rig, replica):
    client = rig.begin()
    server = replica.accept()
    server.head()
    server.send(CHUNKED + b"2\r\nok\r\n")
    client.head()
    assert client.chunk() == b"ok"
    server.close()
    assert client.read() == b""
    assert "GET / was cut short. Replica 1 closed the connection." in rig.log


def test_an_answer_before_the_end_of_the_body_is_passed_on(rig, replica):
    client = rig.begin("POST", "/", "Content-Length: 100")
    server = replica.accept()
    server.head()
    server.send(b"HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n")
    assert client.head().status == 403
    assert server.ended()


def test_a_body_over_the_limit_is_413(rig, replica):
    rig.configure(replica.serve(), max_body_bytes=1000)
    assert rig.fetch("POST", body=b"x" * 1000).status == 200
    assert rig.fetch("POST", body=iter([b"x" * 500] * 2)).status == 200
    for body in (b"x" * 1001, iter([b"x" * 500] * 3), b"x" * (8 * MIB)):
        response = rig.fetch("POST", body=body)
        assert response.status == 413
        assert "max_body_mb" in response.text
    assert [len(body) for _, body in replica.requests] == [1000, 1000]


def test_a_silent_replica_is_504_and_is_asked_once(rig, replica):
    spare = rig.replica().serve()
    rig.configure(replica, stream_timeout_seconds=0.3)
    client = rig.begin()
    replica.accept().head()
    rig.configure(replica, spare, stream_timeout_seconds=0.3)
    head = client.head()
    assert head.status == 504
    assert b"stream_timeout_seconds" in client.body(head)
    assert spare.requests == []


def test_the_timeout_measures_silence_not_duration(rig, replica):
    rig.configure(replica, stream_timeout_seconds=1)
    client = rig.begin("POST", "/", "Transfer-Encoding: chunked")
    server = replica.accept()
    server.head()
    with ThreadPoolExecutor() as pool:
        later_and_silent = pool.submit(rig.fetch)
        while not later_and_silent.done():
            client.send(b"1\r\nx\r\n")
            assert server.chunk() == b"x"
    assert later_and_silent.result().status == 504
    server.send(OK)
    assert client.head().status == 200


def test_a_client_that_stops_sending_is_408(rig, replica):
    rig.configure(replica, stream_timeout_seconds=0.3)
    assert rig.begin("POST", "/", "Content-Length: 10").head().status == 408


def test_a_client_that_stops_reading_is_dropped(rig, replica):
    rig.configure(replica, stream_timeout_seconds=0.5)
    rig.begin()
    server = replica.accept()
    server.head()
    with pytest.raises(ConnectionError):
        server.send(b"HTTP/1.0 200 OK\r\n\r\n" + bytes(100 * MIB))
    rig.wait_in_flight({})
