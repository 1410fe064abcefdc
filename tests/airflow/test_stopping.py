"""A job is cancelled when that is meant, and a run leaves nothing behind however it ends."""

import socket
from urllib.parse import urlsplit

import pytest

from tests.support.airflow import PATIENCE
from tests.support.processes import is_running
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.xdist_group("airflow"), pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def runs(start):
    dags = ("stopped_by_hand", "setup_fails", "marked_during_setup", "no_teardown")
    return {
        dag_id: start(dag_id)
        for dag_id in (*dags, "cleared_when_finished", "marked_while_paused", "cleared_while_paused")
    }


def wait_for_replicas(run, fleets):
    def running():
        found = run.fleets()
        return len(found) == fleets and all(any(each["pid"] for each in f["replicas"]) for f in found) and found

    return wait_until(running, PATIENCE, "the run's replicas to start")


def assert_gone(fleets):
    for fleet in fleets:
        assert not [each for each in fleet["replicas"] if is_running(each["pid"])]
        if fleet["endpoint"]:
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.1", urlsplit(fleet["endpoint"]).port)).close()


def test_marking_or_clearing_a_task_stops_its_job_deferred_or_not(runs):
    run = runs["stopped_by_hand"]
    marks = {"marked_failed": "failed", "marked_success": "success", "marked_on_worker": "failed"}
    cleared = ("cleared", "cleared_on_worker")
    for task in (*marks, *cleared):
        run.wait_started(task)
    for task in ("marked_failed", "marked_success", "cleared"):
        run.wait_triggered(task)

    for task, state in marks.items():
        run.mark(state, task)
    for task in cleared:
        run.clear(task, prevent_running_task=False)

    for task in marks:
        run.wait_statuses(task, "CANCELLED")
    for task in cleared:
        run.wait_started(task, times=2)
    run.wait_triggered("cleared")
    assert run.state == "running"
    run.go().wait("failed")
    for task in cleared:
        assert run.statuses(task) == ["CANCELLED", "SUCCEEDED"]
        assert run.starts(task) == [job["id"] for job in run.jobs(task)]
        assert run.xcom(task) == run.starts(task)[1]


def test_a_clear_stops_the_job_even_if_no_next_try_is_scheduled(runs, airflow):
    run = runs["cleared_while_paused"]
    run.wait_triggered("job")

    airflow.api("PATCH", f"/dags/{run.dag_id}", json={"is_paused": True})
    run.clear("job")

    run.wait_statuses("job", "CANCELLED")


def test_the_execution_timeout_holds_while_deferred(start):
    # Not with the others: in their rush, Airflow's API server can take the whole timeout to answer.
    run = start("execution_timeout")
    run.wait_for("job", "failed")

    (job,) = run.jobs("job")
    assert job["timed_out"] or job["status"] == "CANCELLED"
    assert 10 < job["ended_at"] - job["submitted_at"] < 60
    assert "DEFERRED" in run.log("job")
    assert "AirflowTaskTimeout" in run.log("job")
    assert run.state == "running"
    run.go().wait("failed")


def test_a_setup_that_fails_halfway_leaves_nothing(runs):
    run = runs["setup_fails"].wait("failed")
    assert run.states["api_down"] == "upstream_failed"
    assert "half done" in run.log("api_up")
    run.wait_nothing_left()


def test_a_run_marked_failed_during_setup_leaves_nothing(runs):
    run = runs["marked_during_setup"]
    fleets = wait_for_replicas(run, 1)

    run.mark("failed")

    # Not `wait("failed")`: with its work skipped, Airflow ends such a run as a success.
    run.wait_nothing_left()
    assert run.states["api_down"] == "upstream_failed"
    assert_gone(fleets)


def test_a_run_with_no_teardown_frees_what_it_owns_but_no_shared_pool(runs, airflow):
    run = runs["no_teardown"].wait()
    run.wait_nothing_left()
    assert run.statuses("not_waited_for") == ["CANCELLED"]
    assert len(run.jobs("reserve")) == 1
    assert airflow.client.status("scenarios").ready


def test_a_run_that_is_marked_while_its_dag_is_paused_leaves_nothing(runs, airflow):
    run = runs["marked_while_paused"]
    run.wait_started("job")

    airflow.api("PATCH", f"/dags/{run.dag_id}", json={"is_paused": True})
    run.mark("failed")

    run.wait_nothing_left()


def test_clearing_a_task_of_a_finished_run_brings_its_pool_back_and_removes_it_again(runs):
    run = runs["cleared_when_finished"].wait()
    assert not run.fleets()

    run.clear("job", reset_dag_runs=True)

    run.wait()
    assert run.tries == {"pool_up": 2, "job": 2, "pool_down": 2}
    first, second = run.jobs()
    assert first["pool_id"] != second["pool_id"]
    assert run.xcom("job") == second["id"]
    assert not run.fleets()


@pytest.mark.slow
def test_a_run_that_times_out_leaves_nothing(start):
    run = start("dagrun_timeout")
    fleets = wait_for_replicas(run, 2)
    run.wait_started("on_shared_pool")

    run.wait("failed").wait_nothing_left()

    assert (run.states["pool_down"], run.states["api_down"]) == ("skipped", "skipped")
    assert run.statuses("on_shared_pool") == ["CANCELLED"]
    assert_gone(fleets)
