"""`cache`: what is reused, and above all what is not."""

import time
import uuid

import pytest

from tests.support.waiting import wait_until
from warmfleet.model.errors import InvalidInputError, NotFoundError
from warmfleet.model.identity import Owner
from warmfleet.model.requests import Batch, Cache, FunctionCall, FunctionSource

UNIQUE = 'echo "$WARMFLEET_JOB_ID" > "$WARMFLEET_RESULT"'
WITH_FILE = f'{UNIQUE}; echo "$WARMFLEET_ITEM" > "$WARMFLEET_OUTPUTS/file"'


class Dag:
    """Submits each job in a new run of one DAG, and waits for it."""

    def __init__(self, client, pool):
        self.client, self.pool, self.id = client, pool, uuid.uuid4().hex

    def __call__(self, spec=None, items=None, chunk_size=None, max_failures=0, **options):
        owner = Owner(deployment="test", dag_id=self.id, run_id=uuid.uuid4().hex)
        if items is not None:
            items = self.client.upload_items(items)
            options["batch"] = Batch(items=items, chunk_size=chunk_size, max_failures=max_failures)
        options = {"pool": self.pool, "owner": owner, "cache": Cache(), **options}
        return self.client.wait(self.client.submit(spec, **options), timeout=90)

    def results(self, batch):
        return [item.result for item in self.client.results(batch)]


@pytest.fixture
def dag(client, make_pool):
    return Dag(client, make_pool())


def function(body):
    return FunctionCall(function=FunctionSource(name="f", source=f"def f(x=None):\n    {body}\n"))


def test_a_job_is_reused_only_if_all_that_it_depends_on_is_the_same(dag, client, tmp_path):
    (data := tmp_path / "data").write_text("one")
    spec = {"run": WITH_FILE, "envs": {"A": "1"}, "secrets": {"S": "hunter2"}, "file_mounts": {"data": str(data)}}
    first = dag(spec)

    again = dag({**spec, "name": "other", "timeout": 99}, priority=5)

    assert (again.status, again.cached_from, again.result, again.attempts) == ("SUCCEEDED", first.id, first.id, 0)
    assert client.download_outputs(f"{again.outputs}/file", tmp_path / "out").read_text() == "\n"
    changes = [{"run": f"{WITH_FILE}; :"}, {"envs": {"A": "2"}}, {"secrets": {"S": "hunter3"}}, {"setup": ":"}]
    misses = [dag(spec | change) for change in changes]
    misses += [Dag(client, dag.pool)(spec), dag(spec, cache=None)]
    data.write_text("two")
    misses.append(dag(spec))
    assert [job.result for job in misses] == [job.id for job in misses]


def test_a_failure_an_old_result_and_a_refresh_run_again(dag):
    assert [dag({"run": "exit 1"}).attempts for _ in range(2)] == [1, 1]
    first = dag({"run": UNIQUE})
    assert dag({"run": UNIQUE}, cache=Cache(max_age=600)).result == first.id

    wait_until(lambda: time.time() > first.ended_at + 0.05)
    assert dag({"run": UNIQUE}, cache=Cache(max_age=0.05)).cached_from is None
    refreshed = dag({"run": UNIQUE}, cache=Cache(refresh=True))

    assert refreshed.cached_from is None
    assert dag({"run": UNIQUE}).result == refreshed.id


def test_a_pool_counts_by_what_its_workers_are_made_from(client, make_pool):
    dag = Dag(client, make_pool(envs={"MODEL": "a"}))
    first = dag({"run": UNIQUE})

    assert dag({"run": UNIQUE}, pool=make_pool(envs={"MODEL": "a"})).cached_from == first.id
    client.apply_pool(dag.pool, {"pool": {"workers": 1}, "envs": {"MODEL": "b"}})
    assert dag({"run": UNIQUE}).cached_from is None


def test_a_one_off_job_that_is_reused_gets_no_worker(client):
    dag = Dag(client, None)
    first = dag({"run": UNIQUE})

    again = dag({"run": UNIQUE})

    assert (again.cached_from, again.result) == (first.id, first.id)
    assert client.find(f"job-{again.id}-{again.pool_id}") is None


def test_a_reserved_worker_is_refused(dag, client):
    held = client.submit(pool=dag.pool, reserve=True)
    with pytest.raises(InvalidInputError, match="reserved worker"):
        dag({"run": UNIQUE}, pool=None, reservation=held)
    client.cancel(held)


def test_every_item_needs_a_version_if_one_has(client):
    batch = Batch(items=client.upload_items(["a", "b"]), item_versions=client.upload_items([1]))
    with pytest.raises(InvalidInputError, match="there are 1 for 2 items"):
        client.submit({"run": UNIQUE}, pool="unused", batch=batch, cache=Cache())


def test_a_hit_whose_files_are_gone_is_a_miss(dag, controller):
    spec = {"run": f'{UNIQUE}; echo {dag.id} > "$WARMFLEET_OUTPUTS/file"'}
    dag(spec)
    (stored,) = (path for path in controller.home.files.iterdir() if dag.id.encode() in path.read_bytes())
    stored.unlink()

    assert dag(spec).cached_from is None
    assert dag(spec).cached_from is not None


# Each result tells which job has computed it.
EACH = function("import os; return [[each, int(os.environ['WARMFLEET_JOB_ID'])] for each in x]")


