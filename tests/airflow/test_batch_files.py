"""Items from files and frames, and results and outputs to files."""

import gzip
import json
from datetime import date, datetime, time, timezone
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from airflow.sdk import ObjectStoragePath, task
from airflow.sdk.exceptions import AirflowFailException
from fsspec.implementations.local import LocalFileSystem

from tests.airflow.test_batches import ECHO, batch, double, values
from tests.airflow.test_values import data_pool
from warmfleet.airflow import PoolBatchOperator, PoolJobOperator, WarmfleetHook
from warmfleet.airflow.failures import JobFailedError
from warmfleet.airflow.storage.columns import Column
from warmfleet.airflow.storage.paths import publish
from warmfleet.airflow.storage.rows import as_cell


@pytest.fixture(scope="module")
def pool(shared_controller):
    with shared_controller.client() as client:
        yield data_pool(client)
    shared_controller.remove_fleets()


@pytest.fixture
def controller(shared_controller):
    """The shared controller, which keeps the module's pool between tests."""
    return shared_controller


def same(item):
    return item


def lines_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def files_under(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("name", "form"),
    [("in [1].jsonl", str), ("in.ndjson.gz", Path), ("in.jsonl", lambda at: ObjectStoragePath(str(at)))],
)
def test_json_lines_to_json_lines(run, pool, tmp_path, name, form):
    text = '\ufeff1\r\n\r\n"é"\r\n  [2]'.encode()
    (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)

    run(batch(pool, form(tmp_path / name), function=double, results_to=f"{tmp_path}/{{{{ ds }}}}/out.jsonl"), ds="day")

    rows = [(row["index"], row["item"], row["status"], row["result"]) for row in lines_of(tmp_path / "day/out.jsonl")]
    assert rows == [(0, 1, "SUCCEEDED", 2), (1, "é", "SUCCEEDED", "éé"), (2, [2], "SUCCEEDED", [2, 2])]


def test_parquet_to_parquet_keeps_types_that_appear_late(run, pool, tmp_path):
    def embed(rows):
        import numpy

        return [{"vector": numpy.array([row["n"], 0.5])} if row["day"] else None for row in rows]

    rows = [{"n": n, "day": None, "price": None} for n in range(1200)]
    rows[-1].update(day=date(2030, 1, 31), price=Decimal("1.10"))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "in.parquet")

    run(batch(pool, tmp_path / "in.parquet", function=embed, chunk_size=600, results_to=tmp_path / "out.parquet"))

    written = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert (written["index"], written["item"]) == (list(range(1200)), rows)
    assert written["result"] == [None] * 1199 + [{"vector": [1199, 0.5]}]


def test_a_command_gets_a_row_as_json_also_from_a_jobs_outputs(run, pool, tmp_path):
    pq.write_table(pa.table({"day": [date(2030, 1, 31)], "x": [float("nan")]}), tmp_path / "in.parquet")
    run(PoolJobOperator(task_id="make", worker_pool=pool, run=f"cp {tmp_path}/in.parquet $WARMFLEET_OUTPUTS"))

    returned = run(batch(pool, f"{run.xcoms['make']['outputs']}/in.parquet", ECHO))

    assert values(returned) == [{"day": "2030-01-31", "x": None}]


@pytest.mark.parametrize("results", [[1, "one", None], [{}, {}], [0.5, True]])
def test_a_column_without_a_parquet_type_is_json_text(run, pool, tmp_path, results):
    run(batch(pool, results, function=same, results_to=tmp_path / "out.parquet"))
    column = pq.read_table(tmp_path / "out.parquet")["result"].to_pylist()
    assert column == [None if each is None else json.dumps(each) for each in results]


def type_of(*groups):
    column = Column()
    for cells in groups:
        column.add(cells)
    return column.parquet_type()


@pytest.mark.parametrize(
    "cells",
    [
        [date(2030, 1, 1), datetime(2030, 1, 1, 5)],
        [datetime(2030, 1, 1, 5), datetime(2030, 1, 1, 5, tzinfo=timezone.utc)],
        [time(5, tzinfo=timezone.utc)],
        ["a", b"b"],
        [0.5, 2**60 + 1],
        [0.5, Decimal("0.1")],
        [{"a": [0.5]}, {"a": [True]}],
        [{b"key": 1}],
        [{f"word {number}": 1} for number in range(1001)],
    ],
)
def test_cells_get_no_type_that_would_change_one_of_them(cells):
    assert (type_of(cells), type_of(*([cell] for cell in cells))) == (None, None)


