"""A batch whose loader fails or is slow, and the warnings that arise while work runs."""

import pytest

from warmfleet.model.requests import Batch

WARNING = "Line 1 of setup failed with exit code 1, and the setup went on: false"


def run_batch(client, pool, items, loader=None, body="return item", spec=None, load_timeout=None, **options):
    function = {"function": {"name": "work", "source": f"def work(item, **warm): {body}"}, "load_timeout": load_timeout}
    if loader:
        function["warm"] = {"model": {"name": "load", "source": f"import os, time\ndef load(): {loader}"}}
    batch = Batch(items=client.upload_items(range(items)), **options)
    return client.wait(client.submit(spec or {}, pool=pool, function=function, batch=batch), timeout=90)


def test_a_loader_that_keeps_failing_stops_its_batch_whatever_is_tolerated(client, make_pool):
    pool, broken = make_pool(), "raise TimeoutError('no model server')"
    long = run_batch(client, pool, 1000, broken, max_failures=1000)
    assert (long.status, long.batch.failed) == ("FAILED", 3)
    retried = run_batch(client, pool, 1, broken, max_failures=1, item_retries=1000)
    assert "failed to load 3 times in a row" in retried.reason
    short = run_batch(client, pool, 1, broken, max_failures=1)
    for job in (long, retried, short):
        assert job.status == "FAILED"
        assert "The warm loader of 'model' raised TimeoutError: no model server" in job.reason


def test_a_loader_that_fails_once_and_items_that_fail_do_not_stop_a_batch(client, make_pool):
    flaky = "os.path.exists('tried') or os.mkdir('tried') or 1 / 0"
    job = run_batch(client, make_pool(), 5, flaky, body="raise ValueError", max_failures=5, item_retries=1)
    assert (job.status, job.batch.failed) == ("SUCCEEDED", 5)


def test_loading_has_a_time_limit_of_its_own(client, make_pool):
    pool = make_pool()
    # Longer than the item's limit, and than the two seconds that the controller adds to that.
    slow = run_batch(client, pool, 2, "time.sleep(3.2)", item_timeout=1)
    assert (slow.status, slow.batch.succeeded) == ("SUCCEEDED", 2)
    stuck = run_batch(client, pool, 1, "time.sleep(600)", load_timeout=0.2)
    assert stuck.status == "FAILED"
    assert "Loading the warm values took longer than its limit of 0.2 s" in stuck.reason


@pytest.fixture
def pool(make_pool):
    return make_pool(setup="false\ntrue")


def test_a_batch_warns_once_of_chunks_whose_lists_have_another_length(client, pool):
    (warning,) = run_batch(client, pool, 6, body="return item[1:]", chunk_size=3).warnings
    assert "The chunk from item 0 " in warning
    assert "has 3 items, but returned a list of 2" in warning
    for body in ("return item", "return len(item)"):
        assert run_batch(client, pool, 5, body=body, chunk_size=3).warnings == ()
    assert run_batch(client, pool, 2, body="return [1, 2]").warnings == ()


def test_a_failed_command_of_a_setup_shows_on_its_pool_or_job_until_it_is_mended(client, pool):
    status = client.status(pool)
    assert status.warnings == status.replicas[0].warnings == (WARNING,)
    spec = {"setup": "false\ntrue", "run": "true"}
    for target in (pool, None):
        job = client.wait(client.submit(spec, pool=target), timeout=90)
        assert (job.status, job.warnings) == ("SUCCEEDED", (WARNING,))
        assert WARNING in client.logs(job)
    assert run_batch(client, pool, 3, spec={"setup": spec["setup"]}).warnings == (WARNING,)
    assert client.apply_pool(pool, {"pool": {"workers": 1}, "setup": "true\ntrue"}).fleet.warnings == ()
