"""One job for one piece of work, through crashes, retries, clears and outages."""

import pytest

from tests.airflow.flaky_proxy import FlakyProxy

pytestmark = [pytest.mark.xdist_group("airflow"), pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def proxy(airflow):
    with FlakyProxy(airflow.controller.url) as proxy:
        airflow.add_connection("flaky", proxy.url, airflow.controller.token)
        yield proxy
        airflow.api("DELETE", "/connections/flaky")


@pytest.fixture(scope="module")
def runs(airflow, start, proxy):
    proxy.fail(10, from_request="POST /v1/jobs")
    airflow.add_connection("wrong_token", airflow.controller.url, "not-the-token")
    runs = {dag_id: start(dag_id) for dag_id in ("outage", "killed_after_submitting", "fails_once", "wrong_token")}
    yield {**runs, "mapped": [start("five_mapped"), start("five_mapped")]}
    airflow.api("DELETE", "/connections/wrong_token")


def test_a_refused_token_fails_at_once_and_names_the_connection(runs):
    run = runs["wrong_token"].wait("failed")
    assert run.tries == {"job": 1}
    assert "connection 'wrong_token'" in run.log("job")


def test_a_retry_after_a_crash_attaches_to_the_same_job(runs):
    run = runs["killed_after_submitting"]
    run.wait_triggered("job")
    assert run.tries == {"job": 2}

    run.go().wait()

    assert run.statuses() == ["SUCCEEDED"]
    assert run.starts("job") == [run.xcom("job")]


def test_a_retry_after_a_failure_is_a_new_job_and_so_is_a_clear(runs):
    run = runs["fails_once"].wait()
    assert run.statuses() == ["FAILED", "SUCCEEDED"]

    run.clear("job", reset_dag_runs=True)

    assert run.wait().statuses() == ["FAILED", "SUCCEEDED", "SUCCEEDED"]
    assert run.xcom("job") == run.starts("job")[2]


def test_mapped_tasks_of_concurrent_runs_have_a_job_each(runs):
    first, second = (run.wait() for run in runs["mapped"])
    assert len({run.xcom("job", map_index=index) for run in (first, second) for index in range(5)}) == 10

    first.clear("job", map_index=3, reset_dag_runs=True)

    first.wait()
    assert [len(first.starts(f"job{index}")) for index in range(5)] == [1, 1, 1, 2, 1]
    assert [len(second.starts(f"job{index}")) for index in range(5)] == [1] * 5


def test_outages_are_ridden_out_on_the_worker_and_in_the_trigger(runs, proxy):
    run = runs["outage"]
    run.wait_triggered("job")
    run.wait_started("job")
    on_worker = proxy.refused
    assert on_worker > 1

    proxy.fail(10, from_request="GET /v1/jobs/")
    run.go().wait()

    assert proxy.refused > on_worker + 1
    assert (run.tries, run.starts("job")) == ({"job": 1}, [run.xcom("job")])
