"""Short tasks in numbers, under one scheduler and under two. `SOAK=full` (`make soak`) runs 1,000 in each test."""

import os

import pytest

from tests.airflow.executor.deployment import ExecutorAirflow, TaskRun
from tests.support.airflow import PATIENCE
from tests.support.waiting import wait_until

TASKS = 1000 if os.environ.get("SOAK") == "full" else 32
LIMIT_SECONDS = PATIENCE + 2 * TASKS

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("executor"), pytest.mark.timeout(2 * PATIENCE + LIMIT_SECONDS)]


def run_short_tasks(airflow, folder):
    (folder / "count").write_text(str(TASKS))
    run = TaskRun(airflow, "short_tasks", folder)
    wait_until(lambda: run.state in ("success", "failed"), LIMIT_SECONDS, "the short tasks to end")
    return run


def assert_each_ran_once(run):
    assert run.events("state mismatch") == []
    assert run.state == "success", run.describe()
    assert sorted(run.starts("started")) == list(range(TASKS))
    assert sorted(run.starts("resumed")) == list(range(0, TASKS, 4))
    assert set(run.tries.values()) == {1}


def schedulers_of(run):
    sql = "select distinct queued_by_job_id from task_instance where dag_id = ? and run_id = ?"
    return run.airflow.query(sql, run.dag_id, run.run_id)


def test_short_tasks_that_defer_cause_no_state_mismatch(airflow, tmp_path):
    assert_each_ran_once(run_short_tasks(airflow, tmp_path))


@pytest.fixture(scope="module")
def two_schedulers(postgres, tmp_path_factory):
    airflow = ExecutorAirflow(tmp_path_factory.mktemp("two-schedulers"), postgres.new_database())
    # Each scheduler has two slots, so it takes both of them to run four tasks at once.
    airflow.env |= {"AIRFLOW__CORE__PARALLELISM": "2", "AIRFLOW__SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": "1"}
    airflow.commands = {**airflow.commands, "second": airflow.commands["scheduler"]}
    with airflow.running():
        sql = "select id from job where job_type = 'SchedulerJob' and state = 'running'"
        wait_until(lambda: len(airflow.query(sql)) == 2, PATIENCE, "both schedulers to run")
        yield airflow


@pytest.mark.soak
def test_two_schedulers_share_short_tasks_and_run_each_once(two_schedulers, tmp_path):
    run = run_short_tasks(two_schedulers, tmp_path)
    assert_each_ran_once(run)
    assert len(schedulers_of(run)) == 2


@pytest.mark.soak
def test_a_second_scheduler_adopts_the_tasks_of_one_that_stops(two_schedulers, tmp_path):
    airflow, tasks = two_schedulers, [f"hold_{number}" for number in range(4)]
    run = TaskRun(airflow, "held_tasks", tmp_path)
    for task in tasks:
        run.wait_started(task)
    assert len(schedulers_of(run)) == 2
    leaving = airflow.processes.pop("second")
    leaving.terminate()
    leaving.wait(PATIENCE)
    wait_until(lambda: len(schedulers_of(run)) == 1, PATIENCE, "the adoption")
    run.go().wait()
    run.wait_statuses(None, *["SUCCEEDED"] * 4)
    assert [len(run.starts(task)) for task in tasks] == [1] * 4
    assert (set(run.tries.values()), run.events("state mismatch")) == ({1}, [])
