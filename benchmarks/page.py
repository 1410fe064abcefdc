"""How the page's reads slow down from 1,000 jobs to 100,000, half of them waiting, through Airflow's API server."""

import contextlib
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Measure
from scripts.local_airflow import LocalAirflow
from tests.support.controller import Controller
from tests.support.waiting import wait_until
from warmfleet import Client

FEW, MANY = 1000, 100_000
ROUNDS = 7


def views(pool_id: str) -> dict[str, list[str]]:
    """What each view asks for on a refresh."""
    of_pool = f"jobs?pool_id={pool_id}&with_items=true&limit=200"
    return {
        "overview": ["fleets"],
        "jobs": ["jobs"],
        "oldest jobs": ["jobs?before=warmfleet_default%3D60"],
        "a filter that matches nothing": ["jobs?status=FAILED"],
        "a DAG run": ["fleets?dag_id=d&run_id=r", "jobs?dag_id=d&run_id=r"],
        "a pool": [
            *(f"fleets/{pool_id}{part}" for part in ("", "/samples", "/queue?limit=10")),
            f"{of_pool}&status=STARTING&status=RUNNING&status=CANCELLING",
            f"{of_pool}&active=false",
        ],
    }


@contextlib.contextmanager
def api_server(folder: Path, controller: Controller) -> Iterator[LocalAirflow]:
    address = controller.url.removeprefix("http://")
    env = {"AIRFLOW_CONN_WARMFLEET_DEFAULT": f"warmfleet://:{controller.token}@{address}"}
    airflow = LocalAirflow(folder, folder / "dags", env=env)
    airflow.cli("db", "migrate").check_returncode()
    airflow.launch("api-server")

    def answers() -> bool:
        airflow.check()
        with contextlib.suppress(OSError):
            return airflow.request("GET", "/warmfleet/api/fleets").ok
        return False

    try:
        wait_until(answers, 300, "the API server")
        yield airflow
    finally:
        airflow.stop()


def add_jobs(client: Client, count: int) -> None:
    jobs = client.submit_many([{"run": "true"}] * count, "paused")
    client.cancel_jobs(jobs[: count // 2])


def time_view(airflow: LocalAirflow, paths: list[str]) -> float:
    seconds = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        for path in paths:
            answer = airflow.request("GET", f"/warmfleet/api/{path}")
            assert answer.ok, answer.text
            assert '"unreachable":[{' not in answer.text, answer.text
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def run() -> list[Measure]:
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Controller(Path(folder, "controller"))) as controller,
        controller.start().client() as client,
        api_server(Path(folder, "airflow"), controller) as airflow,
    ):
        asked = views(client.apply_pool("paused", {"pool": {"workers": 0}}).fleet.id)
        add_jobs(client, FEW)
        few = {name: time_view(airflow, paths) for name, paths in asked.items()}
        add_jobs(client, MANY - FEW)
        many = {name: time_view(airflow, paths) for name, paths in asked.items()}
    detail = "; ".join(f"{name} {few[name] * 1000:.0f} to {many[name] * 1000:.0f} ms" for name in asked)
    worst = max(many[name] / few[name] for name in asked)
    return [Measure("The page's worst slowdown, from 1,000 jobs to 100,000", worst, "x", detail, at_most=5)]
