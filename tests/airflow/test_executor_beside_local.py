"""The executor beside the local executor, on a dedicated controller. tests/airflow/executor has the longer tests."""

import pytest

from tests.support.waiting import wait_until

pytestmark = [pytest.mark.xdist_group("airflow"), pytest.mark.timeout(900)]


def test_only_the_tasks_that_name_it_run_as_jobs_and_airflow_shows_their_logs(airflow, start):
    run = start("mixed_executors").wait()
    wait_until(lambda: run.statuses() == ["SUCCEEDED"] * 2)

    assert run.xcom("local") is None
    for task in ("by_alias", "by_class"):
        (job,) = run.jobs(task)
        assert (run.xcom(task), job["pool"]) == (str(job["id"]), "scenarios")
        records = airflow.api("GET", f"{run.path}/taskInstances/{task}/logs/1")["content"]
        assert [record["event"] for record in records].count("hello from the task") == 1
