import json

import pytest

from tests.client.servers import HANG_UP, forward
from tests.client.specs import POOL, SLEEPING_POOL, ready_pool, until_exists
from tests.support.waiting import wait_until
from warmfleet import Client
from warmfleet.client.http import wire
from warmfleet.client.sync import jobs as job_methods
from warmfleet.model import errors
from warmfleet.model.identity import Owner, Work
from warmfleet.model.requests import Batch, FunctionCall, FunctionSource


@pytest.fixture
def pool(client):
    return ready_pool(client)


def test_a_job_gives_its_result_log_exit_code_and_outputs(client, pool, tmp_path):
    run = """echo hello; echo '{"n": 1}' > $WARMFLEET_RESULT; echo kept > $WARMFLEET_OUTPUTS/file"""
    good, bad = client.wait_all(client.submit_many([{"run": run}, {"run": "exit 7"}], pool=pool), timeout=60)
    assert (good.status, good.result, good.attempts) == ("SUCCEEDED", {"n": 1}, 1)
    assert (bad.status, bad.exit_code) == ("FAILED", 7)
    assert client.logs(good.id) == "hello\n"
    assert (client.download_outputs(good, tmp_path / "out") / "file").read_text() == "kept\n"
    assert [job.id for job in client.jobs(pool, status=["FAILED"]).jobs] == [bad.id]
    assert [job.id for job in client.jobs(pool, dag_ids=[], unowned=True).jobs] == [bad.id, good.id]


def test_logs_cover_every_attempt_and_can_be_resumed(client, pool):
    run = "echo try $WARMFLEET_ATTEMPT; [ $WARMFLEET_ATTEMPT = 3 ]"
    job = client.submit({"run": run, "resources": {"job_recovery": {"max_restarts_on_errors": 2}}}, pool=pool)
    pages = list(client.follow_logs(job))
    whole = "".join(page.text for page in pages)
    assert [line for line in whole.splitlines() if line.startswith("try")] == ["try 1", "try 2", "try 3"]
    assert client.logs(job) == whole
    assert "try 2" in client.logs(job, attempt=2)
    assert "try 3" not in client.logs(job, attempt=2)
    rest = client.follow_logs(job, attempt=pages[0].attempt, offset=pages[0].next_offset)
    assert pages[0].text + "".join(page.text for page in rest) == whole


def test_a_timeout_shows_where_the_job_stands_and_leaves_it_running(client, pool):
    running, queued = client.submit_many([{"run": "echo last words; sleep 600"}, {"run": "true"}], pool=pool)
    wait_until(lambda: client.logs(running))
    with pytest.raises(TimeoutError, match=r"(?s)RUNNING.*last words"):
        client.wait(running, timeout=0.05)
    with pytest.raises(errors.WaitTimeoutError, match="PENDING, number 1 in the queue"):
        client.wait_all([queued], timeout=0.05)
    assert client.logs(queued) == ""
    client.cancel(queued)
    assert list(client.follow_logs(queued)) == []
    assert client.cancel_jobs(pool=pool) == [running.id]
    assert client.wait(running, timeout=60).status == "CANCELLED"


def test_any_number_of_jobs_can_be_submitted_and_waited_for(client, pool, monkeypatch):
    monkeypatch.setattr(job_methods, "MAX_JOBS_PER_REQUEST", 8)
    monkeypatch.setattr(job_methods, "_JOBS_PER_WAIT", 7)
    monkeypatch.setattr(wire, "MAX_REQUEST_BYTES", 600)
    spec = {"run": 'echo "[$WARMFLEET_JOB_RANK, $WARMFLEET_NUM_JOBS]" > $WARMFLEET_RESULT'}
    ids = [job.id for job in client.submit_many([spec] * 20, pool=pool, ranked=True)]
    ended = client.wait_all([*reversed(ids), ids[0]], timeout=60)
    assert [job.result for job in ended] == [[rank, 20] for rank in [*range(19, -1, -1), 0]]
    assert client.submit_many([], pool=pool) == client.wait_all([]) == []


