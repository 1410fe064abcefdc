"""The shop's database."""

import contextlib
import json
import os
import sqlite3

SCHEMA = """
create table products (product text primary key, category text, price_cents integer);
create table orders (order_id integer, placed_at text, product text, quantity integer, status text);
create table daily_sales (day text, category text, orders integer, cents integer, primary key (day, category));
"""


@contextlib.contextmanager
def connect(conn_id):
    """Open one of the task's `connections`, and commit unless there is an error.

    Reading the variable needs no library. With a provider among the pool's requirements, its hook would read it.
    """
    path = json.loads(os.environ[f"AIRFLOW_CONN_{conn_id.upper()}"])["host"]
    with contextlib.closing(sqlite3.connect(path, timeout=60)) as database, database:
        yield database
