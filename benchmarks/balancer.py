"""The balancer against one HAProxy thread, updates under load, and how soon a new replica gets traffic."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import requests

from benchmarks.measure import Measure
from tests.support.controller import Controller
from tests.support.waiting import wait_until
from warmfleet import Client
from warmfleet.model.base import UpdateMode

ROUNDS = 3
ROUND_SECONDS = 5
CONNECTIONS = 64
UPDATES = 20
STARTS = 8

HAPROXY_DEFAULTS = """
global
    nbthread 1
    maxconn 400
defaults
    mode http
    timeout connect 5s
    timeout client 60s
    timeout server 60s
"""
FAST_REPLICA = """
frontend replica
    bind "127.0.0.1:${PORT}"
    http-request return status 200 content-type text/plain string "${TAG}"
"""
TIMED_REPLICA = """
import http.server, json, os, socketserver, time

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        times.setdefault(self.path, time.monotonic())
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(times).encode())

time.sleep(float(os.environ["DELAY"]))
server = socketserver.ThreadingTCPServer(("127.0.0.1", int(os.environ["PORT"])), Handler)
times = {"listening": time.monotonic()}
server.serve_forever()
"""


def run() -> list[Measure]:
    haproxy = shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin")
    if not haproxy or not shutil.which("wrk"):
        print("Skipped: this needs wrk and haproxy (apt-get install wrk haproxy).")
        return []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        with contextlib.closing(Controller(folder / "home")) as controller, controller.start().client() as client:
            bench = Bench(client, folder, haproxy)
            return [bench.throughput(), bench.updates("rolling"), bench.updates("blue_green"), bench.first_traffic()]


class Bench:
    def __init__(self, client: Client, folder: Path, haproxy: str) -> None:
        self.client, self.folder, self.haproxy = client, folder, haproxy
        self.workdir = folder / "workdir"
        self.workdir.mkdir()
        (self.workdir / "replica.cfg").write_text(HAPROXY_DEFAULTS + FAST_REPLICA)
        (self.workdir / "timed.py").write_text(TIMED_REPLICA)

    def spec(self, run: str, replicas: int, **envs: str) -> dict[str, Any]:
        service = {"readiness_probe": "/probe", "replicas": replicas}
        return {
            "workdir": str(self.workdir),
            "run": run,
            "envs": envs,
            "resources": {"ports": 8080},
            "service": service,
        }

    def fast_spec(self, tag: str, replicas: int) -> dict[str, Any]:
        return self.spec('exec "$HAPROXY" -db -f replica.cfg', replicas, TAG=tag, HAPROXY=self.haproxy)

    def throughput(self) -> Measure:
        fleet = self.client.wait_ready(self.client.apply_service("fast", self.fast_spec("ok", 1)), 60)
        ours, theirs = [], []
        with self.baseline(fleet.replicas[0].address) as baseline:
            for _ in range(ROUNDS):
                ours.append(requests_per_second(fleet.endpoint))
                theirs.append(requests_per_second(baseline))
        self.client.down("fast")
        rate, reference = statistics.median(ours), statistics.median(theirs)
        detail = f"{rate:,.0f} against {reference:,.0f} requests/s; {CONNECTIONS} connections, median of {ROUNDS}"
        return Measure("balancer throughput", rate / reference, "of one HAProxy thread", detail, at_least=0.12)

    @contextlib.contextmanager
    def baseline(self, replica: str) -> Iterator[str]:
        with socket.create_server(("127.0.0.1", 0), backlog=1024) as listening:
            config = self.folder / "baseline.cfg"
            config.write_text(f"{HAPROXY_DEFAULTS}listen proxy\n  bind fd@{listening.fileno()}\n  server a {replica}\n")
            with subprocess.Popen([self.haproxy, "-db", "-f", config], pass_fds=[listening.fileno()]) as process:
                try:
                    url = f"http://127.0.0.1:{listening.getsockname()[1]}"
                    requests.get(url, timeout=30).raise_for_status()
                    yield url
                finally:
                    process.kill()

    def updates(self, mode: UpdateMode) -> Measure:
        """With POSTs, which the balancer never repeats, so that no retry hides a loss."""
        fleet = self.client.wait_ready(self.client.apply_service(mode, self.fast_spec("0", 2)), 60)
        script = self.folder / "post.lua"
        script.write_text('wrk.method = "POST"\nwrk.body = "payload"\n')
        command = ["wrk", "-t1", "-c16", "-d1h", "--timeout", "10s", "-s", script, fleet.endpoint]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as wrk:
            try:
                for number in range(1, UPDATES + 1):
                    applied = self.client.apply_service(mode, self.fast_spec(str(number), 2), mode=mode)
                    self.client.wait_ready(applied, 120)
                    wait_until(lambda: len(self.client.status(mode).replicas) == 2, what="the old replicas to go")
                    assert requests.get(fleet.endpoint, timeout=30).text == str(number)
            finally:
                wrk.send_signal(signal.SIGINT)
            total, failed = outcome(wrk.communicate()[0])
        self.client.down(mode)
        return Measure(f"{UPDATES} {mode} updates under load", failed, "failed requests", f"of {total:,}", at_most=0)

    def first_traffic(self) -> Measure:
        """A request is waiting as each replica starts; the replica notes when its probe and that request come."""
        from_probe, from_listening = [], []
        for number in range(STARTS):
            spec = self.spec("exec python3 timed.py", 1, DELAY=str(1 + number * 0.37))
            endpoint = self.client.apply_service("timed", spec).fleet.endpoint
            times = json.loads(requests.get(endpoint, timeout=60).text)
            from_probe.append(times["/"] - times["/probe"])
            from_listening.append(times["/"] - times["listening"])
            self.client.down("timed")
        detail = (
            f"the worst of {STARTS}; median {statistics.median(from_probe):.3f} s; "
            f"from opening its port, at worst {max(from_listening):.3f} s"
        )
        return Measure("first probe answered to first request", max(from_probe), "s", detail, at_most=0.5)


def outcome(report: str) -> tuple[int, int]:
    """How many requests wrk made, and how many of them failed."""
    total = int(re.findall(r"(\d+) requests in", report)[0])
    problems = "\n".join(re.findall(r"(?:Socket errors|Non-2xx or 3xx responses):(.*)", report))
    if not total:
        raise RuntimeError(f"wrk got no answer:\n{report}")
    return total, sum(map(int, re.findall(r"\d+", problems)))


def requests_per_second(url: str) -> float:
    command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{ROUND_SECONDS}s", url]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    if outcome(report)[1]:
        raise RuntimeError(f"Requests failed, so their rate means nothing:\n{report}")
    return float(re.findall(r"Requests/sec:\s*([\d.]+)", report)[0])
