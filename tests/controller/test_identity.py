import pytest

from tests.support.controller import unique_name
from tests.support.waiting import wait_until
from warmfleet.model.errors import ConflictError, StaleError
from warmfleet.model.identity import Owner, Work
from warmfleet.model.requests import Batch


@pytest.fixture
def run():
    return Owner(deployment="here", dag_id="dag", run_id=unique_name("run"), generation=1_800_000_000_000)


def afresh(run):
    return run.model_copy(update={"generation": run.generation + 1})


def attempt(number, generation=0):
    return Work(task_id="task", try_number=number, generation=generation)


def test_a_key_gives_the_same_job_and_refuses_another_spec(client, make_pool):
    pool, key = make_pool(), unique_name("key")
    job = client.wait(client.submit({"run": "true"}, pool=pool, key=key), timeout=60)
    assert client.submit({"run": "true"}, pool=pool, key=key).id == job.id
    with pytest.raises(ConflictError, match=f"belongs to job {job.id}"):
        client.submit({"run": "false"}, pool=pool, key=key)


def test_a_retry_attaches_or_takes_the_result_and_the_old_try_can_no_longer_cancel(client, make_pool, board, run):
    pool, spec = make_pool(), {"run": board.hold("job")}
    first = client.submit(spec, pool=pool, owner=run, work=attempt(1))
    assert client.submit(spec, pool=pool, owner=run, work=attempt(2)).id == first.id
    for stale in ({"epoch": first.epoch}, {"work": attempt(1)}):
        with pytest.raises(StaleError):
            client.cancel(first, **stale)
    with pytest.raises(StaleError):
        client.submit(spec, pool=pool, owner=run, work=attempt(1))
    board.open("job")
    client.wait(first, timeout=60)
    again = client.submit(spec, pool=pool, owner=run, work=attempt(3))
    assert (again.id, again.status, board.said) == (first.id, "SUCCEEDED", ["job"])


def test_a_retry_after_a_failure_is_a_new_job(client, make_pool, run):
    pool = make_pool()
    failed = client.wait(client.submit({"run": "false"}, pool=pool, owner=run, work=attempt(1)), timeout=60)
    assert client.submit({"run": "false"}, pool=pool, owner=run, work=attempt(1)).id == failed.id
    assert client.submit({"run": "false"}, pool=pool, owner=run, work=attempt(2)).id != failed.id


def test_after_a_clear_the_new_job_starts_only_once_the_old_one_is_gone(client, make_pool, board, run):
    pool, spec = make_pool(2), {"run": f"trap '' TERM; {board.hold('job')}"}
    old = client.submit(spec, pool=pool, owner=run, work=attempt(1))
    board.wait_for("job")
    new = client.submit(spec, pool=pool, owner=run, work=attempt(2, generation=1))
    assert f"until job {old.id}" in new.reason
    board.wait_for("job", times=2)
    old = client.job(old)
    assert (old.status, old.reason) == ("CANCELLED", f"Job {new.id} replaces it.")
    assert old.ended_at <= client.job(new).started_at


def test_the_end_of_a_run_removes_what_it_owns_and_nothing_shared(client, make_pool, run):
    shared, owned = make_pool(0), unique_name("owned")
    assert client.apply_pool(owned, {"pool": {"workers": 0}}, owner=run, owned=True).fleet.expires_at
    job = client.submit({"run": "true"}, pool=shared, owner=run)
    with pytest.raises(ConflictError, match="is shared"):
        client.down(shared, owner=run)
    with pytest.raises(ConflictError, match="belongs to run"):
        client.apply_pool(owned, {"pool": {}})
    assert run in client.owners("here")
    client.end_owner(run)
    wait_until(lambda: [fleet.name for fleet in client.fleets()] == [shared])
    assert (client.job(job).status, run in client.owners("here")) == ("CANCELLED", False)
    with pytest.raises(StaleError, match="has ended"):
        client.submit({"run": "true"}, pool=shared, owner=run)


def test_a_late_end_of_an_earlier_generation_leaves_a_cleared_run_alone(client, run):
    name = unique_name("owned")
    client.apply_pool(name, {"pool": {"workers": 0}}, owner=run, owned=True)
    job = client.submit({"run": "true"}, pool=name, owner=afresh(run))
    client.end_owner(run)
    assert (client.status(name).removing, client.job(job).status) == (False, "PENDING")


def test_a_waiting_task_pushes_the_default_lifetime_back(own_controller, run):
    with own_controller(default_max_lifetime_seconds=3).client() as client:
        first = client.apply_pool("owned", {"pool": {"workers": 0}}, owner=run, owned=True).fleet

        def outlived_its_first_lifetime():
            client.keepalive(fleets=[first])
            return client.status("owned").expires_at > first.expires_at + 3.5

        wait_until(outlived_its_first_lifetime)
        wait_until(lambda: client.find("owned") is None)


def test_a_batch_survives_a_crash_and_its_retry_runs_only_what_did_not_succeed(own_controller, board, run, tmp_path):
    controller = own_controller()
    with controller.client() as client:
        client.apply_pool("pool", {"pool": {}})
        item = f"[ $WARMFLEET_ITEM != 3 ] || {{ {board.hold('x', f'test -e {tmp_path}/mended')}; }} || exit 1"
        spec = {"run": f"{board.say('$WARMFLEET_ITEM')}; {item}; echo $((WARMFLEET_ITEM * 2)) > $WARMFLEET_RESULT"}
        options = {"pool": "pool", "owner": run, "batch": Batch(items=client.upload_items(range(8)), max_concurrency=1)}
        first = client.submit(spec, work=attempt(1), **options)
        board.wait_for("x")
        controller.kill()
        controller.start()
        board.open("x")
        first = client.wait(first, timeout=60)
        assert (first.status, first.batch.succeeded, first.batch.failed) == ("FAILED", 3, 1)
        (tmp_path / "mended").touch()
        second = client.wait(client.submit(spec, work=attempt(2), **options), timeout=60)
        assert (second.status, second.batch.succeeded, second.batch.resumed) == ("SUCCEEDED", 8, 3)
        assert [each.result for each in client.results(second)] == list(range(0, 16, 2))
        assert "".join(board.said) == "0123x3x4567"
