"""A stand-in for SkyPilot 0.14.1's API server, with its answers as a real one gives them. A cluster is a process."""

import asyncio
import contextlib
import fnmatch
import json
import os
import subprocess
import sys
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import yaml
from aiohttp import web

from tests.backends.servers import ThreadedServer
from tests.support.processes import processes_under


class SkyError(Exception):
    def __init__(self, kind, message):
        self.error = {"object": "gASV-a-pickle", "type": kind, "message": message}


@dataclass
class Request:
    name: str
    body: dict
    status: str = "RUNNING"
    value: object = None
    error: dict | None = None
    lines: list = field(default_factory=list)
    task: asyncio.Task | None = None

    @property
    def workspace(self):
        return self.body["override_skypilot_config"].get("active_workspace", "default")


@dataclass
class Cluster:
    folder: Path
    task: dict
    workspace: str
    status: str = "INIT"
    exists: bool = True  # in the cloud; the record learns otherwise only from a forced refresh
    jobs: list = field(default_factory=list)

    def power_off(self):
        self.exists = False
        while processes := processes_under(self.folder):
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    process.kill()
        for job in self.jobs:
            job.wait()


class FakeSkyPilot(ThreadedServer):
    def __init__(self, folder, token=None):
        super().__init__()
        self.folder, self.token = folder, token
        self.requests, self.clusters = {}, {}
        self.failures = {}  # by request name, each raised once
        self.gates = {"queued": asyncio.Event(), "provisioning": asyncio.Event()}  # a launch waits for each
        self.endpoint = "203.0.113.7:30080"
        self.hourly_cost = 2.4
        self.linger_seconds = 0  # for how long a machine lives on after `down` has removed its record
        self._lingering = []
        self.open_gates()

    def application(self):
        application = web.Application(middlewares=[self._authenticate])
        application.router.add_get("/api/get", self._get)
        application.router.add_get("/api/status", self._request_status)
        application.router.add_get("/api/stream", self._stream)
        application.router.add_post("/logs", self._logs)
        application.router.add_post(
            "/{name:launch|status|down|job_status|endpoints|cost_report|api/cancel}", self._submit
        )
        return application

    def bodies(self, name):
        return [request.body for request in list(self.requests.values()) if request.name == f"sky.{name}"]

    def open_gates(self):
        for gate in self.gates.values():
            self.loop.call_soon_threadsafe(gate.set)

    def close_gate(self, name):
        self.loop.call_soon_threadsafe(self.gates[name].clear)

    def preempt(self, name):
        self.clusters[name].power_off()

    def restart(self):
        """Clusters are kept, and requests forgotten."""
        self.go_down()
        self.call(self._abandon_requests())
        self.come_up()

    def close(self):
        self.call(self._abandon_requests())
        for cluster in [*self.clusters.values(), *self._lingering]:
            cluster.power_off()
        super().close()

    async def _abandon_requests(self):
        for request in self.requests.values():
            request.task.cancel()
        await asyncio.gather(*(request.task for request in self.requests.values()), return_exceptions=True)
        self.requests.clear()

    @web.middleware
    async def _authenticate(self, request, handler):
        if self.token and request.headers.get("Authorization") != self.token:
            return web.json_response({"detail": "Invalid or expired token"}, status=401)
        return await handler(request)

    async def _submit(self, http):
        name, request_id = http.match_info["name"].replace("/", "_"), str(uuid.uuid4())
        request = self.requests[request_id] = Request(f"sky.{name}", await http.json())
        request.task = asyncio.create_task(self._run(request, name))
        return web.json_response(None, headers={"x-skypilot-request-id": request_id})

    async def _run(self, request, name):
        try:
            if failure := self.failures.pop(name, None):
                raise failure
            request.value, request.status = await getattr(self, f"_do_{name}")(request), "SUCCEEDED"
        except SkyError as failure:
            request.error, request.status = failure.error, "FAILED"

    def _find(self, http):
        request_id = http.query["request_id"]
        if request_id not in self.requests:
            raise web.HTTPNotFound(text=json.dumps({"detail": f"Request {request_id!r} not found"}))
        return self.requests[request_id]

    async def _get(self, http):
        request = self._find(http)
        await asyncio.wait([request.task])
        fields = {
            "status": request.status,
            "return_value": json.dumps(request.value),
            "error": json.dumps(request.error),
        }
        return web.json_response({"detail": fields}, status=500) if request.error else web.json_response(fields)

    async def _request_status(self, http):
        """As on an older server, the filter by cluster does nothing."""
        return web.json_response(
            [
                {
                    "request_id": key,
                    "name": one.name,
                    "status": one.status,
                    "cluster_name": one.body.get("cluster_name"),
                }
                for key, one in self.requests.items()
            ]
        )

    async def _stream(self, http):
        request, response, sent = self._find(http), web.StreamResponse(), 0
        await response.prepare(http)
        await response.write(b'<sky-payload>"<rich_stop></rich_stop>"</sky-payload>\n')
        while sent < len(request.lines) or not request.task.done():
            if sent < len(request.lines):
                await response.write(request.lines[sent].encode())
                sent += 1
            else:
                await asyncio.wait([request.task], timeout=0.02)
        return response

    async def _logs(self, http):
        return web.Response(body=(self._cluster((await http.json())["cluster_name"]).folder / "job.log").read_bytes())

    def _cluster(self, name):
        if name not in self.clusters:
            raise SkyError("ClusterDoesNotExist", f"Cluster {name!r} does not exist.")
        return self.clusters[name]

    async def _do_launch(self, request):
        name, task = request.body["cluster_name"], yaml.safe_load(request.body["task"])
        await self.gates["queued"].wait()
        cluster = self.clusters.setdefault(name, Cluster(self.folder / name, task, request.workspace))
        cluster.folder.mkdir(parents=True, exist_ok=True)
        request.lines.append("\x1b[0m⚙︎ Launching on AWS.\n")
        await self.gates["provisioning"].wait()
        env = {"HOME": str(cluster.folder), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        cluster.jobs.append(_start(task["run"], cluster.folder, env | task["envs"] | task["secrets"]))
        cluster.status = "UP"
        request.lines.append(f"⚙︎ Job submitted, ID: {len(cluster.jobs)}\n")
        return {"job_id": len(cluster.jobs), "handle": "gASV-a-pickle"}

    async def _do_status(self, request):
        names = [name for name in self.clusters if any(fnmatch.fnmatch(name, p) for p in request.body["cluster_names"])]
        if request.body["refresh"] == "FORCE":
            for name in [name for name in names if not self.clusters[name].exists]:
                names.remove(name)
                del self.clusters[name]
        place = {"cloud": "AWS", "region": "us-east-1", "accelerators": "{'A100': 2}"}
        return [
            {"name": name, "status": self.clusters[name].status, "workspace": self.clusters[name].workspace, **place}
            for name in names
        ]

    async def _do_cost_report(self, request):
        names = [name for name in request.body["cluster_names"] if name in self.clusters]
        return [{"name": name, "duration": 90, "total_cost": self.hourly_cost * 90 / 3600} for name in names]

    async def _do_job_status(self, request):
        jobs = self._cluster(request.body["cluster_name"]).jobs
        words = {None: "RUNNING", 0: "SUCCEEDED"}
        return {str(number): words.get(jobs[number - 1].poll(), "FAILED") for number in request.body["job_ids"]}

    async def _do_endpoints(self, request):
        return {str(request.body["port"]): self.endpoint}

    async def _do_down(self, request):
        name = request.body["cluster_name"]
        cluster = self._cluster(name)
        if cluster.workspace != request.workspace:
            raise SkyError("ClusterOwnerIdentityMismatchError", f"{name!r} is in workspace {cluster.workspace!r}.")
        if self.linger_seconds:
            self._lingering.append(cluster)
            self.loop.call_later(self.linger_seconds, cluster.power_off)
        else:
            await asyncio.to_thread(cluster.power_off)
        self.clusters.pop(name, None)

    async def _do_api_cancel(self, request):
        for request_id in request.body["request_ids"]:
            if self.requests[request_id].task.cancel():
                self.requests[request_id].status = "CANCELLED"


def _start(script, folder, env):
    with (folder / "job.log").open("ab") as log:
        return subprocess.Popen(["bash", "-c", script], cwd=folder, env=env, stdout=log, stderr=log)
