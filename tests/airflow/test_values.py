"""Values pass between functions, batches and ordinary tasks, with a real controller and real workers."""

import dataclasses
import datetime as dt
import enum
import json
import math
import sys
import uuid
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowFailException

from tests.airflow.runner import through_xcom
from tests.support.controller import unique_name
from tests.support.waiting import wait_until
from warmfleet.airflow import PoolBatchOperator, PoolJobOperator, WarmfleetHook
from warmfleet.airflow.failures import JobFailedError
from warmfleet.airflow.xcoms import values as xcom_values
from warmfleet.airflow.xcoms.values import StoredValue
from warmfleet.client import FleetHandle
from warmfleet.model.errors import InvalidInputError, NotFoundError
from warmfleet.runtime.values import encode
from warmfleet.runtime.values.nodes import TAG
from warmfleet.runtime.values.records import name_of

FRAME = pd.DataFrame({"n": pd.array([1, None]), "shop": pd.Categorical(["a", "b"])}, index=["x", "y"])
LOOKS_ENCODED = {TAG: "date", "value": "2030-01-31"}


class State(enum.Enum):
    PAID = 1


@dataclasses.dataclass
class Order:
    state: State
    lines: dict


def data_pool(client, workers=1, **envs):
    """Return the handle of a ready pool whose Python has the libraries of the tests."""
    spec = {"pool": {"workers": workers}, "envs": {"WARMFLEET_PYTHON": sys.executable, **envs}}
    return FleetHandle.of(client.wait_ready(client.apply_pool(unique_name("pool"), spec), timeout=120)).to_json()


@pytest.fixture(scope="module")
def pool(shared_controller):
    with shared_controller.client() as client:
        yield data_pool(client)
    shared_controller.remove_fleets()


@pytest.fixture
def controller(shared_controller):
    """Leaves the module's pool running."""
    return shared_controller


@pytest.fixture
def call(run, pool):
    def call(function, *args, on=pool, **kwargs):
        with DAG("d"):
            decorate = task.warmfleet(worker_pool=on, task_id=unique_name("call"), deferrable=False)
            return run(decorate(function)(*args, **kwargs).operator)

    return call


@pytest.fixture
def batch(run, pool):
    def batch(items, **options):
        return run(PoolBatchOperator(task_id=unique_name("batch"), worker_pool=pool, items=items, **options))

    return batch


def echo(value):
    return value


def kind_of(value):
    return type(value).__name__


def zeros(count):
    import os

    import numpy

    return {"array": numpy.zeros(count, "uint8"), "worker": os.environ["WARMFLEET_REPLICA_ID"]}


def measure(array):
    import os

    return {"size": array.size, "worker": os.environ["WARMFLEET_REPLICA_ID"]}


def results_of(summary):
    return WarmfleetHook().load([item.result for item in WarmfleetHook().results(summary)])


def test_small_values_go_to_a_function_and_come_back_through_xcom(call):
    values = [
        *(dt.datetime(2030, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=1), dt.time(1), dt.timedelta(1)),
        *(Decimal("0.1000000000000000000001"), uuid.uuid4(), b"\0", {1, (2, 3)}, math.nan, -math.inf, np.int8(3)),
        Order(State.PAID, {1: (dt.date(2030, 1, 1),), "__classname__": "\0"}),
        LOOKS_ENCODED,
    ]

    assert repr(call(echo, values)) == repr(values)
    assert call(kind_of, values[-2]) == "Order"


def test_plain_json_is_sent_and_returned_as_it_always_was(call, client, pool):
    def mixed(value):
        return {1: (value,)}

    assert call(mixed, LOOKS_ENCODED) == {"1": [LOOKS_ENCODED]}
    job = client.job(client.jobs(pool).jobs[0])
    assert (job.result, job.encoded, job.outputs) == ({"1": [LOOKS_ENCODED]}, False, None)


def test_frames_and_arrays_are_stored_and_the_next_function_gets_the_real_object(call, tmp_path):
    def change(tables):
        tables["pandas"].loc["x", "n"] += 1
        tables["more"][1][0] += 1
        return [int(tables["pandas"].n["x"]), tables["more"][0].height, int(tables["more"][1][0])]

    stored = call(echo, {"pandas": FRAME, "more": [pl.DataFrame({"a": [1]}), np.arange(3)], "count": 2})

    assert (type(stored["pandas"]), stored["count"]) == (StoredValue, 2)
    assert call(change, through_xcom(stored)) == call(change, stored) == [2, 1, 1]
    pd.testing.assert_frame_equal(WarmfleetHook().load(stored)["pandas"], FRAME)
    assert WarmfleetHook().load(Order(State.PAID, stored)).lines["more"][1].tolist() == [0, 1, 2]
    assert WarmfleetHook().load(FRAME) is FRAME
    assert list(pd.read_parquet(WarmfleetHook().download(stored["pandas"], tmp_path / "a/b.parquet")).shop) == [
        "a",
        "b",
    ]
    assert np.load(WarmfleetHook().download(stored["more"][1], tmp_path / "a")).tolist() == [0, 1, 2]
    assert len(list((tmp_path / "a").iterdir())) == 2
    with pytest.raises(TypeError, match=r"stored pandas.DataFrame .* Call `WarmfleetHook\(\).load\(value\)`"):
        len(stored["pandas"])
    with pytest.raises(InvalidInputError, match="download each part"):
        WarmfleetHook().download(stored, tmp_path)


