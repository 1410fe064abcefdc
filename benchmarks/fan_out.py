"""Ways to fan work out, one after another under one real scheduler, with Airflow's default timing options.

A supervisor that misses its task's exit sleeps until the next heartbeat, so any task may take five seconds more at
random. Mapped runs are therefore compared by their means over many rounds, and again with a quick heartbeat.
"""

import contextlib
import statistics
import tempfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from benchmarks.measure import Measure
from tests.support.airflow import Airflow, Run
from tests.support.postgres import Postgres, find_programs

TASKS, ITEMS, CALLS = 50, 10_000, 1000
MAPPED_ROUNDS, ROUNDS = 12, 3
POOL = 'worker_pool="bench"'
IMPORTS = "from warmfleet.airflow import PoolBatchOperator, PoolJobOperator"
FUNCTIONS = "def load():\n    return 1\n\ndef nothing(item, value):\n    pass\n"
ONE_BY_ONE = f"{POOL}, items=range({CALLS}), max_concurrency=1"
# A file each, since a task parses its DAG's file: the baseline must not pay for our imports.
DAGS = {
    "mapped_bash": (
        "from airflow.providers.standard.operators.bash import BashOperator",
        f'BashOperator.partial(task_id="t").expand(bash_command=["true"] * {TASKS})',
    ),
    "mapped_jobs": (
        "from warmfleet.airflow import PoolJobOperator",
        f'PoolJobOperator.partial(task_id="t", {POOL}).expand(run=["true"] * {TASKS})',
    ),
    "batch": (IMPORTS, f'PoolBatchOperator(task_id="t", {POOL}, items=range({ITEMS}), run="true")'),
    "shell_jobs": (IMPORTS, f'PoolBatchOperator(task_id="t", {ONE_BY_ONE}, run="true")'),
    "warm_calls": (
        f"{IMPORTS}\n{FUNCTIONS}",
        f'PoolBatchOperator(task_id="t", {ONE_BY_ONE}, function=nothing, warm={{"value": load}})',
    ),
}
DEFAULT_TIMING = {"scheduler.scheduler_idle_sleep_time": 1, "workers.min_heartbeat_interval": 5}
QUICK_HEARTBEAT = DEFAULT_TIMING | {"workers.min_heartbeat_interval": 1}


def run() -> list[Measure]:
    if not find_programs():
        print("Skipped: this needs PostgreSQL (apt-get install postgresql).")
        return []
    with _airflow(DEFAULT_TIMING) as airflow:
        mapped = _mapped_rounds(airflow)
        batches = _rounds(airflow, ["batch", "shell_jobs", "warm_calls"], ROUNDS)
    with _airflow(QUICK_HEARTBEAT) as airflow:
        quick_bash, quick_jobs = map(statistics.mean, zip(*_mapped_rounds(airflow), strict=True))
    bash, jobs = map(statistics.mean, zip(*mapped, strict=True))
    batch, shell, warm = map(statistics.median, zip(*batches, strict=True))
    ratios = sorted(ours / theirs for theirs, ours in mapped)
    mapped_rate, basis = TASKS / min(bash, jobs), f"medians of {ROUNDS}"
    return [
        Measure(
            f"{TASKS} mapped PoolJobOperator tasks against as many BashOperator tasks",
            jobs / bash,
            "times as long",
            f"{jobs:.1f} s against {bash:.1f} s for the whole DAG run; means of {MAPPED_ROUNDS} rounds, "
            f"whose own ratios range from {ratios[0]:.2f} to {ratios[-1]:.2f}",
            at_most=1.3,
        ),
        Measure(
            "the same, with a heartbeat of 1 s",
            quick_jobs / quick_bash,
            "times as long",
            f"{quick_jobs:.1f} s against {quick_bash:.1f} s; means of {MAPPED_ROUNDS} rounds",
        ),
        Measure(
            f"a batch of {ITEMS:,} shell commands against the faster mapped tasks",
            ITEMS / batch / mapped_rate,
            "times the items a second",
            f"{ITEMS / batch:.0f} against {mapped_rate:.1f} a second, for the whole DAG run with no chunks; {basis}",
            at_least=30,
        ),
        Measure(
            "a warm call against a shell job",
            warm / shell,
            "times as long",
            f"{warm / CALLS * 1000:.2f} ms against {shell / CALLS * 1000:.2f} ms, over {CALLS:,} in a row; {basis}",
            at_most=1,
        ),
    ]


def run_seconds(run: Run) -> float:
    details = run.airflow.api("GET", run.path)
    start, end = (datetime.fromisoformat(details[key].replace("Z", "+00:00")) for key in ("start_date", "end_date"))
    return (end - start).total_seconds()


@contextlib.contextmanager
def _airflow(timing: dict[str, int]) -> Iterator[Airflow]:
    """Run an Airflow that has the DAGs, and a ready pool."""
    with tempfile.TemporaryDirectory() as temporary, Postgres() as postgres:
        folder = Path(temporary)
        (folder / "dags").mkdir()
        for dag_id, (head, task) in DAGS.items():
            text = f"from airflow.sdk import DAG\n{head}\nwith DAG({dag_id!r}):\n    {task}\n"
            (folder / "dags" / f"{dag_id}.py").write_text(text)
        with Airflow(folder, dags=(), options=timing, postgres_url=postgres.new_database()).running() as airflow:
            airflow.client.wait_ready(airflow.client.apply_pool("bench", {"pool": {"workers": 2}}), timeout=120)
            yield airflow


def _mapped_rounds(airflow: Airflow) -> list[list[float]]:
    # The first round only warms the API server up, at the baseline's expense.
    return _rounds(airflow, ["mapped_bash", "mapped_jobs"], 1 + MAPPED_ROUNDS)[1:]


def _rounds(airflow: Airflow, dag_ids: list[str], count: int) -> list[list[float]]:
    return [[_seconds(airflow.run(dag_id).wait()) for dag_id in dag_ids] for _ in range(count)]


def _seconds(run: Run) -> float:
    """One by one, it is the controller's own times that count: Airflow's share of a run is as large as the work."""
    if run.dag_id not in ("shell_jobs", "warm_calls"):
        return run_seconds(run)
    (job,) = run.jobs()
    return job["ended_at"] - job["started_at"]
