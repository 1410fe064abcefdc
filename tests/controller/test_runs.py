"""Short jobs, which real workers hold in runs."""

from tests.support.waiting import wait_until
from warmfleet.model.requests import Batch, FunctionCall, FunctionSource, NewJob
from warmfleet.spec import load_spec

WORK = """
def work(item, board):
    import os, pathlib, time

    print("item", item)
    if item == "fails once" and os.environ["WARMFLEET_ATTEMPT"] == "1":
        raise ValueError
    if item == "hangs":
        time.sleep(600)
    if item == "writes":
        pathlib.Path(os.environ["WARMFLEET_OUTPUTS"], "file").write_text("text")
    if item == "waits":
        pathlib.Path(board, "said").write_text("waits\\n")
        while not pathlib.Path(board, "gate-waits").exists():
            time.sleep(0.01)
    return [item, int(os.environ["WARMFLEET_JOB_ID"]), int(os.environ["WARMFLEET_ITEM_INDEX"])]
"""


def submit(client, pool, board, items, **options):
    function = FunctionCall(function=FunctionSource(name="work", source=WORK), args=(str(board.folder),))
    return client.submit({}, pool=pool, function=function, batch=Batch(items=client.upload_items(items), **options))


def test_each_item_of_a_run_is_a_job_of_its_own(client, make_pool, board):
    items = [*range(100), "fails once", 101, "writes", 103, "hangs", *range(105, 130)]
    batch = submit(client, make_pool(), board, items, item_retries=1, item_timeout=2, max_failures=1)
    results = dict(zip(items, client.results(client.wait(batch, timeout=90)), strict=True))
    jobs = {item: client.job(result.job_id) for item, result in results.items()}

    assert (jobs["hangs"].timed_out, jobs["hangs"].attempts) == (True, 2)
    del jobs["hangs"]
    for item, job in jobs.items():
        assert job.result == [item, job.id, items.index(item)]
        assert (job.attempts, bool(job.outputs)) == (1 + (item == "fails once"), item == "writes")
        assert job.submitted_at <= job.started_at <= job.ended_at
    assert [client.logs(jobs[item]) for item in (99, 103, 105)] == ["item 99\n", "item 103\n", "item 105\n"]


def test_the_items_behind_a_slow_one_go_to_another_worker(client, make_pool, board):
    batch = submit(client, make_pool(2), board, [*range(200), "waits", *range(50)])
    board.wait_for("waits")
    wait_until(lambda: client.job(batch).batch.succeeded == 250)
    assert client.job(batch).batch.running == 1
    board.open("waits")
    assert client.wait(batch, timeout=60).batch.succeeded == 251


def test_separate_jobs_with_one_spec_keep_their_own_variables(client, make_pool):
    spec = {"run": 'echo "[$WARMFLEET_JOB_ID, $WARMFLEET_JOB_RANK]" > $WARMFLEET_RESULT'}
    ranked = [NewJob(spec=load_spec(spec), rank=rank, num_jobs=60) for rank in range(60)]
    jobs = client.wait_all(client.submit_many(ranked, pool=make_pool(2)), timeout=60)
    assert [job.result for job in jobs] == [[job.id, rank] for rank, job in enumerate(jobs)]
