"""Record a small state folder of this release, with what the API said of it. Once released, it never changes."""

import contextlib
import json
import re
import shutil
import sqlite3
import tempfile
from pathlib import Path

from tests.support.controller import Controller
from warmfleet import __version__
from warmfleet.model.identity import Owner, Work
from warmfleet.model.requests import Batch, Cache

STATES = Path(__file__).parent / "states"
SETTINGS = {"secret_key": "the key of the recorded states", "retention_days": 1e6, "endpoint_ports": "19000-19999"}
OWNER = Owner(deployment="recorded", dag_id="dag", run_id="run")
ENDED_OWNER = Owner(deployment="recorded", dag_id="dag", run_id="ended")
TASK = {"run": 'echo "[\\"$(cat input/file)\\", ${#KEY}]" > $WARMFLEET_RESULT', "file_mounts": {"input": "job://1"}}
CACHED = {"run": "echo $RANDOM > $WARMFLEET_RESULT"}
_CHANGING = {"revision", "reason", "queue_position"}


def readings(controller):
    """What must read the same in every later release. A later one may add fields."""

    def get(path):
        return controller.request("GET", f"/v1/{path}").json()

    jobs = {}
    for listed in get("jobs?with_items=true")["jobs"]:
        path = f"jobs/{listed['id']}"
        job = {name: value for name, value in get(path).items() if name not in _CHANGING}
        jobs[path] = job | {
            "log": get(f"{path}/logs")["text"],
            "items": job["batch"] and get(f"{path}/results")["items"],
        }
    kept = ("id", "kind", "version", "endpoint", "text", "created_at")
    fleets = {
        fleet["name"]: {name: fleet[name] for name in kept} | {"versions": get(f"fleets/{fleet['id']}/versions")}
        for fleet in get("fleets")
    }
    removed = {
        fleet["name"]: fleet | {"events": get(f"fleets/{fleet['id']}/events")} for fleet in get("removed-fleets")
    }
    usage = controller.request("POST", "/v1/usage/search", json={"by": ["day", "dag"], "fleet": "removed"}).json()
    return {"jobs": jobs, "fleets": fleets, "removed": removed, "usage": usage}


def populate(client):
    client.apply_pool("pool", {"pool": {}, "secrets": {"OF_POOL": "a secret"}})
    runs = ["echo a line; echo kept > $WARMFLEET_OUTPUTS/file; echo '{\"a\": 1}' > $WARMFLEET_RESULT", "exit 3"]
    client.wait_all(client.submit_many([{"run": run} for run in runs], pool="pool"))
    batch = Batch(items=client.upload_items([1, 2]))
    client.wait(client.submit({"run": "echo $WARMFLEET_ITEM > $WARMFLEET_RESULT"}, pool="pool", batch=batch))
    client.apply_pool("removed", {"pool": {}, "resources": {"hourly_cost": 2}})
    for owner in (OWNER, ENDED_OWNER):
        client.wait(client.submit(CACHED, pool="removed", owner=owner, work=Work(task_id="first"), cache=Cache()))
    client.down("removed")
    client.resize("pool", 0)
    client.submit(TASK, pool="pool", secrets={"KEY": "12345"}, owner=OWNER, work=Work(task_id="task"))
    client.end_owner(ENDED_OWNER)
    policy = {"min_replicas": 0, "max_replicas": 1, "target_qps_per_replica": 1}
    service = {"ports": 80, "replica_policy": policy, "load_balancer": {"auth_token": "of-the-service"}}
    client.apply_service("service", {"service": service, "run": "exec python -m http.server -b 127.0.0.1 $PORT"})
    for name in ("pool", "service"):
        client.wait_ready(name)


def record():
    target = STATES / __version__
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Controller(Path(folder), **SETTINGS)) as controller,
    ):
        with controller.start().client() as client:
            populate(client)
        target.mkdir(parents=True)
        (target / "readings.json").write_text(json.dumps(readings(controller), indent=1) + "\n")
        controller.stop()
        # As text, so that a change to it shows in a review.
        with contextlib.closing(sqlite3.connect(controller.home.database)) as database:
            dump = "\n".join(database.iterdump()) + "\n"
        # A local replica's handle names the machine that made the record.
        (target / "state.sql").write_text(re.sub(r'"host":\[.*?"\]', '"host":["recorded","","/replicas","",""]', dump))
        for part in (controller.home.files, controller.home.logs):
            shutil.copytree(part, target / part.name)


if __name__ == "__main__":
    record()