def test_a_returned_path_is_a_copy_for_each_reader(call, run, pool, tmp_path):
    def train(place):
        from pathlib import Path

        Path(place, "model/deep").mkdir(parents=True)
        Path(place, "model/deep/weights").write_text("1")
        return Path(place, "model")

    def spoil(model):
        seen = (model / "deep/weights").read_text()
        (model / "deep/weights").write_text("spoilt")
        return [model.name, seen, str(model)]

    model = call(train, str(tmp_path))
    (tmp_path / "model/deep/weights").write_text("overwritten")
    first, second = call(spoil, model), call(spoil, model)

    assert first[:2] == second[:2] == ["model", "1"]
    wait_until(lambda: not Path(first[2]).exists())
    assert (WarmfleetHook().load(model) / "deep/weights").read_text() == "1"
    assert (WarmfleetHook().download(model, tmp_path / "model") / "deep/weights").read_text() == "1"
    mounting = PoolJobOperator(task_id="mount", worker_pool=pool, run='cp m/deep/weights "$WARMFLEET_RESULT"')
    mounting.spec = {"file_mounts": {"m": model}}  # as it is once its XComArg has been resolved
    assert run(mounting) == 1


def test_a_value_past_a_mebibyte_is_stored_in_both_directions(call, tmp_path):
    rows = [{"id": number, "text": "x" * 10_000} for number in range(200)]

    stored = call(echo, {"rows": rows, "count": 3})

    assert (len(stored["rows"].serialize()) < 500, stored["count"]) == (True, 3)
    assert call(kind_of, stored["rows"]) == "list"
    assert WarmfleetHook().load(stored["rows"]) == rows
    assert json.loads(WarmfleetHook().download(stored["rows"], tmp_path / "rows.json").read_text()) == rows


def test_a_retry_with_files_among_its_arguments_attaches_to_its_job(run, pool):
    with DAG("d"):
        operator = task.warmfleet(worker_pool=pool)(kind_of)([FRAME, {"a", "b", "c"}]).operator
    run(operator)
    first = run.xcoms["kind_of"]["job_id"]

    run(operator, try_number=2)

    assert run.xcoms["kind_of"]["job_id"] == first


def test_a_class_that_only_the_workers_have_passes_from_function_to_function(call, client, tmp_path):
    def make():
        from only_there import Token

        return [Token.ONE]

    def use(tokens):
        from only_there import Token

        return echo(tokens) == [Token.ONE]

    (tmp_path / "only_there.py").write_text("import enum\nToken = enum.Enum('Token', 'ONE')")
    tokens = call(make, on=data_pool(client, PYTHONPATH=str(tmp_path)))

    assert call(use, tokens, on=data_pool(client, PYTHONPATH=str(tmp_path))) is True
    with pytest.raises(InvalidInputError, match="class Token from only_there, which is not loaded here"):
        WarmfleetHook().load(tokens)


def test_a_batch_takes_and_gives_values_and_feeds_the_next_batch(batch, call):
    def vectors(days, base):
        import numpy

        return [numpy.append(base, day.day) if day.day < 3 else {"__warmfleet__": "x"} for day in days]

    days = [dt.date(2030, 1, day) for day in (1, 2, 3)]
    first = batch(days, function=vectors, chunk_size=2, op_kwargs={"base": call(zeros, 1)["array"]})

    assert repr(results_of(first)) == repr([np.array([0, 1]), np.array([0, 2]), {TAG: "x"}])
    assert results_of(batch(first, function=kind_of)) == ["ndarray", "ndarray", "dict"]
    assert results_of(batch([FRAME, "x" * 200_000, (1,)], function=kind_of)) == ["DataFrame", "str", "list"]
    assert results_of(batch(batch([State.PAID], function=echo), function=kind_of)) == ["State"]
    with pytest.raises(AirflowFailException, match="a command can take only plain JSON"):
        batch(first, run="true")


