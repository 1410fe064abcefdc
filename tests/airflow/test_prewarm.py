"""Pools that a real scheduler wakes ahead of their DAGs' runs."""

from datetime import timedelta

import pendulum
import pytest
from airflow.sdk import DAG

from tests.airflow.manual import EXAMPLES
from tests.support.airflow import PATIENCE, Airflow, Run
from tests.support.waiting import wait_until
from warmfleet.airflow import PoolUpOperator

ASLEEP = {"pool": {"workers": 1, "idle_timeout": 1}}
# Five and three quarter hours from UTC, so a schedule that is read in another zone is hours off.
ZONE = "Asia/Kathmandu"
HEAD = """
from datetime import timedelta

import pendulum
from airflow.sdk import DAG, task
from airflow.providers.standard.sensors.time_delta import TimeDeltaSensor
from warmfleet.airflow import PoolUpOperator

def daily(dag_id, cron):
    return DAG(dag_id, schedule=cron, start_date=pendulum.from_timestamp({now}, tz={zone!r}))

def up(name):
    return PoolUpOperator(task_id="up", name=name, spec={spec}, prewarm=timedelta(hours=1))
"""
DAGS = """
def load():
    import os
    return os.environ["WARMFLEET_JOB_ID"]

with daily("soon", {soon!r}):
    @task.warmfleet(worker_pool=up("{{{{ dag.dag_id }}}}").handle, warm={{"loaded_by": load}})
    def use(loaded_by):
        return int(loaded_by)

    use()

with daily("later", {later!r}):
    up("later")

with daily("paused", {soon!r}):
    up("paused")

with daily("mapped", {soon!r}):
    PoolUpOperator.partial(task_id="up", name="mapped", prewarm=timedelta(hours=1)).expand(workers=[1])

with daily("begun", "@once"):
    TimeDeltaSensor(task_id="first", delta=timedelta(hours=1), deferrable=True) >> up("begun")
"""
DELETED = """
with daily("deleted", {soon!r}):
    up("deleted")
"""


@pytest.fixture
def airflow(tmp_path):
    now, source = pendulum.now(ZONE), tmp_path / "source"
    soon, later = (f"{at.minute} {at.hour} * * *" for at in (now.add(minutes=50), now.add(minutes=90)))
    values = {"now": now.int_timestamp, "zone": ZONE, "spec": ASLEEP, "soon": soon, "later": later}
    source.mkdir()
    (source / "dags.py").write_text((HEAD + DAGS).format(**values))
    (source / "deleted.py").write_text((HEAD + DELETED).format(**values))
    (source / "nightly_scores.py").write_text(EXAMPLES["nightly_scores.py"])
    options = {"dag_processor.refresh_interval": 3, "core.dags_are_paused_at_creation": True}
    with Airflow(tmp_path, dags=[source], options=options).running() as airflow:
        yield airflow


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.long
def test_a_pool_is_awake_and_loaded_while_a_run_is_near_and_at_no_other_time(airflow):
    client = airflow.client

    def wait_awake(expected, *names):
        def reached():
            return all(bool(client.status(name).ready_replicas) == expected for name in names)

        wait_until(reached, PATIENCE, f"{names} to be {'awake' if expected else 'asleep'}")

    def prewarm_jobs():
        return [job.id for job in client.jobs(name="prewarm soon", status=["SUCCEEDED"]).jobs]

    def was_kept_awake(name):
        return any("Kept awake" in event.message for event in client.events(name))

    for name in ("later", "paused", "deleted", "mapped", "begun"):
        client.apply_pool(name, ASLEEP)
    wait_until(lambda: len(airflow.query("select dag_id from dag")) == 7, PATIENCE, "the DAGs to be read")
    for dag_id in ("later", "deleted", "mapped", "begun", "soon", "nightly_scores"):
        airflow.api("PATCH", f"/dags/{dag_id}", json={"is_paused": False})
    example = airflow.run("nightly_scores")
    airflow.run("soon").wait()
    wait_until(lambda: all(map(was_kept_awake, ("soon", "deleted", "mapped", "begun"))), PATIENCE, "the leases")
    wait_awake(True, "soon", "deleted", "mapped", "begun")

    # A new worker holds nothing of the first run.
    client.replica_down("soon", client.status("soon").replicas[0].id)
    wait_until(prewarm_jobs, PATIENCE, "the loader to run")
    assert airflow.run("soon").wait().xcom("use") in prewarm_jobs()
    assert example.wait().xcom("score") == 7

    airflow.api("PATCH", "/dags/soon", json={"is_paused": True})
    (airflow.folder / "dags/deleted.py").unlink()
    ((run_id,),) = airflow.query("select run_id from dag_run where dag_id = 'begun'")
    Run(airflow, "begun", f"/dags/begun/dagRuns/{run_id}").mark("failed")
    wait_awake(False, "soon", "deleted", "begun")
    wait_awake(True, "mapped")
    assert (was_kept_awake("later"), was_kept_awake("paused")) == (False, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prewarm": 60}, "needs a shared pool"),
        ({"name": "pool", "owned": True, "prewarm": 60}, "needs a shared pool"),
        ({"name": "pool", "prewarm": timedelta(minutes=-1)}, "from zero to a day"),
        ({"name": "pool", "prewarm": timedelta(600)}, "from zero to a day"),
        ({"name": "pool", "prewarm": "{{ params.lead }}"}, "cannot be a template"),
    ],
)
def test_a_prewarm_that_could_have_no_effect_is_refused_when_the_dag_is_read(arguments, message):
    with DAG("d"), pytest.raises(ValueError, match=message):
        PoolUpOperator(task_id="up", **arguments)
