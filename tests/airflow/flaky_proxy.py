import contextlib
import http.client
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class FlakyProxy(ThreadingHTTPServer):
    """Passes requests on to a controller, except during an outage, when it answers 503."""

    def __init__(self, controller_url):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.controller = urlsplit(controller_url).netloc
        self.refused = 0
        self._marker, self._seconds, self._until = None, 0, 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def fail(self, seconds, from_request):
        """The outage starts with the next request whose path holds `from_request`."""
        self._marker, self._seconds = from_request, seconds

    def refuses(self, path):
        if self._marker is not None and self._marker in path:
            self._marker, self._until = None, time.monotonic() + self._seconds
        down = time.monotonic() < self._until
        self.refused += down
        return down

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        status, content = 503, b"upstream unavailable"
        with contextlib.suppress(OSError):
            if not self.server.refuses(f"{self.command} {self.path}"):
                with contextlib.closing(http.client.HTTPConnection(self.server.controller)) as upstream:
                    upstream.request(self.command, self.path, body, dict(self.headers))
                    answer = upstream.getresponse()
                    status, content = answer.status, answer.read()
            self.send_response(status)
            self.send_header("content-length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = forward

    def log_message(self, *message):
        pass
