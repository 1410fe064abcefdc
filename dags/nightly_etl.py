"""Sum up each day's orders by product category, and store the result beside them.

The connection `shop` names an SQLite file in its host field. `make airflow` makes both, with a week of orders. A run
replaces only its own day, so you can run it again or backfill it.
"""

from datetime import datetime

import pandas as pd
from airflow.sdk import DAG, Asset, CronDataIntervalTimetable, task
from shop import database, sales

from warmfleet.airflow import WarmfleetHook, warm_pool

CONNECTION = "shop"
DAILY_SALES = Asset("daily_sales")

with DAG(
    "nightly_etl",
    doc_md=__doc__,
    schedule=CronDataIntervalTimetable("@daily", timezone="UTC"),  # a plain "@daily" has intervals of no length
    start_date=datetime(2025, 1, 1),
    is_paused_upon_creation=True,  # it needs its connection
    tags=["warmfleet"],
) as dag:
    with warm_pool("etl", workers=2, requirements=["pandas", "pyarrow"]):

        @task.warmfleet(connections=[CONNECTION])
        def extract_orders(data_interval_start=None, data_interval_end=None) -> pd.DataFrame:
            with database.connect(CONNECTION) as shop:
                interval = [data_interval_start.isoformat(), data_interval_end.isoformat()]
                return pd.read_sql("select * from orders where placed_at >= ? and placed_at < ?", shop, params=interval)

        @task.warmfleet(connections=[CONNECTION])
        def extract_products() -> pd.DataFrame:
            with database.connect(CONNECTION) as shop:
                return pd.read_sql("select * from products", shop, index_col="product")

        @task.warmfleet
        def transform(orders: pd.DataFrame, products: pd.DataFrame) -> pd.DataFrame:
            return sales.by_category(sales.clean(orders), products)

        @task.warmfleet(connections=[CONNECTION], outlets=[DAILY_SALES])
        def load(summary: pd.DataFrame, data_interval_start=None) -> int:
            day = data_interval_start.date().isoformat()
            with database.connect(CONNECTION) as shop:
                shop.execute("delete from daily_sales where day = ?", [day])
                summary.assign(day=day).to_sql("daily_sales", shop, if_exists="append")
            return len(summary)

        summary = transform(extract_orders(), extract_products())
        loaded = load(summary)

    @task
    def report(summary) -> int:
        """An ordinary task gets a small reference, and loads the frame if it needs it."""
        frame = WarmfleetHook().load(summary)
        print(frame.to_string())
        return int(frame["cents"].sum())

    loaded >> report(summary)
