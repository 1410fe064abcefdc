"""What a user reads when code cannot travel or fails, and what no one may read."""

import copy
import json
from types import SimpleNamespace

import pytest
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
from airflow.serialization.serialized_objects import DagSerialization

PASSWORD = "hunter2-swordfish"


@pytest.mark.parametrize(
    ("made", "message"),
    [
        ("threading.Lock()", "which is a lock. That cannot travel to a worker. Make it inside the function"),
        ("connect()", "which is an open connection"),
        ("{'log': connect().cursor()}", "which is an open connection"),
        ("requests.Session()", "which is an object of type requests.Session that holds a lock"),
        ("(n for n in [1])", "which is a generator"),
        (f"Holder({PASSWORD!r}, threading.Lock())", "which is a lock"),
        ("DAG('other')", "which is an object of Airflow's (DAG)"),
        ("task(lambda: 1)", "move code that two tasks share into a plain function"),
    ],
)
def test_what_cannot_travel_is_named_when_the_dag_is_parsed(bundle, made, message):
    error = bundle.dag(f"""
        import atexit, dataclasses, sqlite3, threading, requests

        def connect():
            connection = sqlite3.connect(":memory:")
            atexit.register(connection.close)
            return connection

        @dataclasses.dataclass
        class Holder:
            password: str
            lock: object

        THING = {made}

        def helper():
            return THING

        with DAG("d"):
            @task.warmfleet(worker_pool="p")
            def main():
                return helper()
    """).error()

    assert "The function 'main' uses 'helper', and through it 'THING', " in error
    assert message in error
    assert PASSWORD not in error


@pytest.mark.parametrize(
    "made",
    [
        "task.warmfleet(worker_pool='p')(main)(1)",
        "PoolBatchOperator(task_id='t', worker_pool='p', items=[], function=main)",
        "task.warmfleet(worker_pool='p', warm={'item': lambda: LOCK})(lambda item: 1).override(task_id='t')()",
    ],
)
def test_it_is_named_even_if_it_is_defined_below_the_task(bundle, made):
    error = bundle.dag(f"""
        import threading

        def main(item):
            return LOCK

        with DAG("d"):
            {made}

        LOCK = threading.Lock()
    """).error()

    assert "uses 'LOCK', which is a lock" in error


def test_an_object_is_not_made_again_from_a_variable_that_has_changed(bundle):
    error = bundle.dag("""
        import textwrap
        width = 1
        WRAPPER = textwrap.TextWrapper(width)
        width = 2

        def main():
            return WRAPPER.width
    """).error()

    assert "uses 'WRAPPER', which is an object of type textwrap.TextWrapper" in error


def test_a_traceback_has_the_true_files_and_lines(bundle):
    bundle.write({"shop/rules.py": "#\n#\ndef check(amount):\n    raise ValueError(amount)\n"})
    bundle.dag(
        """
        from airflow.sdk import DAG, task
        from shop.rules import check

        class Order:
            def validate(self):
                return step(
                    7)

        step = lambda amount: check(amount)

        def main():
            Order().validate()
        """,
        header="",
    )

    lines = [line.strip() for line in bundle.job().reason.splitlines() if line.strip(" ^~")]

    assert lines[2:] == [
        *('File "etl.py", line 12, in main', "Order().validate()"),
        *('File "etl.py", line 6, in validate', "return step("),
        *(["7)"] if "7)" in lines else []),
        *('File "etl.py", line 9, in <lambda>', "lambda amount: check(amount)"),
        *('File "shop/rules.py", line 4, in check', "raise ValueError(amount)"),
        "ValueError: 7",
    ]


def test_a_library_that_the_worker_lacks_is_named_with_the_fix(bundle):
    reason = bundle.dag("from yaml import safe_load\ndef main(): return safe_load('1')").job().reason

    assert 'The worker has no module yaml. Add its library to the pool, as in requirements=["pyyaml"]' in reason
    assert "warmfleet_runtime" not in reason


def test_a_constant_shows_nowhere(bundle, worker):
    bundle.dag(f"""
        import textwrap
        UNNAMED = "{PASSWORD}-1"
        DB_PASSWORD = "{PASSWORD}-2"
        URL = "postgresql://etl:{PASSWORD}-3@db/orders"
        TABLE = "orders"

        def main():
            print("reading", TABLE, "from", URL, len(UNNAMED))
            raise ValueError("refused " + DB_PASSWORD)

        def make(password):
            import yaml
            return textwrap.TextWrapper()

        CLIENT = make("{PASSWORD}-4")

        with DAG("d"):
            task.warmfleet(worker_pool="p")(main)()
            task.warmfleet(worker_pool="p", task_id="made")(lambda: CLIENT)()
    """)

    jobs = [bundle.job(), bundle.job("made")]

    assert "reading orders from postgresql://etl:***@db/orders 19" in bundle.client.logs(jobs[0])
    assert "ValueError: refused ***" in jobs[0].reason
    assert 'File "etl.py", line 17' in jobs[1].reason
    shown = [worker.request("GET", f"/v1/jobs/{job.id}").text + bundle.client.logs(job) for job in jobs]
    assert PASSWORD not in str(shown) + repr(bundle.arguments()) + worker.log
    stored = [path for path in worker.home.path.rglob("*") if path.is_file()]
    assert any(path.name == "state.db" for path in stored)
    assert [path for path in stored if PASSWORD.encode() in path.read_bytes()] == []


@pytest.mark.parametrize("error", [AirflowSkipException, AirflowFailException])
def test_a_function_can_raise_airflows_errors_on_a_worker_without_airflow(bundle, error):
    bundle.dag(f"""
        from airflow.sdk.exceptions import {error.__name__} as Error

        def main():
            raise Error("no rows")
    """)
    job = bundle.job()

    with bundle.parsed() as bag, pytest.raises(error, match="no rows"):
        bag.dags["d"].get_task("main").job_reached({"ti": SimpleNamespace(xcom_push=dict, map_index=-1)}, job)


def test_a_constant_is_not_in_the_dag_that_airflow_stores(bundle):
    bundle.dag(f"""
        from functools import partial
        KEY = "{PASSWORD}"

        def connect(key): ...

        def work(key, item, client, other=KEY):
            return KEY

        warm = {{"client": partial(connect, KEY)}}
        with DAG("d"):
            decorated = task.warmfleet(worker_pool="p", warm=warm)(partial(work, KEY))
            decorated(1)
            decorated.expand(item=[1])
            options = {{"worker_pool": "p", "function": partial(work, KEY), "warm": warm}}
            PoolBatchOperator(task_id="batch", items=[1], **options)
            PoolBatchOperator.partial(task_id="batches", **options).expand(items=[[1]])
    """)

    def stored():
        with bundle.parsed() as bag:
            return json.dumps(DagSerialization.to_dict(copy.deepcopy(bag.dags["d"])), sort_keys=True)

    assert PASSWORD not in stored()
    assert " at 0x" not in stored(), "every parse would make a new version of the DAG"
