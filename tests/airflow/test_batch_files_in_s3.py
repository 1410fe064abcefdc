"""Items, results and outputs in a real S3 server."""

import io
import json
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from airflow.sdk import ObjectStoragePath
from airflow.sdk.exceptions import AirflowFailException
from airflow.sdk.io import attach

from tests.airflow.test_batches import batch, double, values
from tests.support.s3 import KEY, SECRET, s3_server
from warmfleet.airflow import PoolJobOperator

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("s3")]


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """A bucket `data`, which the connection `lake` may use and the connection `stranger` may not.

    Each is attached to Airflow as the Amazon provider would attach it, which is too large to install for this.
    """
    from s3fs import S3FileSystem

    with s3_server(tmp_path_factory.mktemp("s3")) as url:
        options = {"key": KEY, "endpoint_url": url, "client_kwargs": {"region_name": "us-east-1"}}
        attach("s3", "stranger", fs=S3FileSystem(secret="wrong", **options))
        store = attach("s3", "lake", fs=S3FileSystem(secret=SECRET, use_listings_cache=False, **options)).fs
        store.mkdir("data")
        yield store


def test_from_json_lines_to_parquet_twice(run, pool, s3):
    s3.pipe_file("data/one/in.jsonl", b'1\n"a"\n')
    target = ObjectStoragePath("s3://data/one/{{ ds }}.parquet", conn_id="lake")
    operator = batch(pool, "s3://lake@data/one/in.jsonl", function=double, results_to=target)

    run(operator, ds="day", max_tries=1)
    run(operator, ds="day", max_tries=1, try_number=2)

    assert s3.find("data/one") == ["data/one/day.parquet", "data/one/in.jsonl"]
    assert pq.read_table(io.BytesIO(s3.cat_file("data/one/day.parquet")))["result"].to_pylist() == ["2", '"aa"']


def test_from_parquet_to_json_lines(run, pool, s3):
    with s3.open("data/two/in.parquet", "wb") as file:
        pq.write_table(pa.table({"n": [1, 2]}), file)
    script = 'echo "$WARMFLEET_ITEM" > "$WARMFLEET_RESULT"'

    run(batch(pool, "s3://lake@data/two/in.parquet", script, results_to="s3://lake@data/two/out.jsonl"))

    rows = map(json.loads, s3.cat_file("data/two/out.jsonl").splitlines())
    assert [(row["item"], row["result"]) for row in rows] == [({"n": 1}, {"n": 1}), ({"n": 2}, {"n": 2})]


def test_a_job_s_outputs_are_found_by_a_glob(run, pool, s3):
    script = "cd $WARMFLEET_OUTPUTS; mkdir sub; echo a > 'sub/a [1]#?.txt'; echo b > b.txt; echo c > c.csv"
    run(PoolJobOperator(task_id="job", worker_pool=pool, run=script, outputs_to="s3://lake@data/three"))

    def same(item):
        return item

    returned = run(batch(pool, "s3://lake@data/three/**/*.txt", function=same))

    assert values(returned) == ["s3://lake@data/three/b.txt", "s3://lake@data/three/sub/a [1]#?.txt"]
    assert s3.cat_file("data/three/sub/a [1]#?.txt") == b"a\n"


def test_an_object_that_has_changed_is_not_taken_from_the_cache(run, pool, s3):
    def reused(text):
        s3.pipe_file("data/five/changing", text)
        return run(batch(pool, "s3://lake@data/five/*", "true", task_id=uuid.uuid4().hex, cache=True))["cached"]

    s3.pipe_file("data/five/same", b"1")
    assert [reused(text) for text in (b"1", b"2", b"2")] == [0, 1, 2]


@pytest.mark.parametrize("items", ["data/four/in.jsonl", "data/four/*.jsonl"])
def test_a_refusal_is_not_taken_for_an_empty_source(run, s3, items):
    s3.pipe_file("data/four/in.jsonl", b"1\n")
    with pytest.raises(PermissionError):
        run(batch("unused", f"s3://stranger@{items}", "true"))


def test_a_missing_object_is_named(run, s3):
    with pytest.raises(AirflowFailException, match="no file s3://lake@data/absent"):
        run(batch("unused", "s3://lake@data/absent.jsonl", "true"))
