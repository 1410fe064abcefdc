import contextlib
import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
import requests

from tests.support.controller import Controller
from tests.support.processes import processes_under
from tests.support.waiting import wait_until


def agents_of(controller):
    return processes_under(controller.home.replicas, where=lambda each: "agent" in " ".join(each.cmdline()))


def test_a_job_runs_on_through_a_crash_and_one_that_ended_meanwhile_is_settled(own_controller, board):
    controller = own_controller(agent_poll_seconds=1, agent_lost_seconds=20)
    with controller.client() as client:
        client.apply_pool("pool", {"pool": {"workers": 2}})
        pids = [replica.pid for replica in client.wait_ready("pool", timeout=90).replicas]
        runs = [
            board.hold("long"),
            board.hold("short", f"echo output; echo 1 > $WARMFLEET_RESULT; {board.say('done')}"),
        ]
        jobs = client.submit_many([*({"run": run} for run in runs), {"run": "true"}], pool="pool")
        board.wait_for("long")
        board.wait_for("short")
        url = controller.url
        controller.kill()
        board.open("short")
        board.wait_for("done")
        assert controller.start().url == url
        assert (client.wait(jobs[1], timeout=60).result, client.logs(jobs[1])) == (1, "output\n")
        board.open("long")
        assert {(job.status, job.attempts) for job in client.wait_all(jobs, timeout=60)} == {("SUCCEEDED", 1)}
        assert [replica.pid for replica in client.status("pool").replicas] == pids
        assert "2 replicas (0 in mid-launch) and 3 unfinished jobs (2 running)" in controller.log


def test_a_crash_in_mid_launch_doubles_nothing_and_one_in_mid_teardown_leaves_nothing(own_controller, board):
    controller = own_controller(stop_grace_seconds=3)
    with controller.client() as client:
        client.apply_pool("bystander", {"pool": {}})
        bystander = client.wait_ready("bystander", timeout=90).replicas[0].pid
        fleet = client.apply_pool("pool", {"pool": {"workers": 3}, "setup": board.say("setup")}).fleet
        controller.kill()
        controller.start()
        replicas = client.wait_ready("pool", timeout=90).replicas
        assert {each.pid for each in agents_of(controller)} >= {bystander, *(replica.pid for replica in replicas)}
        assert board.said == ["setup"] * 3
        job = client.submit({"run": f"trap '' TERM; {board.hold('job')}"}, pool="pool")
        board.wait_for("job")
        controller.request("POST", f"/v1/fleets/{fleet.id}/down", json={"cancel_jobs": True})
        controller.kill()
        controller.start()
        client.wait_gone(fleet, timeout=90)
        assert client.job(job).status == "CANCELLED"
        assert not processes_under(controller.home.replicas, where=lambda each: fleet.id in each.cwd())
        assert client.status("bystander").replicas[0].pid == bystander


def test_a_job_that_ended_in_time_during_an_outage_keeps_its_success_and_outputs(own_controller, board):
    controller = own_controller()
    with controller.client() as client:
        client.apply_pool("pool", {"pool": {}})
        run = board.hold("job", f"echo kept > $WARMFLEET_OUTPUTS/file; {board.say('done')}")
        job = client.submit({"run": run, "timeout": 4}, pool="pool")
        board.wait_for("job")
        overdue_at = time.monotonic() + 6
        controller.kill()
        board.open("job")
        board.wait_for("done")
        wait_until(lambda: time.monotonic() > overdue_at)
        controller.start()
        job = client.wait(job, timeout=90)
        assert (job.status, job.outputs) == ("SUCCEEDED", f"job://{job.id}")


def test_a_worker_that_died_with_the_controller_is_replaced(own_controller, board):
    controller = own_controller()
    with controller.client() as client:
        client.apply_pool("pool", {"pool": {}})
        job = client.submit({"run": board.hold("job")}, pool="pool")
        board.wait_for("job")
        pid = wait_until(lambda: client.status("pool").replicas[0].pid)
        controller.kill()
        os.kill(pid, signal.SIGKILL)
        controller.start()
        board.wait_for("job", times=2)
        board.open("job")
        assert client.wait(job, timeout=60).status == "SUCCEEDED"


def test_max_lifetime_holds_with_no_controller(own_controller):
    controller = own_controller()
    with controller.client() as client:
        client.apply_pool("pool", {"pool": {"max_lifetime": 8}, "setup": "echo started; sleep 600"})
        wait_until(lambda: "started" in client.status("pool").log_tail)
        controller.kill()
        wait_until(lambda: not processes_under(controller.home.replicas))


def test_a_second_controller_is_refused_or_stands_by(own_controller, tmp_path):
    first = own_controller()
    second = Controller(tmp_path / "second", secret_key=first.home.secret_key.read_text().strip(), **database_of(first))
    refused = subprocess.run([sys.executable, "-m", "warmfleet.controller"], env=second.env, capture_output=True)
    assert (refused.returncode, b"Another controller is active" in refused.stderr) == (3, True)
    with first.client() as client:
        client.apply_pool("pool", {"pool": {"workers": 0}})
    try:
        second.launch("--wait-for-lock")
        wait_until(lambda: "Standing by" in second.log)
        first.stop()
        with second.wait_until_listening().client() as client:
            assert client.status("pool").kind == "pool"
    finally:
        second.close()


def test_another_secret_key_is_refused(own_controller):
    controller = own_controller()
    controller.stop()
    env = {**controller.env, "WARMFLEET_SECRET_KEY": "not the key of this state"}
    refused = subprocess.run([sys.executable, "-m", "warmfleet.controller"], env=env, capture_output=True)
    assert (refused.returncode, b"Restore secret.key" in refused.stderr) == (2, True)


@pytest.mark.slow
def test_a_database_outage_pauses_the_controller_and_loses_nothing(start_controller, postgres, board):
    controller = start_controller(database_url=postgres.new_database())
    with controller.client() as client:
        client.apply_pool("pool", {"pool": {}})
        jobs = client.submit_many([{"run": board.hold("job", "echo 5 > $WARMFLEET_RESULT")}] * 2, pool="pool")
        board.wait_for("job")
        postgres.crash()
        try:
            board.open("job")
            wait_until(lambda: controller.request("GET", "/readyz").status_code == 503)
            assert controller.request("GET", f"/v1/jobs/{jobs[0].id}").status_code == 503
            assert (controller.request("GET", "/healthz").status_code, board.said) == (200, ["job"])
        finally:
            postgres.start()
        assert [(job.result, job.attempts) for job in client.wait_all(jobs, timeout=90)] == [(5, 1), (5, 1)]


@pytest.mark.slow
def test_a_controller_that_has_lost_the_lock_writes_nothing(start_controller, postgres):
    shared = {"database_url": postgres.new_database(), "secret_key": "the key that both controllers have"}
    first = start_controller(**shared)
    paused = psutil.Process(first.process.pid)
    paused.suspend()
    name = shared["database_url"].rpartition("/")[2]
    postgres.execute("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = %s", name)
    second = start_controller(**shared)
    paused.resume()
    with contextlib.suppress(requests.ConnectionError):
        body = {"name": "late", "spec": {"pool": {"min_replicas": 0}}, "request_id": "late"}
        assert first.request("POST", "/v1/fleets", json=body).status_code == 503
    assert first.process.wait(60) == 3
    first.process = None
    second.stop()
    assert second.start().request("GET", "/v1/fleets").json() == []


def database_of(controller):
    return {"database_url": json.loads(controller.home.config.read_text())["database_url"]}
