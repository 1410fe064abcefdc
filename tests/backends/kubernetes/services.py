"""A service for the test cluster, which has no DNS and can build no image."""

import contextlib
import sys
import threading
from pathlib import Path
from urllib.parse import urlsplit

import requests

from tests.backends.kubernetes.cluster import PATIENCE, kubectl
from tests.deploy.compose import ROOT
from tests.services.service import Traffic

SERVER = """
exec python3 - <<'END'
import http.server, json, os

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps({"tag": os.environ["TAG"], "replica": os.environ["WARMFLEET_REPLICA_ID"]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

http.server.ThreadingHTTPServer(("", 8080), Handler).serve_forever()
END
"""


def this_checkout():
    """Return the `pod_config` with which the node's Python image stands in for the image of our Dockerfile."""
    packages = next(path for path in sys.path if path.endswith("site-packages") and Path(path, "fastapi").exists())
    libraries = next(Path("/usr/lib").glob("*-linux-gnu"))
    folders = {"source": ROOT / "provider", "packages": packages, "libraries": libraries}
    variables = {"PYTHONPATH": "/source:/packages", "LD_LIBRARY_PATH": "/libraries"}
    container = {
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "volumeMounts": [{"name": name, "mountPath": f"/{name}", "readOnly": True} for name in folders],
    }
    volumes = [{"name": name, "hostPath": {"path": str(path)}} for name, path in folders.items()]
    return {"spec": {"containers": [container], "volumes": volumes}}


def by_address(endpoint):
    """Return the endpoint with its Service's address in place of the name, as the cluster's DNS would."""
    host = urlsplit(endpoint).hostname
    name, namespace, suffix = host.split(".")
    assert suffix == "svc"
    return endpoint.replace(host, kubectl("-n", namespace, "get", "service", name, "-o", "jsonpath={.spec.clusterIP}"))


@contextlib.contextmanager
def steady_traffic(url, **params):
    """POSTs that are never repeated, from clients that keep each connection for a while, and then make a new one."""
    own = threading.local()
    with contextlib.ExitStack() as sessions:

        def send():
            if not hasattr(own, "session"):
                own.session, own.sent = sessions.enter_context(requests.Session()), 0
            own.sent += 1
            headers = {} if own.sent % 20 else {"Connection": "close"}
            return own.session.post(url, params=params, headers=headers, timeout=PATIENCE)

        with Traffic(send, threads=6, pause=0.01) as traffic:
            yield traffic
