"""What depends on Airflow itself: its retries, clears and marks, and where a DAG file lies."""

import json
from pathlib import Path

import pytest

from tests.support.airflow import PATIENCE
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.xdist_group("airflow"), pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def runs(start):
    dag_ids = ("batch_resumes", "batch_stopped", "function_raises", "batches_mapped", "batch_redone")
    return {dag_id: start(dag_id) for dag_id in dag_ids}


def test_a_retry_and_then_a_clear_run_only_what_did_not_succeed(runs):
    run = runs["batch_resumes"].wait("failed")
    assert run.starts("batch") == [1, 2, 2]
    assert "stumbled" in run.log("batch", attempt=1)

    run.clear("batch")

    assert run.wait().starts("batch") == [1, 2, 2, 2, 3]
    assert run.xcom("batch", "succeeded") == 3
    assert "3 of 3 items succeeded (1 in an earlier try)" in run.log("batch", attempt=3)


def test_marking_a_deferred_batch_failed_stops_it_all(runs):
    run = runs["batch_stopped"]
    run.wait_started("batch", times=2)
    run.wait_triggered("batch")
    wait_until(lambda: "0 of 1,000 items succeeded, 0 failed" in run.log("batch"), PATIENCE)

    run.mark("failed", "batch")

    run.wait_nothing_left()
    assert (run.statuses(), sorted(run.starts("batch"))) == (["CANCELLED"], [0, 1])


def test_a_traceback_has_the_dag_files_name_and_line(runs):
    lines = (Path(__file__).parent / "dags/batches.py").read_text().splitlines()
    log = runs["function_raises"].wait("failed").log("divide")

    assert f'File "batches.py", line {lines.index("        return 1 / by") + 1}, in divide' in log
    assert log.index("dividing") < log.index("ZeroDivisionError")


def test_a_batch_can_be_mapped_and_its_list_can_hold_xcoms(runs):
    assert runs["batches_mapped"].wait().xcom("read") == [[2, 4], [6], ["{{ pulled }}" * 2, "{{{{"]]


def test_the_failed_items_of_a_failed_task_are_redone_into_a_file(runs):
    run = runs["batch_redone"].wait()

    row = json.loads((run.folder / "redone.jsonl").read_text())
    assert (run.states["first"], row["item"], row["result"]) == ("failed", 3, 6)
    assert "item 1 (job " in run.log("first")
