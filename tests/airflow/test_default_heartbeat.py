"""The minimum deferral under Airflow's own timing. The other tests shorten the heartbeat, and the deferral with it."""

from datetime import datetime

import pytest
from airflow.sdk import conf

from tests.support.airflow import PATIENCE, QUICK_OPTIONS, Airflow

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

TASKS = 16
DAG = f"""
from airflow.sdk import DAG
from warmfleet.airflow import PoolJobOperator

with DAG("ends_as_it_defers"):
    PoolJobOperator.partial(task_id="job", worker_pool="p", job_resources={{"cpus": 0.01}}).expand(
        run=["sleep 2"] * {TASKS}
    )
"""


@pytest.fixture
def airflow(tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/dag.py").write_text(DAG)
    timing = [name for name in QUICK_OPTIONS if name.startswith(("workers.", "scheduler."))]
    options = {name: conf.get_default_value(*name.split(".")) for name in timing}
    options["warmfleet.worker_wait_seconds"] = 0
    with Airflow(tmp_path, dags=[tmp_path / "source"], options=options).running() as airflow:
        yield airflow


def seconds_in_trigger(records):
    """Return how long the task's trigger ran before it fired.

    That is None if the task never deferred, or if Airflow dropped the last lines of its trigger, as it may.
    """

    def time_of(text):
        stamps = [record["timestamp"] for record in records if text in str(record["event"])]
        return datetime.fromisoformat(stamps[0].replace("Z", "+00:00")).timestamp() if stamps else None

    started, fired = time_of(") starting"), time_of("Trigger fired event")
    return None if started is None or fired is None else fired - started


def test_a_job_that_ends_as_its_task_defers_holds_its_trigger_for_ten_seconds(airflow):
    airflow.client.wait_ready(airflow.client.apply_pool("p", {"pool": {"workers": 1}}), PATIENCE)

    run = airflow.run("ends_as_it_defers").wait()

    assert list(run.tries.values()) == [1] * TASKS
    assert airflow.query("select * from log where event = 'state mismatch'") == []
    held = [seconds_in_trigger(run.records("job", index)) for index in range(TASKS)]
    assert min(seconds for seconds in held if seconds is not None) >= 10
