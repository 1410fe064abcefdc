"""The Airflow that `make airflow` starts."""

import contextlib
import socket
import subprocess
import sys

import requests

from scripts.local_airflow import LocalAirflow

SERVER = """
import http.server, os
class Healthy(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        parts = ("scheduler", "triggerer", "dag_processor")
        self.wfile.write(repr({part: {"status": "healthy"} for part in parts}).replace("'", '"').encode())
http.server.HTTPServer(("127.0.0.1", int(os.environ["AIRFLOW__API__PORT"])), Healthy).serve_forever()
"""


class OnlyAnApiServer(LocalAirflow):
    """Starts at once, with a stand-in for the API server and no other part."""

    commands = {"api-server": []}  # noqa: RUF012

    def cli(self, *arguments):
        return subprocess.CompletedProcess(arguments, 0)

    def launch(self, part):
        with (self.home / f"{part}.log").open("ab") as log:
            self.processes[part] = subprocess.Popen([sys.executable, "-c", SERVER], env=self.env, stderr=log)


def test_it_moves_to_another_port_when_another_program_takes_its_own(tmp_path):
    airflow = OnlyAnApiServer(tmp_path, tmp_path)
    lost = airflow.port
    with socket.create_server(("127.0.0.1", lost)), contextlib.ExitStack() as stack:
        stack.callback(airflow.stop)
        airflow.start()
        assert airflow.port != lost
        assert airflow.url == airflow.env["AIRFLOW__API__BASE_URL"] == f"http://127.0.0.1:{airflow.port}"
        assert requests.get(airflow.url, timeout=60).ok
