"""The balancer's traffic path on a loop of its own, between raw sockets that a test scripts."""

import asyncio
import contextlib
import functools
import http.client
import logging
import select
import socket
import threading
import uuid
from dataclasses import dataclass

import uvloop

from tests.support.waiting import wait_until
from warmfleet.balancer.clients import Clients
from warmfleet.balancer.listeners import Listeners
from warmfleet.balancer.log import BalancerLog
from warmfleet.balancer.proxy import Proxy
from warmfleet.model.balancer_protocol import BalancerConfig, Route

LIMIT_SECONDS = 60
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


@dataclass
class Message:
    line: bytes
    headers: list[tuple[bytes, bytes]]

    @property
    def status(self):
        return int(self.line.split()[1])

    def values(self, name):
        return [value for key, value in self.headers if key.lower() == name.encode()]


class Wire:
    """One end of a connection."""

    def __init__(self, connected):
        connected.settimeout(LIMIT_SECONDS)
        self.socket = connected
        self.file = connected.makefile("rb")
        self.send = connected.sendall
        self.read = self.file.read

    def head(self):
        """None at the end of the connection."""
        if not (line := self.file.readline()):
            return None
        lines = iter(self.file.readline, b"\r\n")
        pairs = (header.rstrip(b"\r\n").partition(b":") for header in lines)
        return Message(line.rstrip(), [(name, value.strip()) for name, _, value in pairs])

    def chunk(self):
        size = int(self.file.readline(), 16)
        return self.read(size + 2)[:size]

    def body(self, head):
        if head.values("transfer-encoding"):
            return b"".join(iter(self.chunk, b""))
        return self.read(int((head.values("content-length") or [0])[0]))

    def readable(self):
        return bool(select.select([self.socket], [], [], 0)[0])

    def ended(self):
        """Read on until the other end closes."""
        with contextlib.suppress(ConnectionError):
            while self.read(65536):
                pass
        return True

    def close(self):
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.file.close()
        self.socket.close()


class Replica:
    """A port whose connections the test accepts itself, or that answers with its id after `serve`."""

    def __init__(self, replica_id, stack, listening=True):
        self.id = replica_id
        self._stack = stack
        self._socket = stack.enter_context(socket.socket())
        self._socket.settimeout(LIMIT_SECONDS)
        self._socket.bind(("127.0.0.1", 0))
        self.port = self._socket.getsockname()[1]
        self.requests = []
        self.connections = 0
        if listening:
            self.listen()

    def listen(self):
        self._socket.listen(128)

    def route(self, weight=1):
        return Route(replica_id=self.id, host="127.0.0.1", port=self.port, weight=weight)

    def accept(self):
        wire = Wire(self._socket.accept()[0])
        self.connections += 1
        self._stack.callback(wire.close)
        return wire

    def serve(self, answer=True):
        """Without `answer`, it reads each request and hangs up."""

        def talk(wire):
            with contextlib.suppress(OSError, ValueError), contextlib.closing(wire):
                while head := wire.head():
                    self.requests.append((head, wire.body(head)))
                    if not answer:
                        return
                    wire.send(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n%d" % self.id)

        def accept():
            with contextlib.suppress(OSError):
                while True:
                    wire = Wire(self._socket.accept()[0])
                    self.connections += 1
                    threading.Thread(target=talk, args=[wire], daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        self._stack.callback(self._wake_acceptor)
        return self

    def _wake_acceptor(self):
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)


class Rig:
    def __init__(self):
        self._stack = contextlib.ExitStack()
        self._replicas = 0
        self.trust = None  # an SSL context, with which `send` and `begin` connect
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
        self.port, self.preview_port = (listening.getsockname()[1] for listening in self._sockets)
        self.balancer_log = BalancerLog()
        self.on_loop(self._build)

    def _build(self):
        self.proxy = Proxy(self.balancer_log)
        handlers = [functools.partial(self.proxy.handle, port) for port in (self.proxy.main, self.proxy.preview)]
        self.clients = Clients(10_000, self.balancer_log)
        self.listeners = Listeners(
            dict(zip(self._sockets, handlers, strict=True)), self.clients, logging.getLogger(__name__)
        )

    def on_loop(self, function):
        async def call():
            result = function()
            return await result if asyncio.iscoroutine(result) else result

        return asyncio.run_coroutine_threadsafe(call(), self._loop).result(LIMIT_SECONDS)

    def replica(self, listening=True):
        self._replicas += 1
        return Replica(self._replicas, self._stack, listening)

    def configure(self, *replicas, **fields):
        fields.setdefault("routes", [replica.route() for replica in replicas])
        config = BalancerConfig(revision=uuid.uuid4().hex, **fields)
        self.on_loop(lambda: self.proxy.apply(config))
        self.on_loop(lambda: self.listeners.apply(config))

    def send(self, data, port=None):
        connected = socket.create_connection(("127.0.0.1", port or self.port))
        wire = Wire(self.trust.wrap_socket(connected, server_hostname="127.0.0.1") if self.trust else connected)
        self._stack.callback(wire.close)
        wire.send(data)
        return wire

    def begin(self, method="GET", path="/", *headers, port=None):
        return self.send("\r\n".join([f"{method} {path} HTTP/1.1", "Host: api", *headers, "", ""]).encode(), port)

    def fetch(self, method="GET", path="/", body=None, headers=None, port=None, tls=None):
        address = ("127.0.0.1", port or self.port)
        if tls:
            connection = http.client.HTTPSConnection(*address, timeout=LIMIT_SECONDS, context=tls)
        else:
            connection = http.client.HTTPConnection(*address, timeout=LIMIT_SECONDS)
        with contextlib.closing(connection):
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            response.text = response.read().decode()
        return response

    @property
    def log(self):
        return self.on_loop(lambda: "\n".join(self.balancer_log.lines))

    def wait_in_flight(self, counts):
        wait_until(lambda: self.on_loop(self.proxy.routing_table.in_flight) == counts, what=f"{counts} in flight")

    def wait_held(self, count):
        wait_until(lambda: self.proxy.main.held + self.proxy.preview.held == count, what=f"{count} held")

    def close(self):
        """Fails if a request is still counted once its client has gone."""
        self._stack.close()
        try:
            self.wait_in_flight({})
            wait_until(lambda: not self.proxy.main.meter.open, what="no open request")
            assert self.proxy.main.held == 0
        finally:
            self.on_loop(self._shut_down)
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def _shut_down(self):
        self.listeners.close()
        self.proxy.routing_table.update()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
