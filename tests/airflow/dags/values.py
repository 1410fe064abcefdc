import sys
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum

from airflow.sdk import DAG, dag, task
from pydantic import BaseModel
from scenario_parts import SMALL

from warmfleet.airflow import WarmfleetHook

WITH_PANDAS = {**SMALL, "envs": {"WARMFLEET_PYTHON": sys.executable}}


class State(Enum):
    PAID = "paid"


@dataclass
class Window:
    first: date


class Invoice(BaseModel):
    state: State
    total: Decimal


with DAG("values"):

    @task(multiple_outputs=True)
    def prepare():
        import pandas as pd

        return {"frame": pd.DataFrame({"n": [1, 2]}), "window": Window(date(2030, 1, 31))}

    @task.warmfleet(multiple_outputs=True, **WITH_PANDAS)
    def bill(frame, window):
        invoice = Invoice(state=State.PAID, total=Decimal("0.10"))
        return {"frame": frame * 2, "small": [invoice, window, float("nan"), b"\0"]}

    @task.warmfleet(**WITH_PANDAS)
    def pages():
        return [letter * 600_000 for letter in "ab"]

    @task.warmfleet(**WITH_PANDAS)
    def initial(page, limit):
        return {page[0].encode()} if len(page) < limit else None

    @task.warmfleet(**WITH_PANDAS)
    def union(sets):
        return sorted(set().union(*sets))

    @task
    def report(frame, small, letters):
        return repr([WarmfleetHook().load(frame).n.tolist(), *small, letters])

    prepared = prepare()
    billed = bill(prepared["frame"], prepared["window"])
    report(billed["frame"], billed["small"], union(initial.partial(limit=float("inf")).expand(page=pages())))


@dag
def values_of_local_classes():
    @dataclass
    class Point:
        x: int

    @task.warmfleet(**SMALL)
    def points():
        return [Point(1), Point(2)]

    @task
    def check(point):
        assert isinstance(point, Point)
        return point.x

    check.expand(point=points())


values_of_local_classes()