def test_items_are_reused_when_they_shift_position_and_chunk(dag, client):
    first = dag(items=list("abcdef"), chunk_size=2, function=EACH)
    before = dict(dag.results(first))

    items = list("xfaybedcz")
    second = dag(items=items, chunk_size=4, function=EACH)

    after = dag.results(second)
    assert [item for item, _ in after] == items
    assert {item: job for item, job in after if job < second.id} == before
    assert [item.job_id for item in client.results(second)] == [job for _, job in after]
    assert (second.batch.succeeded, second.batch.cached, second.batch.resumed) == (9, 6, 0)
    assert len(client.jobs(batch=second.id).jobs) == 3
    assert [item.result for item in client.result_page(second, 2, 3).items] == after[2:5]
    third = dag(items=items[::-1], chunk_size=3, function=EACH)
    assert (third.batch.cached, dag.results(third)) == (9, after[::-1])


def test_only_the_items_that_have_failed_run_again(dag):
    spec = {"run": f'[ "$WARMFLEET_ITEM" != 2 ] && {UNIQUE}'}
    dag(spec, items=[1, 2, 3], max_failures=1)

    again = dag(spec, items=[3, 2, 1], max_failures=1)

    assert (again.batch.succeeded, again.batch.cached, again.batch.failed) == (2, 2, 1)


@pytest.mark.parametrize("options", [{"function": function("return sum(x)")}, {"spec": {"run": WITH_FILE}}])
def test_a_chunk_with_one_result_or_with_files_is_reused_only_whole(dag, options):
    first = dag(items=[1, 2, 3, 4], chunk_size=2, **options)

    again = dag(items=[3, 4, 1, 5], chunk_size=2, **options)

    assert again.batch.cached == 2
    assert dag.results(again)[:2] == dag.results(first)[2:]
    assert dag.results(again)[2] not in dag.results(first)


def test_the_files_of_a_chunk_are_not_reused_for_one_of_its_items(dag):
    spec = {"run": 'echo "$WARMFLEET_ITEM" | tee "$WARMFLEET_RESULT" > "$WARMFLEET_OUTPUTS/all"'}
    dag(spec, items=[1, 2, 3, 4], chunk_size=2)

    again = dag(spec, items=[3, 4, 2, 5], chunk_size=2)

    assert (again.batch.cached, dag.results(again)) == (2, [3, 4, 2, 5])


@pytest.mark.parametrize("in_workdir", [False, True])
def test_an_item_that_asks_for_its_index_is_reused_only_at_that_index(dag, tmp_path, in_workdir):
    (tmp_path / "run.sh").write_text(script := 'echo "$WARMFLEET_ITEM_INDEX" > "$WARMFLEET_RESULT"')
    spec = {"run": "bash run.sh", "workdir": str(tmp_path)} if in_workdir else {"run": script}
    dag(spec, items=list("abc"))

    again = dag(spec, items=list("cba"))

    assert (again.batch.cached, dag.results(again)) == (1, [0, 1, 2])


def test_an_item_whose_code_does_not_name_its_index_cannot_learn_it(dag):
    batch = dag({"run": 'env | grep -c "ITEM.INDEX\\|JOB.RANK\\|NUM.JOBS" > "$WARMFLEET_RESULT"; :'}, items=[1])

    assert dag.results(batch) == [0]


def test_a_wholly_cached_batch_wakes_no_sleeping_pool(client, make_pool):
    dag = Dag(client, make_pool({"workers": 1, "idle_timeout": 0.5}))
    dag({"run": UNIQUE}, items=[1, 2])
    dag({"run": UNIQUE})
    wait_until(lambda: all(replica.gone for replica in client.status(dag.pool).replicas))
    asleep = client.status(dag.pool)

    assert dag({"run": UNIQUE}, items=[2, 1]).batch.cached == 2
    assert dag({"run": UNIQUE}).cached_from

    assert client.status(dag.pool).revision == asleep.revision


@pytest.mark.slow
def test_reused_work_is_kept_as_long_as_what_reuses_it(own_controller):
    controller = own_controller(retention_days=3 / 86400)
    with controller.client() as client:
        client.wait_ready(client.apply_pool("pool", {"pool": {"workers": 1}}), timeout=90)
        dag, spec = Dag(client, "pool"), {"run": WITH_FILE, "secrets": {"S": "hunter2"}}
        first = dag(spec, items=["a"])
        (item,), unused = client.results(first), dag({"run": UNIQUE})

        def is_gone(job):
            try:
                return not client.job(job)
            except NotFoundError:
                return True

        def reuse_until_others_expire():
            assert dag.results(dag(spec, items=["a"])) == [item.result]
            return is_gone(unused)

        wait_until(reuse_until_others_expire)
        assert client.job(item.job_id).outputs
        wait_until(lambda: is_gone(item.job_id))
        assert dag(spec, items=["a"]).batch.cached == 0


@pytest.mark.slow
def test_a_partly_reused_batch_goes_on_after_a_restart(own_controller, tmp_path):
    controller, gate = own_controller(), tmp_path / "gate"
    wait = f"while [ ! -e {gate} ]; do sleep 0.02; done"
    spec = {"run": f'{wait}; echo "$WARMFLEET_ITEM" > "$WARMFLEET_RESULT"'}

    def submit(client, items):
        batch = Batch(items=client.upload_items(items), chunk_size=2, max_concurrency=1)
        return client.submit(spec, pool="pool", batch=batch, cache=Cache())

    with controller.client() as client:
        client.wait_ready(client.apply_pool("pool", {"pool": {"workers": 1}}), timeout=90)
        gate.touch()
        client.wait(submit(client, [1, 2, 3, 4]), timeout=90)
        gate.unlink()
        batch = submit(client, items := [5, 1, 2, 3, 6, 4])
        wait_until(lambda: client.job(batch).batch.running == 1)
    controller.kill()
    gate.touch()

    with controller.start().client() as client:
        counts = client.wait(batch, timeout=90).batch
        assert (counts.succeeded, counts.cached, counts.resumed) == (6, 4, 0)
        assert [item.result for item in client.results(batch)] == items
        assert submit(client, items).batch.cached == 6
