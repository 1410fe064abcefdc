"""`[warmfleet] in_process`. The guide's own test, under `dag.test()`, is in test_etl_examples.py."""

import asyncio
import os
import sys
import threading
from datetime import date
from decimal import Decimal
from functools import partial
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from tests.airflow.runner import Runner
from tests.airflow.test_function_tasks import called, ready_pool
from warmfleet.airflow import (
    JobSensor,
    PoolBatchOperator,
    PoolJobOperator,
    PoolReadySensor,
    ServiceUpOperator,
    WarmfleetHook,
    WorkerAcquireOperator,
    WorkerReleaseOperator,
    warm_pool,
)
from warmfleet.airflow.failures import JobFailedError
from warmfleet.model.errors import InvalidInputError

OPTION = "AIRFLOW__WARMFLEET__IN_PROCESS"


@pytest.fixture
def here(monkeypatch):
    """A `Runner` that has no controller, and may start none."""
    monkeypatch.setenv(OPTION, "True")
    monkeypatch.setenv("AIRFLOW__WARMFLEET__ALLOW_EMBEDDED", "False")
    return Runner()


def rate():
    raise OSError("no network in a test")


def load_model(name):
    return name


def test_mocks_take_effect_and_a_loader_runs_once_in_each_run(here):
    def price(amount, model):
        return [amount * rate(), model, os.getpid()]

    def load():
        return load_model("small")

    module = sys.modules[__name__]
    with mock.patch.object(module, "rate", return_value=3), mock.patch.object(module, "load_model") as loader:
        loader.return_value = "fake"
        operator = called(price, "p", 2, options={"warm": {"model": load}})

        assert here(operator) == here(operator) == [6, "fake", os.getpid()]
        assert loader.call_count == 1
        Runner()(operator)
        assert loader.call_count == 2


@pytest.mark.parametrize("autospec", [None, True])
def test_a_dag_parses_while_a_mock_is_in_place(here, autospec):
    """`dag.test()` parses the DAG's file again."""
    with mock.patch.object(sys.modules[__name__], "rate", autospec=autospec, return_value=3) as replaced:

        def price():
            return rate() + replaced()

        assert here(called(price, "p")) == 6


def test_what_cannot_travel_is_still_refused_when_the_dag_is_parsed(here):
    lock = threading.Lock()

    def guarded():
        return lock.locked()

    with pytest.raises(InvalidInputError, match="lock"):
        called(guarded, "p")


def make(day):
    return {"frame": pd.DataFrame({"n": [1, 2]}, index=["a", "b"]), "pair": (day, Decimal("0.10")), 3: None}


async def describe(made, *, model):
    await asyncio.sleep(0)
    return [made["frame"].to_dict(), repr(made["pair"]), sorted(made), model]


def thirds(numbers):
    if 4 in numbers and os.environ["WARMFLEET_ATTEMPT"] == "1":
        raise OSError("flaky")
    if 6 in numbers:
        raise ValueError("never")
    return [Decimal(number) / 3 for number in numbers]


def tripled(number):
    return round(3 * number)


def outcomes(run, pool):
    """Run a small pipeline, and return everything about it that a user's test might assert."""
    with DAG("d", default_args={"worker_pool": pool}):
        made = task.warmfleet(make)(date(2030, 1, 31))
        described = task.warmfleet(describe, warm={"model": partial(load_model, "big")})(made)
        options = {"chunk_size": 2, "item_retries": 1, "max_failures": None}
        first = PoolBatchOperator(task_id="first", function=thirds, items=list(range(9)), **options)
        second = PoolBatchOperator(task_id="second", function=tripled, items=first.results)
        command = 'echo "[$WARMFLEET_ITEM, $WARMFLEET_ITEM_INDEX]" > $WARMFLEET_RESULT'
        third = PoolBatchOperator(task_id="third", run=command, items=second.results)
    loaded = WarmfleetHook().load(run(made.operator))
    seen = [loaded.pop("frame").to_dict(), loaded, run(described.operator)]
    for batch in (first, second, third):
        summary = run(batch)
        items = [(item.index, item.status, item.result) for item in WarmfleetHook().results(summary)]
        seen += [summary["succeeded"], summary["failed"], items]
    return seen


def test_values_and_batches_come_out_as_on_a_real_worker(run, client, monkeypatch):
    real = outcomes(run, ready_pool(client, envs={"WARMFLEET_PYTHON": sys.executable}))
    monkeypatch.setenv(OPTION, "True")

    assert outcomes(Runner(), "no-such-pool") == real
    assert real[1] == {"pair": [date(2030, 1, 31), Decimal("0.10")], "3": None}
    assert real[3:5] == [7, 2]


