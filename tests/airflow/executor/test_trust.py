"""What happens to a task when its process, its worker, the scheduler or the controller is disturbed."""

import os
import signal

import psutil
import pytest

from tests.support.airflow import PATIENCE
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("executor"), pytest.mark.timeout(3 * PATIENCE)]

PAUSED, OPEN = {"pool": {"workers": 0}}, {"pool": {"workers": 1}}


@pytest.fixture(scope="module")
def stopped(airflow, start):
    airflow.write_pool("paused", PAUSED)
    run = start("stopped")
    yield run
    run.go()


def test_marking_a_running_task_leaves_no_process(stopped):
    stopped.wait_started("marked")
    stopped.mark("failed", "marked")
    stopped.wait_processes_gone("marked")


def test_clearing_a_running_task_ends_its_processes_before_the_next_try(stopped):
    stopped.wait_started("cleared")
    first = [*stopped.starts("cleared"), *stopped.starts("cleared.daemon")]
    stopped.clear("cleared")
    stopped.wait_started("cleared", 2)
    assert [pid for pid in first if psutil.pid_exists(pid)] == []


def test_a_killed_task_is_retried_by_airflow_and_not_by_the_controller(stopped):
    stopped.wait_started("killed")
    os.kill(stopped.starts("killed")[0], signal.SIGKILL)
    stopped.wait_started("killed", 2)
    assert [(job["status"], job["attempts"]) for job in stopped.jobs("killed")] == [("FAILED", 1), ("RUNNING", 1)]
    assert "killed by SIGKILL" in stopped.log("killed")


def test_marking_a_queued_task_cancels_its_job(stopped):
    stopped.wait_statuses("waiting", "PENDING")
    stopped.mark("success", "waiting")
    stopped.wait_statuses("waiting", "CANCELLED")


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGTERM], ids=["lost", "preempted"])
def test_a_worker_that_goes_fails_the_try_with_the_reason_and_the_log_stays(airflow, start, blow):
    airflow.write_pool("fragile", OPEN)
    run = start("lost_worker")
    run.wait_started("hold")
    wait_until(lambda: "is holding" in run.log("hold"))
    (worker,) = [each for each in airflow.pool("fragile").replicas if each.used_by]
    os.kill(worker.pid, blow)
    wait_until(lambda: run.states["hold"] == "failed", 60)
    run.wait_processes_gone("hold")
    (job,) = run.jobs()
    assert (job["attempts"], len(run.starts("hold"))) == (1, 1)
    assert f"orker {worker.id}" in job["reason"]
    assert job["reason"] in run.events("state mismatch")[0][1]
    assert "is holding" in run.log("hold")
    assert job["reason"] in run.log("hold")


def test_updating_and_scaling_down_spare_a_busy_worker(airflow, start):
    airflow.write_pool("changing", OPEN)
    run = start("updated")
    run.wait_started("hold")
    airflow.write_pool("changing", {**OPEN, "envs": {"EDITION": "2"}})
    wait_until(lambda: airflow.pool("changing").live_version == 2)
    airflow.write_pool("changing", {**PAUSED, "envs": {"EDITION": "2"}})
    wait_until(lambda: [each.id for each in airflow.pool("changing").replicas] == [1])
    run.go().wait()
    assert len(run.starts("hold")) == 1
    wait_until(lambda: not airflow.pool("changing").replicas)
    assert "is holding" in run.log("hold")


def test_an_outage_only_delays(airflow, start):
    start("edition").wait()
    with airflow.controller_hung():
        run = start("edition")
        run.wait_for("read", "queued")
        heartbeat = "select max(latest_heartbeat) from job where job_type = 'SchedulerJob'"
        before = airflow.query(heartbeat)
        wait_until(lambda: airflow.query(heartbeat) != before, what="the scheduler to go on")
    assert run.wait().tries == {"read": 1}
    assert len(run.jobs()) == 1


def test_a_restarted_scheduler_adopts_tasks_that_run_wait_or_have_no_job_yet(airflow, start):
    airflow.write_pool("opening", PAUSED)
    run = start("adopted")
    run.wait_started("running")
    run.wait_started("killed")
    run.wait_statuses("queued", "PENDING")
    sql = "select distinct queued_by_job_id from task_instance where run_id = ? and state is not null"
    before = airflow.query(sql, run.run_id)
    with airflow.controller_hung():
        unsent = start("edition")
        unsent.wait_for("read", "queued")
        airflow.restart_scheduler()
        wait_until(lambda: airflow.query(sql, run.run_id) != before, PATIENCE, "the adoption")
    assert (unsent.wait().tries, len(unsent.jobs())) == ({"read": 1}, 1)

    # Only the executor can tell Airflow that a supervisor has died.
    psutil.Process(run.starts("killed")[0]).parent().kill()
    wait_until(lambda: run.states["killed"] == "failed", 60)
    run.wait_processes_gone("killed")
    airflow.write_pool("opening", OPEN)
    run.go().wait("failed")
    assert run.states == {"running": "success", "next": "success", "queued": "success", "killed": "failed"}
    assert set(run.tries.values()) == {1}
    assert len(run.jobs()) == 4


def test_a_pool_that_wakes_too_late_is_named_and_the_task_runs_once(airflow, start, tmp_path):
    airflow.restart_scheduler(task_queued_timeout=10)
    try:
        airflow.write_pool("slow", {**OPEN, "setup": f"until [ -e {tmp_path}/awake ]; do sleep 0.05; done"})
        run = start("slow_pool")
        run.wait_statuses("hold", "CANCELLED", "PENDING")
        (tmp_path / "awake").touch()
        run.go().wait()
    finally:
        airflow.restart_scheduler(task_queued_timeout=600)
    assert (len(run.starts("hold")), run.tries) == (1, {"hold": 1})
    log = run.log("hold")
    assert "did not start on the pool 'slow' within [scheduler] task_queued_timeout, 10 s. It waits for a worker" in log
