import pytest

from tests.support.waiting import wait_until
from warmfleet.model.errors import ConflictError
from warmfleet.model.identity import Owner, Work
from warmfleet.model.requests import Batch, FunctionCall


def call(board, loader, then="return os.getpid()"):
    """A function that says that it was called, and whose loader says its name and its secret."""
    load = f"def load():\n    import os\n    os.system({board.say(loader + '$KEY')!r})\n    {then}"
    use = f"def use(*item, value):\n    import os\n    os.system({board.say('called')!r})\n    return value"
    return FunctionCall(function={"name": "use", "source": use}, warm={"value": {"name": "load", "source": load}})


def run(client, pool, function, run_id, dag_id="dag", **options):
    owner = Owner(deployment="here", dag_id=dag_id, run_id=run_id)
    work = Work(task_id="task")
    job = client.submit(pool=pool, function=function, secrets={"KEY": "-secret"}, owner=owner, work=work, **options)
    return client.wait(job, timeout=60)


def loads(client, pool):
    return [(job.status, job.replica_id) for job in client.jobs(pool=pool, name="prewarm dag").jobs]


def test_every_worker_of_a_sleeping_pool_loads_what_the_dag_s_last_run_did(client, make_pool, board):
    pool = make_pool({"workers": 2, "idle_timeout": 1})
    run(client, pool, call(board, "earlier"), "first")
    run(client, pool, call(board, "model"), "last", batch=Batch(items=client.upload_items([1])))
    run(client, pool, call(board, "other"), "last", dag_id="another")
    wait_until(lambda: not client.status(pool).replicas, what="the pool to sleep")
    before = len(board.said)

    client.prewarm(pool, 600, "here", "dag", run_at=1)
    wait_until(lambda: [status for status, _ in loads(client, pool)] == ["SUCCEEDED"] * 2)
    assert len({worker for _, worker in loads(client, pool)}) == 2
    assert run(client, pool, call(board, "model"), "next").status == "SUCCEEDED"
    assert board.said[before:] == ["model-secret", "model-secret", "called"]

    client.prewarm(pool, 0.1, "here", "dag", run_at=1, begun=True)
    wait_until(lambda: not client.status(pool).replicas, what="the pool to sleep again")


def test_a_lease_that_begins_during_the_last_run_still_learns_its_loaders(client, make_pool, board):
    pool = make_pool()
    client.prewarm(pool, 600, "here", "dag", run_at=1)
    run(client, pool, call(board, "model"), "last")
    client.replica_down(pool, 1)
    client.prewarm(pool, 600, "here", "dag", run_at=1)
    wait_until(lambda: loads(client, pool) == [("SUCCEEDED", 2)])


def test_a_pool_at_zero_gets_one_worker_and_a_loader_that_fails_is_not_repeated(client, make_pool, board):
    pool = make_pool({"min_workers": 0, "max_workers": 3, "downscale_delay_seconds": 0})
    assert run(client, pool, call(board, "broken", "raise OSError"), "last").status == "FAILED"
    wait_until(lambda: not client.status(pool).replicas, what="the pool to shrink")
    client.prewarm(pool, 600, "here", "dag", run_at=1)
    wait_until(lambda: loads(client, pool) == [("FAILED", 2)])
    client.prewarm(pool, 0.5, "here", "dag", run_at=1)
    wait_until(lambda: not client.status(pool).replicas, what="the lease to end")
    assert loads(client, pool) == [("FAILED", 2)]


def test_a_run_s_own_pool_cannot_be_prewarmed(client):
    owner = Owner(deployment="here", dag_id="dag", run_id="owning")
    pool = client.apply("owned", {"pool": {"workers": 0}}, kind="pool", owner=owner, owned=True, wait=False)
    with pytest.raises(ConflictError, match="not a shared pool"):
        client.prewarm(pool, 1, "here", "dag", run_at=1)
