"""The replica that the tests run. Its variables make it misbehave.

GATE         the probe fails until this file exists
PROBE_KEY    the probe fails unless its X-Key header holds this
ONE_THREAD   it serves one request at a time
STUBBORN     it ignores SIGTERM
FIXED_PORT   it listens here, not on $PORT
"""

import json
import os
import signal
import socketserver
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if url.path == "/health":
            is_open = Path(os.environ.get("GATE", ".")).exists()
            self.begin(200 if is_open and self.headers.get("X-Key") == os.environ.get("PROBE_KEY") else 503)
            return
        if "say" in query:
            print(query["say"], flush=True)
        time.sleep(float(query.get("sleep", 0)))
        if "until" in query:
            self.stream(Path(query["until"]))
            return
        content = Path("content.txt").read_text()
        replica = int(os.environ["WARMFLEET_REPLICA_ID"])
        answer = {"replica": replica, "pid": os.getpid(), "tag": os.environ["TAG"], "content": content}
        body = json.dumps({**answer, "scheme": self.headers.get("X-Forwarded-Proto")})
        self.begin(200, len(body))
        self.wfile.write(body.encode())

    do_POST = do_GET

    def begin(self, status, length=None):
        self.send_response(status)
        if length is not None:
            self.send_header("Content-Length", str(length))
        self.end_headers()

    def stream(self, until):
        self.begin(200)
        while not until.exists():
            self.wfile.write(b"more\n")
            time.sleep(0.1)
        self.wfile.write(b"end\n")

    def log_message(self, *arguments):
        pass


class Server(socketserver.TCPServer if "ONE_THREAD" in os.environ else socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128


if __name__ == "__main__":
    if "STUBBORN" in os.environ:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    server = Server(("127.0.0.1", int(os.environ.get("FIXED_PORT") or os.environ["PORT"])), Handler)
    print("listening", flush=True)
    server.serve_forever()
