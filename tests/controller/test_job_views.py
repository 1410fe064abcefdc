"""What the controller tells of a job's command, and of the jobs that wait."""

import pytest

from tests.support.waiting import wait_until
from warmfleet.model.requests import Batch


def test_a_jobs_command_shows_without_its_secrets_while_it_runs_and_afterwards(client, make_pool, board):
    spec = {"setup": ": https://me:in-a-url@host", "run": f": hunter22; {board.hold('gate')}"}
    batch = client.submit(spec, make_pool(), secrets={"KEY": "hunter22"}, batch=Batch(items=client.upload_items([1])))
    board.wait_for("gate")
    (item,) = client.jobs(batch=batch.id).jobs
    shown = client.job_definition(batch)
    assert (shown.setup, shown.run) == (": https://me:***@host", f": ***; {board.hold('gate')}")

    board.open("gate")
    client.wait(batch, 60)
    assert client.job_definition(batch) == client.job_definition(item) == shown


@pytest.mark.parametrize(
    ("options", "waiting", "reason"),
    [({}, 1999, "No worker is free"), ({"chunk_size": 100, "max_concurrency": 1}, 19, "at most 1 at once")],
)
def test_the_waiting_items_of_a_running_batch_are_counted_listed_and_explained(
    client, make_pool, board, options, waiting, reason
):
    pool = make_pool()
    items = client.upload_items(range(2000))
    batch = client.submit({"run": board.hold("gate")}, pool, batch=Batch(items=items, **options))
    board.wait_for("gate")
    wait_until(lambda: client.job(batch).status == "RUNNING")

    fleet = client.status(pool)
    assert (fleet.running_jobs, fleet.queued_jobs) == (1, waiting)
    for query in ({"queue_order": True}, {"waiting": True}):
        (listed,) = client.jobs(pool_id=fleet.id, **query).jobs
        assert (listed.id, listed.batch.waiting_jobs) == (batch.id, waiting)
        assert reason in listed.batch.waiting_reason

    client.wait(client.cancel(batch), 60)
    assert client.status(pool).queued_jobs == 0
    assert client.jobs(pool_id=fleet.id, waiting=True).jobs == ()
