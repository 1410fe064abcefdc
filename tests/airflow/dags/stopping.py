from datetime import timedelta

from airflow.sdk import DAG
from scenario_parts import job

with DAG("stopped_by_hand"):
    job("marked_failed")
    job("marked_success")
    job("cleared")
    job("marked_on_worker", deferrable=False)
    job("cleared_on_worker", deferrable=False)

with DAG("cleared_while_paused"):
    job("job")

with DAG("execution_timeout"):
    job("job", "sleep 300", execution_timeout=timedelta(seconds=15))
    job("outlasts_it")