def test_cells_of_one_kind_share_a_type():
    assert type_of([1, None], [], [0.5]) == pa.float64()
    assert type_of([1], [2**60]) == pa.int64()
    assert type_of([{"a": []}], [{"b": "x", "a": [1]}]) == pa.struct({"a": pa.list_(pa.int64()), "b": pa.string()})
    assert type_of([dict.fromkeys(map(str, range(1500)), 1)]).num_fields == 1500


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        (pd.Series({"a": 1, "b": 2}), [{"index": "a", "value": 1}, {"index": "b", "value": 2}]),
        (pd.Series(["x", "x"], name="word").value_counts(), [{"word": "x", "count": 2}]),
        (pd.Series([1, 2], index=[7, 3]), [1, 2]),
        (pd.DataFrame({"x": [1, 3]}).agg(["mean"]), [{"index": "mean", "x": 2}]),
        (pd.DataFrame({"id": [7]}).set_index("id", drop=False), [{"id_index": 7, "id": 7}]),
        (pd.Timestamp("2030-01-01 00:00:00.000000001"), "2030-01-01T00:00:00.000000001"),
    ],
)
def test_a_pandas_result_keeps_its_labels_and_its_nanoseconds(value, cell):
    assert as_cell(value) == cell


def test_parquet_that_pandas_saved_gives_plain_rows_also_as_a_functions_path(run, pool, tmp_path):
    times = pd.to_datetime(["2030-01-01 05:00", None, "2030-01-02 00:00"]).as_unit("ns")
    frame = pd.DataFrame({"at": times, "took": pd.to_timedelta([1, 2, 3], "s").as_unit("ns")}, index=[5, 9, 2])
    frame.to_parquet(tmp_path / "in.parquet.gzip", compression="gzip")

    @task.warmfleet(worker_pool=pool)
    def export(name):
        import shutil
        from pathlib import Path

        return Path(shutil.copy(name, "rows.parquet"))

    def described(row):
        return [repr(cell) for cell in row.values()]

    for source in (tmp_path / "in.parquet.gzip", run(export(str(tmp_path / "in.parquet.gzip")).operator)):
        assert values(run(batch(pool, source, function=described)))[:2] == [
            ["datetime.datetime(2030, 1, 1, 5, 0)", "datetime.timedelta(seconds=1)"],
            ["None", "datetime.timedelta(seconds=2)"],
        ]


def test_links_among_the_outputs_are_copied_as_what_they_lead_to(run, pool, tmp_path):
    script = "cd $WARMFLEET_OUTPUTS; mkdir v1; echo -n 1 > v1/f; ln -s v1 latest; ln -s v1/f g; ln -s ../v1 v1/self"

    run(PoolJobOperator(task_id="job", worker_pool=pool, run=script, outputs_to=tmp_path))

    assert files_under(tmp_path) == {"v1/f": "1", "latest/f": "1", "g": "1"}


def test_a_large_item_is_written_whole(run, pool, tmp_path):
    def length(text):
        return len(text)

    returned = run(batch(pool, ["x" * 200_000], function=length, results_to=tmp_path / "out.jsonl"))

    assert [(row["item"], row["result"]) for row in lines_of(tmp_path / "out.jsonl")] == [("x" * 200_000, 200_000)]
    assert [WarmfleetHook().load(each.item) for each in WarmfleetHook().results(returned)] == ["x" * 200_000]


def test_a_frame_or_table_gives_an_item_a_row(run, pool, tmp_path):
    rows = [{"size": 3, "tags": ["a"], "score": 0.5, "id": "x"}, {"size": 4, "tags": [1], "score": None, "id": "y"}]

    @task.warmfleet(worker_pool=pool, outputs_to=tmp_path)
    def make(rows):
        import os
        from pathlib import Path

        import pandas
        import polars
        import pyarrow

        Path(os.environ["WARMFLEET_OUTPUTS"], "note").write_text("made")
        frame = pandas.DataFrame(rows).astype({"size": "category"}).set_index("id")
        return [frame, polars.DataFrame(rows[:1]), pyarrow.Table.from_pylist(rows[:1])]

    frames = run(make(rows).operator)

    found = [values(run(batch(pool, frame, task_id=f"of{at}", function=same))) for at, frame in enumerate(frames)]
    assert found == [rows, rows[:1], rows[:1]]
    assert files_under(tmp_path) == {"note": "made"}


