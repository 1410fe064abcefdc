"""`cache=` on the operators, against a real controller and real workers."""

import uuid
from datetime import timedelta

import numpy as np
import pytest
from airflow.sdk import DAG, task

from tests.airflow.runner import Runner
from tests.airflow.test_values import data_pool
from warmfleet.airflow import JobSensor, PoolBatchOperator, PoolJobOperator, WarmfleetHook
from warmfleet.airflow.operators.job_base import JobOperator
from warmfleet.model.errors import InvalidInputError


@pytest.fixture
def new_run(run):
    """Makes another run of one DAG."""
    dag_id = uuid.uuid4().hex

    def make():
        runner = Runner()
        runner.dag_run.dag_id = dag_id
        return runner

    return make


@pytest.fixture
def pool(client):
    return data_pool(client)


@pytest.fixture
def log(monkeypatch):
    records = []
    monkeypatch.setattr(JobOperator, "write", staticmethod(records.append))
    return records


def as_task(function, pool, *args, **options):
    with DAG("d"):
        return task.warmfleet(function, worker_pool=pool, **options)(*args).operator


def make_arrays(starts):
    return [np.arange(start, start + 3) for start in starts]


def doubled(array):
    return array * 2


def all_doubled(arrays):
    return [array * 2 for array in arrays]


def test_a_later_run_reuses_a_job_and_a_clear_computes_it_afresh(new_run, pool, log):
    command = 'echo "$WARMFLEET_JOB_ID" > "$WARMFLEET_RESULT"'
    job = PoolJobOperator(task_id="job", worker_pool=pool, run=command, retries=2, cache=timedelta(days=1))
    first, second = new_run()(job, max_tries=2), new_run()

    assert second(job, max_tries=2) == second(job, try_number=2, max_tries=2) == first
    assert f"It reused the cached result of job {first}. " in str(log)
    afresh = second(job, try_number=3, max_tries=4)
    assert first != afresh == new_run()(job, max_tries=2)


def test_a_stored_argument_counts_by_its_content(new_run, pool, client):
    def run_with(starts):
        run = new_run()
        arrays = run(as_task(make_arrays, pool, starts))
        result = run(as_task(doubled, pool, arrays[-1], cache=True))
        return WarmfleetHook().load(result).tolist(), bool(client.job(run.xcoms["doubled"]["job_id"]).cached_from)

    assert run_with([1]) == ([2, 4, 6], False)
    assert run_with([7, 1]) == ([2, 4, 6], True)
    assert run_with([2]) == ([4, 6, 8], False)


def test_a_batch_counts_what_it_has_reused(new_run, pool, log):
    def run_with(starts, **tries):
        items = make_arrays(starts)
        batch = PoolBatchOperator(
            task_id="batch", worker_pool=pool, items=items, function=all_doubled, chunk_size=2, cache=True
        )
        returned, hook = new_run()(batch, **tries), WarmfleetHook()
        assert [hook.load(item.result)[0] for item in hook.results(returned)] == [start * 2 for start in starts]
        return returned["succeeded"], returned["cached"]

    assert run_with([1, 2, 3]) == (3, 0)
    assert run_with([9, 3, 1, 2]) == (4, 3)
    assert "4 of 4 items succeeded (3 reused from the cache)" in str(log)
    assert run_with([9, 3, 1, 2], try_number=2, max_tries=1) == (4, 0)


def test_a_file_of_a_glob_counts_by_its_content_and_a_sensor_counts_what_was_reused(new_run, pool, tmp_path):
    def run_with(**texts):
        for name, text in texts.items():
            (tmp_path / name).write_text(text)
        run, command = new_run(), 'cat "$WARMFLEET_ITEM" > "$WARMFLEET_RESULT"'
        returned = run(PoolBatchOperator(task_id="b", worker_pool=pool, items=tmp_path / "*", run=command, cache=True))
        assert run(JobSensor(task_id="sensor", job_id=run.xcoms["b"]["job_id"])) == returned
        return [item.result for item in WarmfleetHook().results(returned)], returned["cached"]

    assert run_with(b="1", c="2") == ([1, 2], 0)
    assert run_with(a="0", b="1", c="3") == ([0, 1, 3], 1)


def test_a_retry_of_a_partly_reused_batch_runs_only_what_is_left(new_run, pool, tmp_path):
    def batch(items):
        command = f'cd {tmp_path}; echo "$WARMFLEET_ITEM" | tee -a starts > "$WARMFLEET_RESULT"; '
        command += '[ "$WARMFLEET_ITEM" != [6] -o -e open ]'
        options = {"chunk_size": 2, "max_concurrency": 1, "cache": True}
        return PoolBatchOperator(task_id="batch", worker_pool=pool, items=items, run=command, **options)

    new_run()(batch([1, 2]))
    run, items = new_run(), [5, 1, 2, 6]
    with pytest.raises(Exception, match="1 of 4 items failed"):
        run(batch(items))
    (tmp_path / "open").touch()
    returned = run(batch(items), try_number=2)

    assert (returned["succeeded"], returned["cached"]) == (4, 2)
    assert [item.result for item in WarmfleetHook().results(returned)] == items
    assert (tmp_path / "starts").read_text().split() == ["[1,2]", "[5]", "[6]", "[6]"]


@pytest.mark.parametrize("cache", ["yes", 0, timedelta(0), float("nan")])
def test_a_cache_that_is_no_duration_is_refused_when_the_dag_is_parsed(cache):
    with pytest.raises(InvalidInputError, match="Give True, or the greatest age"):
        PoolJobOperator(task_id="job", worker_pool="pool", run=":", cache=cache)
