from airflow.sdk import DAG
from scenario_parts import job

with DAG("page_tabs"):
    job("retried", retries=1, retry_delay=0)
    job("other")
