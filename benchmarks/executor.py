"""No-op tasks under the Warmfleet executor, the local executor and Celery on Redis, in turn under one scheduler."""

import contextlib
import shutil
import socket
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks._executors import SLOTS, WARM, ExecutorsAirflow, queued_seconds, task_count
from benchmarks.fan_out import run_seconds
from benchmarks.measure import Measure
from scripts.local_airflow import COMMANDS, free_port
from tests.support.postgres import Postgres, find_programs
from tests.support.providers import install
from tests.support.waiting import wait_until

MAPPED, CHAINED = task_count(100), task_count(15)
EXECUTORS = {"local": "LocalExecutor", "celery": "CeleryExecutor", "warmfleet": "warm"}
# A round of Celery takes longer than a round of the other two together.
ROUNDS = {"mapped_local": 3, "mapped_celery": 2, "mapped_warmfleet": 3}


class AirflowWithCelery(ExecutorsAirflow):
    commands = COMMANDS | {"celery": ["celery", "worker", "--skip-serve-logs", "--concurrency", str(SLOTS)]}


def run() -> list[Measure]:
    programs = {"postgresql": find_programs(), "redis-server": shutil.which("redis-server")}
    if missing := " ".join(package for package, found in programs.items() if not found):
        print(f"Skipped: this needs PostgreSQL and Redis (apt-get install {missing}).")
        return []
    install()
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres, _redis(folder) as broker:
        options = {"core.executor": f"LocalExecutor,CeleryExecutor,{WARM}", "celery.broker_url": broker}
        airflow = AirflowWithCelery(Path(folder), postgres.new_database(), options)
        for name, executor in EXECUTORS.items():
            airflow.add_mapped(f"warm_up_{name}", executor, min(SLOTS, MAPPED))
            airflow.add_mapped(f"mapped_{name}", executor, MAPPED)
            airflow.add_chain(f"chain_{name}", executor, CHAINED)
        with airflow.running():
            for name in EXECUTORS:
                airflow.run(f"warm_up_{name}").wait()
            chains = [airflow.run(f"chain_{name}").wait() for name in ("celery", "warmfleet")]
            celery_wait, our_wait = (statistics.median(queued_seconds(run)) for run in chains)
            celery_chain, our_chain = map(run_seconds, chains)
            local, celery, ours = airflow.median_seconds(ROUNDS).values()
    return [
        Measure(
            f"{MAPPED} mapped no-op tasks, against the local executor",
            ours / local,
            "times as long",
            f"{ours:.1f} s against {local:.1f} s for the whole DAG run; medians of {ROUNDS['mapped_local']}",
            at_most=1.15,
        ),
        Measure(
            "the same, against Celery on Redis",
            ours / celery,
            "times as long",
            f"{ours:.1f} s against {celery:.1f} s, the mean of {ROUNDS['mapped_celery']}",
            at_most=0.6,
        ),
        Measure(
            "queued to running on a warm worker, against Celery",
            our_wait / celery_wait,
            "times as long",
            f"{our_wait * 1000:.0f} ms against {celery_wait * 1000:.0f} ms; medians of {CHAINED} tasks in a row",
            at_most=2,
        ),
        Measure(
            f"those {CHAINED} tasks in a row, against Celery",
            our_chain / celery_chain,
            "times as long",
            f"{our_chain:.1f} s against {celery_chain:.1f} s for the whole DAG run",
        ),
    ]


@contextlib.contextmanager
def _redis(folder: str) -> Iterator[str]:
    """Run a Redis that saves nothing, and yield its URL."""
    port = free_port()

    def listening() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(listening, what="Redis to listen")
            yield f"redis://127.0.0.1:{port}/0"
        finally:
            server.terminate()
