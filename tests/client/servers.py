"""Small HTTP servers that misbehave on cue."""

import contextlib
import http.client
import json
import select
import socket
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

HANG_UP = b""


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes
    client_port: int

    @property
    def json(self):
        return json.loads(self.body)


class Server:
    """`answer(request)` gives a status and a body, or raw bytes to send before hanging up."""

    def __init__(self, answer, tls=None, read_bodies=True):
        self.read_bodies = read_bodies
        self.answer = answer
        self.requests = []
        self.connections = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self._server.handle_error = lambda *_: None
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def drop_connections(self):
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        self.drop_connections()

    def _handler(self):
        server = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def setup(self):
                super().setup()
                server.connections.append(self.connection)

            def respond(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0))) if server.read_bodies else b""
                headers = {name.lower(): value for name, value in self.headers.items()}
                request = Request(self.command, self.path, headers, body, self.client_address[1])
                server.requests.append(request)
                answer = server.answer(request)
                if isinstance(answer, bytes):
                    self.wfile.write(answer)
                    self.close_connection = True
                    return
                status, content = answer
                content = content if isinstance(content, bytes) else json.dumps(content).encode()
                self.send_response(status)
                self.send_header("content-length", len(content))
                self.end_headers()
                if self.command != "HEAD":
                    self.wfile.write(content)

            do_GET = do_POST = do_PUT = do_HEAD = respond

            def do_CONNECT(self):
                """Act as a proxy, and tunnel to the server that the request names."""
                server.requests.append(Request(self.command, self.path, {}, b"", self.client_address[1]))
                self.close_connection = True
                with socket.create_connection(tuple(self.path.split(":"))) as upstream:
                    self.send_response(200)
                    self.end_headers()
                    peers = {upstream: self.connection, self.connection: upstream}
                    while block := (source := select.select(list(peers), [], [])[0][0]).recv(65536):
                        peers[source].sendall(block)

            def log_message(self, *_):
                pass

        return Handler


def in_turn(*answers):
    """The last answer is repeated."""
    left = list(answers)
    return lambda request: left.pop(0) if len(left) > 1 else left[0]


def forward(request, url):
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=90)) as connection:
        connection.request(request.method, request.path, request.body, request.headers)
        response = connection.getresponse()
        return response.status, response.read()
