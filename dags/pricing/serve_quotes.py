"""Answers GET /quote?net=PRICE with that price after tax."""

import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

TAX_RATE = float(os.environ["TAX_RATE"])


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        try:
            net = float(parse_qs(urlsplit(self.path).query)["net"][0])
        except (KeyError, ValueError):
            self.send_error(400, "Give a price, as in /quote?net=100")
            return
        body = json.dumps({"net": net, "gross": round(net * (1 + TAX_RATE), 2)}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


# The replica's own address: loopback on one machine, the pod's or VM's elsewhere.
address = os.environ["WARMFLEET_NODE_IPS"], int(os.environ["WARMFLEET_PORT"])
ThreadingHTTPServer(address, Handler).serve_forever()
