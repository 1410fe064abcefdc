import contextlib
import socket
from urllib.parse import urlsplit

import pytest

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: controller\r\n\r\n"


@pytest.mark.slow
def test_silent_connections_are_closed_and_those_in_use_are_not(start_controller):
    controller = start_controller()
    with controller.client() as client, contextlib.ExitStack() as stack:
        client.apply_pool("paused", {"pool": {"workers": 0}})
        job = client.submit({"run": "true"}, pool="paused")

        def connect(data):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(controller.url).port), 60))
            connection.sendall(data)
            return connection

        def answered(connection):
            received = b""
            while not received.endswith(b"}") and (data := connection.recv(65536)):
                received += data
            return received.startswith(b"HTTP/1.1 200")

        poll = f"GET /v1/jobs/{job.id}?wait=50 HTTP/1.1\r\nAuthorization: Bearer {controller.token}\r\n\r\n"
        polling, between_requests, stalled_later = connect(poll.encode()), connect(HEALTH), connect(HEALTH)
        assert answered(between_requests)
        assert answered(stalled_later)
        stalled_later.sendall(HEALTH[:10])
        for silent in (connect(b""), connect(HEALTH[:10]), stalled_later):
            assert silent.recv(1) == b""
        between_requests.sendall(HEALTH)
        assert answered(between_requests)
        client.cancel(job)
        assert answered(polling)
