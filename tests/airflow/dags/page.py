from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, task
from scenario_parts import AWAIT_GO, POOL, job

from warmfleet.airflow import PoolJobOperator, PoolUpOperator

with DAG("page_links"):
    pool = PoolUpOperator(task_id="up", spec=POOL, wait_for=None)
    deferred = job("job", f"echo before the gate; {AWAIT_GO}; echo after the gate", worker_pool=pool.handle)
    deferred >> job("on_worker", AWAIT_GO.replace("/go", "/finish"), worker_pool=pool.handle, deferrable=False)


class OwnJobOperator(PoolJobOperator):
    pass


with DAG("page_derived_links", default_args={"worker_pool": "scenarios", "job_resources": {"cpus": 0.01}}):

    @task.warmfleet
    def function(number):
        return number

    @task.warmfleet(multiple_outputs=True)
    def own_job_id():
        return {"job_id": 0}

    function.expand(number=[1, 2])
    own_job_id()
    PoolJobOperator(task_id="named_connection", run=":", conn_id="warmfleet_default")
    OwnJobOperator(task_id="subclass", run=":")

with DAG("page_other"):
    EmptyOperator(task_id="nothing")