def test_a_parameter_that_is_annotated_as_a_list_gets_a_batchs_results(batch, call, run):
    def vector(day):
        return {"array": np.arange(3 // (day.day - 1)), "day": day}

    def merge(parts: list[dict], failed: "list", reference):
        return [[(each["array"].size, each["day"].day) for each in parts], failed, reference]

    days = [dt.date(2030, 1, day) for day in (2, 1, 4)]
    results = batch(days, function=vector, max_failures=1)["results"]
    (pushed,) = run.xcoms.values()

    assert call(merge, results, failed=pushed["failed_items"], reference=results) == [
        [[3, 2], [1, 4]],
        [days[1]],
        results,
    ]


def test_the_class_of_a_long_list_of_records_is_searched_for_once(monkeypatch):
    @dataclasses.dataclass
    class Row:
        number: int

    rows, searches = [Row(number) for number in range(100)], []
    monkeypatch.setattr(xcom_values, "name_of", lambda cls: searches.append(cls) or name_of(cls))

    assert through_xcom(xcom_values.to_xcom(encode(rows))) == rows
    assert searches == [Row]


def test_a_stored_list_serves_as_the_items_of_a_batch(batch, call):
    texts = call(echo, [letter * 100_000 for letter in "abcdefghijkl"])
    mixed = call(echo, [np.ones(2), "x" * 2**20, State.PAID])

    assert batch(texts, run='test $(printf %s "$WARMFLEET_ITEM" | wc -c) = 100000')["succeeded"] == 12
    assert results_of(batch(mixed, function=kind_of)) == ["ndarray", "str", "State"]


def test_a_call_goes_to_the_worker_that_has_its_value_and_fetches_nothing(call, client, controller):
    two = data_pool(client, workers=2)
    holder = client.submit(None, two, reserve=True)
    held = wait_until(lambda: client.job(holder).replica_id)
    made = [call(zeros, 1001, on={**two, "reservation": holder.id}), call(zeros, 1002, on=two)]
    client.wait(client.cancel(holder))
    assert made[0]["worker"] == str(held) != made[1]["worker"]
    for each in made:
        # Only a fetch would notice.
        (controller.home.files / each["array"].node["digest"]).write_text("damaged")

    for each in (*made, *made[::-1]):
        assert call(measure, each["array"], on=two)["worker"] == each["worker"]
    with pytest.raises(JobFailedError, match=r"The value from job \d+ cannot be fetched.* is damaged"):
        call(measure, made[0]["array"])


def test_a_worker_keeps_only_as_much_as_it_may(call, client, controller):
    def kept():
        import os

        folder = os.path.join(os.path.dirname(os.environ["WARMFLEET_OUTPUTS"]), "values")
        return sorted(entry.stat().st_size // 100_000 for entry in os.scandir(folder))

    small = data_pool(client, WARMFLEET_MAX_VALUES_MIB="1")
    made = [call(zeros, size, on=small)["array"] for size in (400_000, 500_000, 300_000)]
    wait_until(lambda: call(kept, on=small) == [3, 5])

    assert call(measure, made[0], on=small)["size"] == 400_000
    wait_until(lambda: call(kept, on=small) == [3, 4])
    assert call(measure, call(zeros, 2_000_000)["array"], on=small)["size"] == 2_000_000


def test_a_value_expires_with_its_job_and_stays_on_its_controller(call, run, pool, start_controller, monkeypatch):
    brief = start_controller(retention_days=1 / 86400)
    connection = {"conn_type": "warmfleet", "host": brief.url, "password": brief.token}
    monkeypatch.setenv("AIRFLOW_CONN_BRIEF", json.dumps(connection))
    with brief.client() as client:
        there = {**data_pool(client), "conn_id": "brief"}
        array = call(zeros, 1, on=there)["array"]
        wait_until(lambda: not client.jobs().jobs)

    with pytest.raises(AirflowFailException, match=r"is stored on the controller \w+, and this task uses another"):
        call(measure, array)
    with pytest.raises(AirflowFailException, match="The value from job 1 has expired"):
        call(measure, array, on=there)
    with pytest.raises(AirflowFailException, match="The value from job 1 has expired"):
        run(PoolBatchOperator(task_id="batch", worker_pool=there, items=[array], function=measure))
    with pytest.raises(NotFoundError, match="The value from job 1 has expired"):
        WarmfleetHook().load(array)


def test_a_worker_without_the_library_is_told_how_to_get_it(call, client):
    bare = data_pool(client, WARMFLEET_PYTHON="python3")

    with pytest.raises(JobFailedError, match=r'needs pandas.* add "pandas" to the pool.s `requirements`'):
        call(kind_of, FRAME, on=bare)
