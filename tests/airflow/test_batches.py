"""`PoolBatchOperator` against a real controller and real workers."""

import json
from datetime import date, timedelta
from types import SimpleNamespace

import pytest
from airflow.sdk.exceptions import AirflowFailException, AirflowTaskTimeout

from tests.support.processes import processes_under
from tests.support.waiting import wait_until
from warmfleet.airflow import JobSensor, PoolBatchOperator, PoolJobOperator, WarmfleetHook
from warmfleet.airflow.failures import JobFailedError

ECHO = 'echo "$WARMFLEET_ITEM" > "$WARMFLEET_RESULT"'
SMALL = {"cpus": 0.01}


@pytest.fixture
def log(monkeypatch):
    """What the operator writes."""
    records = []
    monkeypatch.setattr(PoolBatchOperator, "write", staticmethod(records.append))
    return records


def batch(pool, items, run=None, task_id="batch", **arguments):
    return PoolBatchOperator(task_id=task_id, worker_pool=pool, items=items, run=run, **arguments)


def values(returned):
    return [item.result for item in WarmfleetHook().results(returned["results"])]


def double(number):
    return number * 2


class Gate:
    """A command that notes each start of an item, and fails for the item `3` until it is opened."""

    def __init__(self, folder):
        self.folder = folder
        note = 'echo $WARMFLEET_ITEM >> "$FOLDER/starts"'
        check = '[ $WARMFLEET_ITEM != 3 -o -e "$FOLDER/open" ]'
        self.arguments = {"run": f"{note}; {check} && {ECHO}", "envs": {"FOLDER": str(folder)}, "max_concurrency": 1}

    def open(self):
        (self.folder / "open").touch()

    @property
    def starts(self):
        return [int(word) for word in (self.folder / "starts").read_text().split()]


@pytest.mark.parametrize("deferrable", [True, False])
def test_a_batch_gives_counts_and_its_results_in_order(run, pool, deferrable, log):
    slowest_first = f"sleep 0.$((8 - WARMFLEET_ITEM_INDEX * 2)); {ECHO}"

    returned = run(batch(pool, range(10, 14), slowest_first, job_resources=SMALL, deferrable=deferrable))

    assert returned == {"succeeded": 4, "failed": 0, "results": run.xcoms["batch"]["results"]}
    assert values(returned) == [10, 11, 12, 13]
    assert bool(run.triggers) == deferrable
    assert "4 of 4 items succeeded, 0 failed; " in str(log)


def test_an_item_stays_text(run, pool, tmp_path):
    items = [
        f"$(touch {tmp_path}/x)",
        "a b'\"\\",
        "{{ ds }} {% if",
        "line\nline\n",
        "",
        "ü🙂",
        "-n",
        {"k": ["é", None]},
    ]
    dump = 'printf %s "$WARMFLEET_ITEM" > "$FOLDER/$WARMFLEET_ITEM_INDEX"'

    run(batch(pool, items, dump, envs={"FOLDER": str(tmp_path)}), ds="2030-01-01")

    *texts, last = [(tmp_path / str(index)).read_text() for index in range(len(items))]
    assert [*texts, json.loads(last)] == items
    assert not (tmp_path / "x").exists()


def test_a_function_gets_its_item_warm_values_and_arguments(run, pool):
    def load():
        import uuid

        return uuid.uuid4().hex

    def label(item, token, suffix, ds):
        return [token, f"{item['n']}{suffix}{ds}"]

    arguments = {"function": label, "warm": {"token": load}, "op_kwargs": {"suffix": "{{ dash }}"}}
    tokens, labels = zip(*values(run(batch(pool, [{"n": 1}, {"n": 2}], **arguments), dash="-", ds="D")), strict=True)

    assert labels == ("1-D", "2-D")
    assert len(set(tokens)) == 1


def test_chunks_are_lists_whose_results_go_back_to_their_items(run, pool):
    def sizes(chunk):
        return [[item, len(chunk)] for item in chunk]

    by_function = run(batch(pool, ["a", "c", "d"], function=sizes, chunk_size="{{ n }}"), n=2)
    by_command = run(batch(pool, range(5), ECHO, "command", chunk_size=2))

    assert values(by_function) == [["a", 2], ["c", 2], ["d", 1]]
    assert (by_command["succeeded"], values(by_command)) == (5, [0, 1, 2, 3, 4])


def test_the_hook_pages_through_ten_thousand_results(run, pool):
    def negate(chunk):
        return [-number for number in chunk]

    returned = run(batch(pool, range(10_000), function=negate, chunk_size=300))

    assert values(returned) == [-number for number in range(10_000)]
    page = WarmfleetHook().result_page(returned, offset=299, limit=2)
    assert ([(item.index, item.result) for item in page.items], page.next) == ([(299, -299), (300, -300)], 301)


