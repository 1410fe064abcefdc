import os

from airflow.sdk import DAG, task

with DAG("mixed_executors"):

    def job_id():
        print("hello from the task")
        return os.environ.get("WARMFLEET_JOB_ID")

    task(job_id, task_id="local")()
    task(job_id, task_id="by_alias", executor="warm", queue="scenarios")()
    task(job_id, task_id="by_class", executor="WarmfleetExecutor", queue="scenarios")()
