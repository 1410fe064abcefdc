from airflow.sdk import DAG
from scenario_parts import POOL, SERVICE, job

from warmfleet.airflow import JobSensor, PoolJobOperator, ServiceUpOperator, warm_pool

FAILED_INSTALL = "seq -f 'Collecting package-%g' 300; echo 'ERROR: No matching distribution'; exit 1"

with DAG("page_history"):
    with warm_pool("broken", spec={**POOL, "setup": FAILED_INSTALL}) as workers:
        PoolJobOperator(task_id="never", worker_pool=workers, run="true")

    ServiceUpOperator(task_id="release", name="released", spec={**SERVICE, "setup": "echo a setup that works"})
    submitted = job("submit", "echo from the watched job", wait_for_completion=False)
    JobSensor(task_id="watch", job_id=submitted.job_id)