def test_items_come_from_a_jobs_outputs_and_from_another_batch(run, pool):
    write = "cd $WARMFLEET_OUTPUTS; seq 3 > few.jsonl; seq 5 > more.jsonl"
    run(PoolJobOperator(task_id="list", worker_pool=pool, run=write))
    outputs = run.xcoms["list"]["outputs"]

    first = run(batch(pool, f"{outputs}/few.jsonl", f"[ $WARMFLEET_ITEM != 2 ] && {ECHO}", max_failures=None))

    assert values(run(batch(pool, first["results"], task_id="second", function=double))) == [2, 6]
    assert values(run(batch(pool, first, task_id="third", function=double))) == [2, 6]
    with pytest.raises(AirflowFailException, match=r"few\.jsonl, more\.jsonl"):
        run(batch(pool, outputs, ECHO, "which"))
    with pytest.raises(AirflowFailException, match="controller"):
        run(batch(pool, {**first["results"], "controller_id": "another"}, ECHO, "elsewhere"))


def test_no_items_is_a_success(run, pool):
    returned = run(batch(pool, [], ECHO))
    assert (returned["succeeded"], returned["failed"], values(returned)) == (0, 0, [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"items": None}, "return nothing, or leave no files"),
        ({"items": "{{ [1, 2] }}"}, "render_template_as_native_obj"),
        ({"items": {"a": 1}}, "of type dict"),
        ({"items": {1, 2}}, "Sort a set"),
        ({"items": [1, {"day": date.min}]}, r"items\[1\]\['day'\] is of type date"),
        ({"items": ["x" * 200_000]}, "Item 0 .* limit"),
        ({"items": ["a\0b"]}, "NUL"),
        ({"chunk_size": 0}, "chunk_size"),
        ({"max_failures": 0.1}, "max_failures"),
        ({"run": None, "function": double, "op_kwargs": {"typo": 1}}, "'typo'"),
    ],
)
def test_bad_input_runs_nothing_and_uses_no_retry(run, client, arguments, message):
    client.apply_pool("unused", {"pool": {"min_workers": 0, "max_workers": 1}})
    with pytest.raises(AirflowFailException, match=message):
        run(batch("unused", **{"items": [1], "run": ECHO, **arguments}))
    assert not client.jobs("unused").jobs


def test_max_concurrency_leaves_room_for_others(run, pool, client, tmp_path):
    def meanwhile():
        wait_until(lambda: len(list(tmp_path.glob("item*"))) == 2)
        client.wait(client.submit({"run": f"touch {tmp_path}/go", "resources": SMALL}, pool))

    script = f"cd {tmp_path}; touch item$WARMFLEET_ITEM; until [ -e go ]; do sleep 0.05; done"
    script += "; ls item* | wc -l > $WARMFLEET_RESULT; rm item$WARMFLEET_ITEM"
    returned = run(batch(pool, range(8), script, job_resources=SMALL, max_concurrency=2), deferred=meanwhile)

    assert max(values(returned)) == 2


def test_failures_within_the_tolerance_are_counted_and_the_first_few_shown(run, pool, log):
    script = f'if ((WARMFLEET_ITEM % 2)); then echo "odd $WARMFLEET_ITEM!"; exit 7; fi; {ECHO}'

    returned = run(batch(pool, range(16), script, max_failures=8))

    assert (returned["succeeded"], returned["failed"]) == (8, 8)
    even, odd = list(WarmfleetHook().results(returned))[:2]
    assert (even.status, odd.status, "7" in odd.reason) == ("SUCCEEDED", "FAILED", True)
    assert [number for number in range(16) if f"odd {number}!" in str(log)] == [1, 3, 5, 7, 9]
    assert f"Item 1 (job {odd.job_id}) failed" in str(log)


def test_a_chunk_fails_as_a_whole_and_is_named(run, pool, log):
    def invert(chunk):
        return [1 / number for number in chunk]

    returned = run(batch(pool, [1, 2, 0, 4, 5], function=invert, chunk_size=2, max_failures=2))

    assert (returned["failed"], values(returned)) == (2, [1, 0.5, None, None, 0.2])
    (shown,) = [text for text in log if text.startswith("The chunk from item 2 ")]
    assert "ZeroDivisionError" in shown.splitlines()[0]
    assert "1 / number" in shown


def test_one_failure_too_many_stops_the_batch(run, pool, tmp_path):
    gate = Gate(tmp_path)
    with pytest.raises(JobFailedError, match=r"1 of 100 items failed, more than max_failures \(0\)"):
        run(batch(pool, range(100), **gate.arguments))
    assert gate.starts == [0, 1, 2, 3]


