"""An ETL DAG as it would be written for `@task`, with only the decorator and the block changed."""

import json
import os

import pandas as pd
from airflow.sdk import DAG, task
from mylib import clean

from warmfleet.airflow import WarmfleetHook, warm_pool

TABLE = "orders"

with DAG("etl", schedule="@daily", is_paused_upon_creation=True):
    with warm_pool("etl", workers=2, requirements=["pandas", "pyarrow"]) as pool:

        @task.warmfleet(connections=["warehouse"])
        def extract(data_interval_start=None) -> pd.DataFrame:
            folder = json.loads(os.environ["AIRFLOW_CONN_WAREHOUSE"])["host"]
            orders = pd.read_csv(f"{folder}/{TABLE}.csv", parse_dates=["placed_at"])
            return orders[orders["placed_at"] < data_interval_start]

        @task.warmfleet(cache=True)
        def transform(df: pd.DataFrame) -> pd.DataFrame:
            return clean(df)

        table = transform(extract())

    @task
    def report(table):
        return len(WarmfleetHook().load(table))

    report(table)