def test_a_submission_whose_answer_was_lost_makes_one_job(controller, client, serve):
    def lose_the_first_answer(request):
        answer = forward(request, controller.url)
        return HANG_UP if len(proxy.requests) == 1 else answer

    client.apply_pool("lossy", SLEEPING_POOL)
    proxy = serve(lose_the_first_answer)
    job = Client(proxy.url, controller.token).submit({"run": "true"}, pool="lossy")
    assert len(proxy.requests) == 2
    assert [each.id for each in client.jobs(client.status("lossy")).jobs] == [job.id]


def test_files_are_uploaded_once_and_reach_the_job(controller, pool, serve, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/big").write_bytes(str(tmp_path).encode().ljust(6_000_000))
    (tmp_path / "one.txt").write_text(str(tmp_path))
    spec = {"workdir": "work", "file_mounts": {"~/renamed.txt": "one.txt"}, "run": "wc -c < big; cat ~/renamed.txt"}
    (tmp_path / "job.yaml").write_text(json.dumps(spec))
    proxy = serve(lambda request: forward(request, controller.url))
    with Client(proxy.url, controller.token) as client:
        for _ in range(2):
            job = client.wait(client.submit(tmp_path / "job.yaml", pool=pool), timeout=60)
            assert client.logs(job).split() == ["6000000", str(tmp_path)]
    methods = [request.method for request in proxy.requests if "/files/" in request.path]
    assert methods == ["HEAD", "PUT", "HEAD", "PUT", "HEAD", "HEAD"]


def test_an_upload_past_the_limit_is_refused_at_once(start_controller, tmp_path):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(30_000_000)
    with start_controller(max_upload_mb=1).client(retry_seconds=0) as client:
        with pytest.raises(errors.TooLargeError, match="max_upload_mb"):
            client.upload(tmp_path / "big")
        assert client.fleets() == []


def test_a_batch_of_uploaded_items_runs_a_function(client, pool):
    function = FunctionCall(function=FunctionSource(name="wrap", source="def wrap(item):\n    return [item]\n"))
    items = ["two\nlines\u2028é", {"a": None}, 3]
    batch = client.submit(pool=pool, function=function, batch=Batch(items=client.upload_items(iter(items))))
    assert client.wait(batch, timeout=60).status == "SUCCEEDED"
    assert [item.result for item in client.results(batch)] == [[item] for item in items]


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ("abc", "must be a list"),
        ([1, {2}], "Item 1 .* not JSON"),
        ([float("nan")], "not JSON"),
        ([1, {"rows": [0, b"secret"]}], r"Item 1 .* item\['rows'\]\[1\] is of type bytes"),
        (["\udc80"], "Item 0 .* not valid Unicode"),
        ([range(3)], "Item 0 .* not JSON.*range"),
        (["x" * 200_000], "120 KiB"),
    ],
)
def test_items_that_cannot_travel_are_named(items, message):
    with pytest.raises(errors.InvalidInputError, match=message):
        Client(start_embedded=False).upload_items(items)


def test_a_run_reserves_a_worker_watches_its_job_and_ends(client, tmp_path):
    owner, work = Owner(deployment=str(tmp_path), dag_id="dag", run_id="run"), Work(task_id="task")
    pool = client.apply_pool("owned", POOL, owner=owner, owned=True)
    reservation = client.submit(pool=pool, reserve=True, owner=owner)
    job = client.submit({"run": until_exists(tmp_path / "never")}, reservation=reservation, owner=owner, work=work)
    earlier = client.watch_job(job, work)
    client.watch_job(job, work)
    with pytest.raises(errors.StaleError):
        client.cancel(job, epoch=earlier.epoch)
    assert client.owners(owner.deployment) == [owner]
    client.end_owner(owner)
    assert client.wait(job, timeout=60).status == "CANCELLED"
    client.wait_gone(pool, timeout=60)
