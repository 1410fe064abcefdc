"""What the controller does with the executor's jobs. tests/airflow/executor runs them under a real Airflow."""

import io
import json
import sqlite3

import pytest

from tests.support.waiting import wait_until
from warmfleet.model.errors import InvalidInputError
from warmfleet.model.identity import Owner, Work
from warmfleet.model.requests import NewJob, Workload
from warmfleet.spec import Spec

RUN = Owner(deployment="here", dag_id="dag", run_id="run")
SCHEDULER = {"airflow_version": "3.3.2", "python": "/no/such/python"}


def workload(number, **envs):
    return NewJob(
        spec=Spec(envs={"WARMFLEET_SCHEDULER": json.dumps(SCHEDULER), **envs}),
        workload=Workload(body=f"body-of-{number}", token=f"token-of-{number}"),
        key=f"queuing-{number}",
        work=Work(task_id="task", map_index=number),
    )


@pytest.fixture
def stuck_python(tmp_path):
    """A Python that never gets Airflow loaded, so that its workloads keep their slots."""
    script = tmp_path / "python"
    script.write_text(f"#!/bin/sh\necho started >> {tmp_path}/starts; exec sleep 1000")
    script.chmod(0o755)
    return {"WARMFLEET_PYTHON": str(script)}


def test_workloads_fill_the_slots_of_a_worker_and_the_pool_grows_for_the_rest(
    client, make_pool, stuck_python, tmp_path
):
    size = {"min_workers": 0, "max_workers": 5, "tasks_per_worker": 3, "upscale_delay_seconds": 0}
    pool = make_pool(size, envs={**stuck_python, "AIRFLOW__A__B": "pool"})
    workloads = [workload(number, AIRFLOW__A__B="scheduler", AIRFLOW__A__C="scheduler") for number in range(5)]
    jobs = client.submit_many(workloads, pool, owner=RUN.model_copy(update={"run_id": pool}))

    wait_until(lambda: all(job.status == "RUNNING" for job in client.poll_jobs(jobs, wait=0)))
    assert sorted(len(worker.used_by) for worker in client.status(pool).replicas) == [2, 3]
    starts = tmp_path / "starts"
    wait_until(lambda: starts.exists() and len(starts.read_text().split()) == 2, what="one server on each worker")
    options = io.BytesIO()
    client.job_session(jobs[0], ["printenv", "AIRFLOW__A__B", "AIRFLOW__A__C"]).run(options, options)
    assert options.getvalue() == b"pool\nscheduler\n"
    client.cancel_jobs(jobs)
    assert {job.status for job in client.wait_all(jobs, timeout=60)} == {"CANCELLED"}
    assert len(starts.read_text().split()) == 2


def test_a_worker_without_airflow_says_what_to_add(client, make_pool):
    (job,) = client.submit_many([workload(10)], make_pool(), owner=RUN)
    ended = client.wait(job, timeout=60)

    assert (ended.status, ended.attempts) == ("FAILED", 1)
    assert "has no Airflow. Add apache-airflow==3.3.2 to the pool's requirements" in ended.reason


def test_one_queuing_is_one_job_and_the_end_of_its_run_leaves_it_to_airflow(client, make_pool):
    pool, run = make_pool(0), RUN.model_copy(update={"run_id": "ended"})
    (job,) = client.submit_many([workload(1)], pool, owner=run)
    client.end_owner(run)

    (again,) = client.submit_many([workload(1, AIRFLOW__A__B="changed since")], pool, owner=run)
    assert (again.id, again.status, again.workload) == (job.id, "PENDING", True)
    assert run not in client.owners()


def test_workloads_share_a_definition_and_keep_their_tokens_sealed_until_they_end(start_controller):
    controller = start_controller()

    def stored(sql):
        database = sqlite3.connect(controller.home.database)
        try:
            return [row[0] for row in database.execute(sql)]
        finally:
            database.close()

    with controller.client() as client:
        client.apply_pool("paused", {"pool": {"workers": 0}})
        jobs = client.submit_many(map(workload, range(20)), "paused", owner=RUN)
        assert len(stored("select body from warmfleet_definitions")) == 1
        assert all("sealed_workload" in details for details in stored("select details from warmfleet_jobs"))
        files = [path.read_bytes() for path in controller.home.path.glob(f"{controller.home.database.name}*")]
        assert not any(b"token-of" in content or b"body-of" in content for content in files)

        client.cancel_jobs(jobs)
        assert not any("sealed_workload" in details for details in stored("select details from warmfleet_jobs"))


def test_a_workload_needs_a_pool(client):
    with pytest.raises(InvalidInputError, match="A workload needs a pool"):
        client.submit_many([workload(1)], owner=RUN)