def test_a_failure_a_skip_and_a_result_that_cannot_travel_end_the_task_as_usual(here):
    def skip():
        sys.exit(99)

    def nothing_new():
        raise AirflowSkipException

    def lock():
        return {"held": threading.Lock()}

    with pytest.raises(JobFailedError, match=r"(?s)The function raised OSError: no network.*in rate"):
        here(called(rate, "p"))
    with pytest.raises(AirflowSkipException):
        here(called(skip, "p", options={"skip_on_exit_code": 99}))
    with pytest.raises(AirflowSkipException):
        here(called(nothing_new, "p"))
    with pytest.raises(JobFailedError, match=r"result\['held'\]"):
        here(called(lock, "p"))
    with pytest.raises(JobFailedError, match="ValueError: never"):
        here(PoolBatchOperator(task_id="batch", worker_pool="p", function=thirds, items=[6, 7, 8], chunk_size=2))


def test_a_call_has_its_variables_and_files_only_while_it_runs(here, tmp_path, monkeypatch):
    def look():
        Path("scratch.txt").write_text("mine")
        variables = [os.environ[name] for name in ("OF_POOL", "OF_JOB", "AIRFLOW_VAR_REGION")]
        return [*variables, Path("shipped.txt").read_text(), Path("in/count").read_text()]

    (tmp_path / "shipped.txt").write_text("shipped")
    monkeypatch.setenv("AIRFLOW_VAR_REGION", "north")
    before = dict(os.environ), os.getcwd(), list(sys.path)
    with DAG("d"), warm_pool("p", {"workdir": tmp_path, "setup": "exit 1"}, envs={"OF_POOL": "a"}) as pool:
        count = PoolJobOperator(task_id="count", run="printf 7 > $WARMFLEET_OUTPUTS/count")
        mounts = {"file_mounts": {"in": count.outputs}}
        call = task.warmfleet(look, envs={"OF_JOB": "b"}, variables=["region"], spec=mounts)().operator

    results = [here(each) for each in (pool.up, count, call, pool.down)]

    assert results[2] == ["a", "b", "north", "shipped", "7"]
    assert (dict(os.environ), os.getcwd(), sys.path) == before
    assert os.listdir(tmp_path) == ["shipped.txt"]


def test_sensors_and_reservations_work(here):
    with DAG("d"):
        ready = PoolReadySensor(task_id="ready", name="shared")
        worker = WorkerAcquireOperator(task_id="worker", worker_pool=ready.handle)
        write = PoolJobOperator(task_id="write", worker_pool=worker.handle, run="echo 5 > kept")
        read = PoolJobOperator(
            task_id="read", worker_pool=worker.handle, run="cp kept $WARMFLEET_RESULT", wait_for_completion=False
        )
        wait = JobSensor(task_id="wait", job_id=read.job_id)
        release = WorkerReleaseOperator(task_id="release", worker=worker.handle)

    assert [here(each) for each in (ready, worker, write, read, wait, release)][4] == 5


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (partial(ServiceUpOperator, spec={"service": {"ports": 80}}), "A service needs a controller"),
        (partial(PoolJobOperator, worker_pool="p", run="true", spec={"file_mounts": {"~/x": "."}}), "cannot mount"),
        (partial(PoolJobOperator, worker_pool="p", run="true", spec={"file_mounts": {"x": "s3://b"}}), "'bucket'"),
    ],
)
def test_what_needs_a_controller_says_so(here, operator, message):
    with pytest.raises(AirflowFailException, match=message):
        here(operator(task_id="t"))


def test_a_batch_goes_from_a_file_to_a_file_and_its_failures_are_redone(here, tmp_path):
    def invert(numbers):
        return [1 / number for number in numbers]

    (tmp_path / "in.jsonl").write_text("1\n0\n2\n")
    options = {"chunk_size": 3, "split_failed_chunks": True, "max_failures": 1, "results_to": tmp_path / "out.parquet"}

    here(PoolBatchOperator(task_id="first", worker_pool="p", items=tmp_path / "in.jsonl", function=invert, **options))
    failed_items = here.xcoms["first"]["failed_items"]
    redone = here(PoolBatchOperator(task_id="redo", worker_pool="p", items=failed_items, run="true"))

    assert pd.read_parquet(tmp_path / "out.parquet").dropna(subset="result")["result"].tolist() == [1, 0.5]
    assert [(each.item, each.status) for each in WarmfleetHook().results(redone)] == [(0, "SUCCEEDED")]