def test_an_item_has_its_own_retries_and_time_limit(run, pool):
    def stubborn(how):
        import os
        import time

        attempt = int(os.environ["WARMFLEET_ATTEMPT"])
        if how == "hangs once" and attempt == 1:
            time.sleep(600)
        if how == "always fails" or (how == "fails once" and attempt == 1):
            raise ValueError(f"attempt {attempt}")
        return attempt

    limits = {"item_retries": 2, "item_timeout": timedelta(seconds=2), "max_failures": 1}
    returned = run(batch(pool, ["hangs once", "fails once", "always fails"], function=stubborn, **limits))

    hung, failed, hopeless = WarmfleetHook().results(returned)
    assert (hung.status, failed.status, hopeless.status) == ("SUCCEEDED", "SUCCEEDED", "FAILED")
    assert min(hung.result, failed.result) >= 2
    assert "attempt 3" in hopeless.reason


@pytest.mark.parametrize(
    ("cleared", "resume_on_clear", "again"),
    [(False, False, [3, 4]), (True, True, [3, 4]), (True, False, [0, 1, 2, 3, 4])],
)
def test_a_retry_runs_only_what_did_not_succeed_and_a_clear_if_asked(
    run, pool, tmp_path, cleared, resume_on_clear, again
):
    gate = Gate(tmp_path)
    operator = batch(pool, range(5), resume_on_clear=resume_on_clear, **gate.arguments)
    with pytest.raises(JobFailedError):
        run(operator, max_tries=1)
    gate.open()

    returned = run(operator, try_number=2, max_tries=2 if cleared else 1)

    assert gate.starts == [0, 1, 2, 3, *again]
    assert (returned["succeeded"], values(returned)) == (5, [0, 1, 2, 3, 4])


def test_other_items_are_never_taken_for_done(run, pool):
    run(batch(pool, [1, 2], ECHO, resume_on_clear=True))
    assert values(run(batch(pool, [2, 1], ECHO, resume_on_clear=True), try_number=2, max_tries=1)) == [2, 1]


def test_a_cancel_stops_every_item(run, pool, client, tmp_path):
    def cancel():
        wait_until(lambda: len(list(tmp_path.glob("item*"))) == 3)
        client.cancel(run.xcoms["batch"]["job_id"])

    script = f"cd {tmp_path}; touch item$WARMFLEET_ITEM; sleep 600"
    with pytest.raises(JobFailedError, match="CANCELLED"):
        run(batch(pool, range(1000), script, job_resources=SMALL, max_concurrency=3), deferred=cancel)

    assert not client.jobs(pool, active=True, with_items=True).jobs
    assert len(list(tmp_path.glob("item*"))) == 3
    assert not processes_under(tmp_path, where=lambda each: "sleep" in each.name())


def test_execution_timeout_limits_the_whole_batch(run, pool, client):
    with pytest.raises(AirflowTaskTimeout):
        run(batch(pool, range(1000), "sleep 0.2", execution_timeout=timedelta(seconds=1)))
    wait_until(lambda: not client.jobs(pool, active=True, with_items=True).jobs)


def test_a_sensor_can_wait_for_a_batch_that_was_left_running(run, pool):
    started = run(batch(pool, [1, 2], function=double, wait_for_completion=False))

    ended = run(JobSensor(task_id="sensor", job_id=run.xcoms["batch"]["job_id"]))

    assert ended == {**started, "succeeded": 2}
    assert values(started) == [2, 4]


def test_the_task_s_log_warns_of_a_chunk_s_short_list_and_of_a_failed_setup_command(run, pool, monkeypatch):
    warnings = []
    monkeypatch.setattr(PoolBatchOperator, "log", SimpleNamespace(warning=lambda _, text: warnings.append(text)))
    monkeypatch.setattr(PoolBatchOperator, "write", lambda *_: None)
    run(batch(pool, [1, 2], 'echo [1] > "$WARMFLEET_RESULT"', chunk_size=2, spec={"setup": "false\ntrue"}))
    assert "has 2 items, but returned a list of 1" in warnings[0]
    assert warnings[1:] == ["Line 1 of setup failed with exit code 1, and the setup went on: false"]


def never_loads():
    import time

    time.sleep(600)


def ignore(item, model):
    pass


def test_a_loader_that_never_returns_fails_a_task_that_tolerates_any_failure(run, pool):
    options = {"warm": {"model": never_loads}, "load_timeout": timedelta(seconds=0.2), "max_failures": None}
    with pytest.raises(JobFailedError, match=r"longer than its limit of 0\.2 s"):
        run(batch(pool, [1, 2], function=ignore, **options))
