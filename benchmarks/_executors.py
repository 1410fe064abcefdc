"""One scheduler with several executors, in an environment that also has the Celery and Kubernetes providers."""

import os
import statistics
from collections.abc import Mapping
from pathlib import Path

from benchmarks.fan_out import DEFAULT_TIMING, run_seconds
from tests.support.airflow import Airflow, Run
from tests.support.providers import ENVIRONMENT

WARM = "warm:warmfleet.airflow.WarmfleetExecutor"
SLOTS = 8
# A file for each DAG, since a task parses its DAG's file.
_DAG = """
from airflow.sdk import DAG, chain, task

with DAG({dag_id!r}):

    @task(executor={executor!r})
    def nothing(item):
        pass

    {tasks}
"""


class ExecutorsAirflow(Airflow):
    """An Airflow on PostgreSQL with default timing. Install its environment and add its DAGs before it starts."""

    python = str(ENVIRONMENT / "bin/python")

    def __init__(self, folder: Path, postgres_url: str, options: Mapping[str, object]) -> None:
        (folder / "dags").mkdir()
        options = {**DEFAULT_TIMING, "core.parallelism": SLOTS, **options}
        super().__init__(folder, dags=(), options=options, postgres_url=postgres_url)

    def add_mapped(self, dag_id: str, executor: str, count: int) -> None:
        self._add(dag_id, executor, f"nothing.expand(item=list(range({count})))")

    def add_chain(self, dag_id: str, executor: str, count: int) -> None:
        self._add(dag_id, executor, f"chain(*map(nothing, range({count})))")

    def median_seconds(self, rounds: Mapping[str, int]) -> dict[str, float]:
        """Run the DAGs in turn, each as often as `rounds` says, and return the median time of each DAG's runs."""
        times: dict[str, list[float]] = {dag_id: [] for dag_id in rounds}
        for number in range(max(rounds.values())):
            for dag_id in (each for each, count in rounds.items() if number < count):
                times[dag_id].append(run_seconds(self.run(dag_id).wait()))
                print(f"  {dag_id}: {times[dag_id][-1]:.1f} s", flush=True)
        return {dag_id: statistics.median(seconds) for dag_id, seconds in times.items()}

    def _add(self, dag_id: str, executor: str, tasks: str) -> None:
        text = _DAG.format(dag_id=dag_id, executor=executor, tasks=tasks)
        (self.folder / "dags" / f"{dag_id}.py").write_text(text)


def task_count(full: int) -> int:
    """Return how many tasks a DAG has. `TASKS=4` tries a benchmark out, though its figures then mean little."""
    return min(full, int(os.environ.get("TASKS", full)))


def queued_seconds(run: Run) -> list[float]:
    """Return the time from queued to running of each task, as Airflow has recorded it."""
    sql = "select start_date - queued_dttm from task_instance where dag_id = ? and run_id = ?"
    return [waited.total_seconds() for (waited,) in run.airflow.query(sql, run.dag_id, run.run_id)]
