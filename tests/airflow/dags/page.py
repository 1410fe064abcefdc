from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG
from scenario_parts import AWAIT_GO, POOL, job

from warmfleet.airflow import PoolUpOperator

with DAG("page_links"):
    pool = PoolUpOperator(task_id="up", spec=POOL, wait_for=None)
    deferred = job("job", f"echo before the gate; {AWAIT_GO}; echo after the gate", worker_pool=pool.handle)
    deferred >> job("on_worker", AWAIT_GO.replace("/go", "/finish"), worker_pool=pool.handle, deferrable=False)

with DAG("page_other"):
    EmptyOperator(task_id="nothing")
