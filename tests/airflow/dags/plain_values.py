"""Tasks that name no pool, and a function that takes the whole context."""

from airflow.sdk import DAG, task

from warmfleet.airflow import PoolJobOperator, warm_pool

with DAG("plain_values", params={"size": 3}), warm_pool("plain"):

    @task.warmfleet
    def describe(logical_date, **context):
        return {"next_hour": logical_date.hour + 1, "context": {name: repr(each) for name, each in context.items()}}

    describe()
    PoolJobOperator.partial(task_id="mapped").expand(run=["echo 4 > $WARMFLEET_RESULT"])
