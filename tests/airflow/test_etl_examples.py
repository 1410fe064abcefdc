"""dags/nightly_etl.py and its guides, and a plainer DAG of the same kind, with the real libraries."""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import textwrap
from urllib.parse import quote

import pytest

from scripts.sample_shop import create_shop
from tests.docs.pages import manual_page
from tests.support.airflow import PATIENCE, ROOT, Run
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.xdist_group("airflow"), pytest.mark.timeout(1500)]

ORDERS = [
    (1, "2025-02-28T23:59:59+00:00", "soup", 1, "paid"),
    (2, "2025-03-01T00:00:00+00:00", "tea", 2, "paid"),
    (2, "2025-03-01T00:00:00+00:00", "tea", 2, "paid"),
    (3, "2025-03-01T12:00:00+00:00", " Coffee", 1, "paid"),
    (4, "2025-03-01T23:59:59+00:00", "scone", 3, "paid"),
    (5, "2025-03-02T08:00:00+00:00", "soup", 1, "cancelled"),
    (6, "2025-03-03T00:00:00+00:00", "soup", 2, "paid"),
    (7, "2025-03-04T00:00:00+00:00", "soup", 1, "paid"),
]


@contextlib.contextmanager
def unpaused(airflow, dag_id):
    wait_until(lambda: airflow.request("GET", f"/api/v2/dags/{dag_id}").ok, PATIENCE)
    airflow.api("PATCH", f"/dags/{dag_id}", json={"is_paused": False})
    try:
        yield
    finally:
        airflow.api("PATCH", f"/dags/{dag_id}", json={"is_paused": True})


def runs_of(airflow, dag_id, count):
    """Wait until the DAG has this many runs, and return them in the order of their dates."""
    sql = "select run_id from dag_run where dag_id = ? order by logical_date"
    rows = wait_until(lambda: len(found := airflow.query(sql, dag_id)) == count and found, PATIENCE)
    return [Run(airflow, dag_id, f"/dags/{dag_id}/dagRuns/{quote(run_id, safe='')}") for (run_id,) in rows]


def test_the_guide_quotes_the_example_as_it_is():
    source = (ROOT / "dags/nightly_etl.py").read_text()
    quotes = manual_page("how-to/write-an-etl-dag.md").examples("python")

    assert quotes
    assert [each for each in quotes if not any(textwrap.indent(each, " " * n) in source for n in (4, 8))] == []


@pytest.mark.slow
def test_a_backfill_fills_in_each_day_and_updates_the_asset(airflow, tmp_path):
    connection = create_shop(tmp_path / "shop.db", ORDERS)
    airflow.api("POST", "/connections", json={"connection_id": "shop", **connection})
    dates = {"from_date": "2025-03-01T00:00:00Z", "to_date": "2025-03-03T00:00:00Z"}

    with unpaused(airflow, "nightly_etl"):
        (last_night,) = runs_of(airflow, "nightly_etl", 1)
        last_night.wait()
        body = {"dag_id": "nightly_etl", **dates, "max_active_runs": 3}
        # On SQLite, Airflow answers 503 and undoes the backfill if its scheduler happens to be writing.
        wait_until(
            lambda: airflow.request("POST", "/api/v2/backfills", json=body).ok, 60, "Airflow to take the backfill"
        )
        runs = [run.wait() for run in runs_of(airflow, "nightly_etl", 4)]

    with contextlib.closing(sqlite3.connect(connection["host"])) as shop:
        assert shop.execute("select * from daily_sales order by day, category").fetchall() == [
            ("2025-03-01", "cakes", 1, 840),
            ("2025-03-01", "drinks", 2, 820),
            ("2025-03-03", "meals", 1, 1300),
        ]
    assert [run.xcom("report") for run in runs] == [1660, 0, 1300, 0]
    events = airflow.query("select source_run_id from asset_event where source_dag_id = 'nightly_etl'")
    assert sorted(events) == sorted((run.run_id,) for run in runs)
    assert last_night.run_id.startswith("scheduled__")
    assert not any(run.fleets() for run in runs)


@pytest.mark.slow
def test_a_plain_etl_dag_runs_with_only_its_decorators_changed(airflow, tmp_path):
    rows = [f"2025-01-01T00:00:00Z,{number}" for number in range(5000)]
    unwanted = ["2025-01-01T00:00:00Z,", "2200-01-01T00:00:00Z,1"]
    (tmp_path / "orders.csv").write_text("\n".join(["placed_at,total", *rows, *unwanted]))
    airflow.api("POST", "/connections", json={"connection_id": "warehouse", "conn_type": "fs", "host": str(tmp_path)})

    with unpaused(airflow, "etl"):
        airflow.api("POST", "/dags/etl/dagRuns", json={"logical_date": "2025-06-01T00:00:00Z"})
        (run,) = runs_of(airflow, "etl", 1)
        run.wait()

    assert run.xcom("report") == 5000
    assert len(json.dumps(run.xcom("transform"))) < 1000


@pytest.mark.slow
def test_the_test_in_the_guide_passes_and_a_breakpoint_stops_in_the_function(tmp_path):
    shutil.copytree(ROOT / "dags/shop", tmp_path / "dags/shop")
    source = (ROOT / "dags/nightly_etl.py").read_text()
    stopping = source.replace("return sales.by_category", "breakpoint(); return sales.by_category")
    files = {**manual_page("how-to/test-a-dag.md").files(), "dags/nightly_etl.py": stopping}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    command = [sys.executable, "-m", "pytest", "-s", "tests"]
    typed = "p f'stopped with {len(orders)} order'\ncontinue\n"
    done = subprocess.run(command, cwd=tmp_path, input=typed, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "stopped with 1 order" in done.stdout
    assert not os.path.exists(os.environ["WARMFLEET_HOME"]), "a controller was started"