def test_a_glob_gives_sorted_files_and_each_item_s_outputs_get_a_folder(run, pool, tmp_path):
    for name in ("b.txt", "a b.txt", "sub.txt/c.txt", ".hidden.txt", "other.csv"):
        (tmp_path / "in" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "in" / name).write_text(name)

    run(
        batch(pool, f"{tmp_path}/in/**/*.tx?", 'cp "$WARMFLEET_ITEM" $WARMFLEET_OUTPUTS/x', outputs_to=tmp_path / "out")
    )

    assert files_under(tmp_path / "out") == {"0/x": "a b.txt", "1/x": "b.txt", "2/x": "sub.txt/c.txt"}


@pytest.mark.parametrize("name", ["empty.jsonl", "*.nothing"])
def test_an_empty_source_is_said_to_be_empty(run, pool, tmp_path, monkeypatch, name):
    warnings = []
    log = SimpleNamespace(warning=lambda _, text: warnings.append(text), info=lambda *_: None)
    monkeypatch.setattr(PoolBatchOperator, "log", log)
    (tmp_path / "empty.jsonl").write_text("\n")

    run(batch(pool, tmp_path / name, ECHO, results_to=tmp_path / "out.parquet"))

    assert warnings == [f"`items` is empty, so the batch has nothing to do: {tmp_path / name}"]
    assert pq.read_table(tmp_path / "out.parquet").num_rows == 0


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("in.jsonl", "1\n\n{oops\n", {}, "line 3 is not JSON"),
        ("in.json", "[1, 2]", {}, "one JSON array"),
        ("in.json", "\n [1, 2]\n", {}, "one JSON array"),
        ("*.{txt,md}", None, {}, "a glob has no alternatives"),
        ("in.jsonl.gz", "12", {}, "not a whole gzip file"),
        ("in.parquet", "1", {}, "cannot be read as Parquet"),
        ("in.csv", "a,b", {}, "not named as a JSON Lines file"),
        ("in.jsonl", None, {}, "there is no file"),
        ("", None, {}, "is a folder"),
        ("in.jsonl", "1", {"results_to": "/out.csv"}, "End it with .jsonl or .parquet"),
        ("in.jsonl", "1", {"results_to": "out.jsonl"}, "relative path"),
        ("in.jsonl", "1", {"outputs_to": "nowhere://out"}, "Install the provider"),
    ],
)
def test_a_bad_source_or_target_runs_nothing(run, tmp_path, name, content, options, message):
    if content:
        (tmp_path / name).write_text(content)
    with pytest.raises(AirflowFailException, match=message):
        run(batch("unused", tmp_path / name, ECHO, **options))
    assert "job_id" not in run.xcoms["batch"]


def test_a_failed_batch_writes_every_item(run, pool, tmp_path):
    with pytest.raises(JobFailedError):
        run(batch(pool, [0, 1, 2], "exit $WARMFLEET_ITEM", max_concurrency=1, results_to=tmp_path / "out.jsonl"))
    rows = [(row["item"], row["status"]) for row in lines_of(tmp_path / "out.jsonl")]
    assert rows == [(0, "SUCCEEDED"), (1, "FAILED"), (2, None)]


def test_a_retry_copies_the_outputs_without_running_the_job_again(run, pool, tmp_path):
    script = f"echo ran >> {tmp_path}/runs; cd $WARMFLEET_OUTPUTS; mkdir sub; echo -n new > 'sub/a [1]?#.txt'"
    operator = PoolJobOperator(task_id="job", worker_pool=pool, run=script, outputs_to=tmp_path / "out")
    (tmp_path / "out").touch()
    with pytest.raises(NotADirectoryError):
        run(operator, max_tries=1)
    (tmp_path / "out").unlink()

    run(operator, try_number=2, max_tries=1)

    assert files_under(tmp_path) == {"runs": "ran\n", "out/sub/a [1]?#.txt": "new"}


def test_a_write_that_breaks_off_leaves_the_earlier_file(tmp_path, monkeypatch):
    def fill_the_disk(self, source, target):
        Path(target).write_text("ha")
        raise OSError("No space left on device")

    (tmp_path / "final").write_text("earlier")
    monkeypatch.setattr(LocalFileSystem, "put_file", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        publish(Path(__file__), ObjectStoragePath(str(tmp_path / "final")))
    assert files_under(tmp_path) == {"final": "earlier"}
