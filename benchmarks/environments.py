"""Pools and functions with `requirements`, against `setup: pip install` and `@task.virtualenv`. It downloads them."""

import contextlib
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.fan_out import DEFAULT_TIMING
from benchmarks.measure import Measure
from tests.support.airflow import Airflow
from tests.support.controller import Controller, unique_name
from tests.support.waiting import wait_until
from warmfleet import Client

PACKAGES = ["pandas", "pyarrow", "scikit-learn"]
BY_REQUIREMENTS, BY_SETUP = {"requirements": PACKAGES}, {"setup": f"pip install {' '.join(PACKAGES)}"}
# It fails unless the packages are there, and does not spend the second that importing them would add to every pool.
JOB = 'python -c \'import importlib.util as u; assert all(map(u.find_spec, ["pandas", "pyarrow", "sklearn"]))\''
ROUNDS, TASKS = 5, 10
DAG = """
from airflow.sdk import DAG, chain, task

with DAG({dag_id!r}):

    @task.{decorator}(requirements={packages!r}, {options})
    def total():
        import pandas

        return int(pandas.Series([1, 2, 3]).sum())

    chain(*(total() for _ in range({tasks})))
"""


def run() -> list[Measure]:
    return [*_pools(), _functions()]


def _pools() -> list[Measure]:
    with _client_with_nothing_cached() as client:
        first_by_setup, second_by_setup = _seconds(client, BY_SETUP), _seconds(client, BY_SETUP)
    with _client_with_nothing_cached() as client:
        first = _seconds(client, BY_REQUIREMENTS)
        rounds = [(_seconds(client, BY_REQUIREMENTS), _seconds(client, {}, "python -c pass")) for _ in range(ROUNDS)]
        client.wait_ready(client.apply_pool("running", {"pool": {"workers": 2}, **BY_REQUIREMENTS}))
        beside = _seconds(client, BY_REQUIREMENTS)
    second, bare = map(statistics.median, zip(*rounds, strict=True))
    return [
        Measure(
            "a second pool of two with `requirements`, against a second with `setup: pip install`",
            second_by_setup / second,
            "times as fast",
            f"{second:.2f} s, the median of {ROUNDS}, against {second_by_setup:.1f} s with pip's cache kept",
            at_least=20,
        ),
        Measure("the same against a bare pool", second / bare, "times as long", f"{second:.2f} s against {bare:.2f} s"),
        Measure(
            "the same while another pool holds all the machine's copies of the environment",
            second_by_setup / beside,
            "times as fast as `setup`",
            f"{beside:.2f} s, once",
        ),
        Measure(
            "the first pool, with nothing cached",
            first_by_setup / first,
            "times as fast",
            f"{first:.1f} s against {first_by_setup:.1f} s, once each",
            at_least=2,
        ),
    ]


@contextlib.contextmanager
def _client_with_nothing_cached() -> Iterator[Client]:
    with tempfile.TemporaryDirectory() as temporary:
        caches = {name: f"{temporary}/{name}" for name in ("PIP_CACHE_DIR", "UV_CACHE_DIR") if name in os.environ}
        with (
            contextlib.closing(Controller(Path(temporary), env=caches)) as controller,
            controller.start().client() as client,
        ):
            yield client


def _seconds(client: Client, spec: dict[str, object], command: str = JOB) -> float:
    """Return the time from applying a pool until both its workers are ready and its first job has ended."""
    began = time.perf_counter()
    pool = client.wait_ready(client.apply_pool(unique_name("pool"), {"pool": {"workers": 2}, **spec}), timeout=900)
    job = client.wait(client.submit({"run": command}, pool))
    seconds = time.perf_counter() - began
    if job.status != "SUCCEEDED":
        raise RuntimeError(f"The job failed: {client.logs(job)}")
    client.down(pool)
    return seconds


def _functions() -> Measure:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "dags").mkdir()
        virtualenv = f"system_site_packages=False, expect_airflow=False, venv_cache_path={temporary + '/venvs'!r}"
        for name, options in {"virtualenv": virtualenv, "warmfleet": "worker_pool='bench'"}.items():
            text = DAG.format(dag_id=name, decorator=name, packages=PACKAGES, options=options, tasks=1 + TASKS)
            (folder / "dags" / f"{name}_tasks.py").write_text(text)
        with Airflow(folder, dags=(), options=DEFAULT_TIMING).running() as airflow:
            airflow.client.wait_ready(airflow.client.apply_pool("bench", {"pool": {"workers": 1}}), timeout=120)
            theirs, ours = _task_seconds(airflow, "virtualenv"), _task_seconds(airflow, "warmfleet")
    return Measure(
        "a function with cached `requirements`, against `@task.virtualenv` with its cache",
        theirs / ours,
        "times as fast",
        f"{ours:.2f} s against {theirs:.2f} s for a task that uses pandas; medians of {TASKS} in a row",
        at_least=1,
    )


def _task_seconds(airflow: Airflow, dag_id: str) -> float:
    """Return the median duration of the DAG's tasks, without the first, which builds the environment."""
    dag_run = airflow.run(dag_id)
    wait_until(lambda: dag_run.state in ("success", "failed"), 900, "the tasks to end")
    dag_run.wait()
    rows = airflow.query("SELECT duration FROM task_instance WHERE dag_id = ? ORDER BY start_date", dag_id)
    return statistics.median(duration for (duration,) in rows[1:])
