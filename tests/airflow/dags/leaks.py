from datetime import timedelta

from airflow.sdk import DAG
from scenario_parts import AWAIT_GO, GIVE_ID, NOTE_START, PLACE, POOL, SERVICE, job

from warmfleet.airflow import PoolUpOperator, WorkerAcquireOperator, running_service, warm_pool

with DAG("dagrun_timeout", dagrun_timeout=timedelta(seconds=60)):
    with running_service("api", SERVICE, wait_for=None), warm_pool("pool", POOL, wait_for=None) as workers:
        job("on_own_pool", worker_pool=workers)
    job("on_shared_pool")

with DAG("setup_fails"), running_service("api", {**SERVICE, "setup": "echo half done; exit 1"}):
    job("never")

with DAG("marked_during_setup"), running_service("api", {**SERVICE, "setup": AWAIT_GO}, envs=PLACE):
    job("never")

with DAG("no_teardown"):
    unnamed = PoolUpOperator(task_id="up", spec=POOL, wait_for=None)
    WorkerAcquireOperator(task_id="reserve", worker_pool=unnamed.handle)
    job("not_waited_for", wait_for_completion=False)

with DAG("cleared_when_finished"), warm_pool("pool", POOL) as workers:
    job("job", f"{NOTE_START}; {GIVE_ID}", worker_pool=workers)

with DAG("marked_while_paused"), warm_pool("pool", POOL, wait_for=None) as workers:
    job("job", worker_pool=workers)
