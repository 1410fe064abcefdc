"""Finding a batch's failed items, narrowing failed chunks down to them, and doing them again."""

import json
from datetime import date

import pytest

from tests.airflow.test_batches import ECHO, batch, log, values  # noqa: F401
from warmfleet.airflow import WarmfleetHook
from warmfleet.airflow.failures import JobFailedError
from warmfleet.cli import main


def shout(texts):
    if any(text.startswith("bad") for text in texts):
        raise ValueError("cannot shout that")
    return [text.upper() for text in texts]


def same(item):
    return item


def test_three_bad_texts_fail_three_items_which_are_named_and_redone(run, pool, controller, log, capsys, monkeypatch):  # noqa: F811
    bad = [0, 41, 99]
    texts = [f"{'bad' if index in bad else 'text'} é{index}" for index in range(100)]

    returned = run(batch(pool, texts, function=shout, chunk_size=32, split_failed_chunks=True, max_failures=3))

    items, failed_items = list(WarmfleetHook().results(returned)), run.xcoms["batch"]["failed_items"]
    assert (returned["succeeded"], returned["failed"]) == (97, 3)
    assert [item.item for item in items] == texts
    assert [item.result for item in items] == [None if text.startswith("bad") else text.upper() for text in texts]
    assert [item.index for item in WarmfleetHook().results(failed_items)] == bad
    assert f'item 41 (job {items[41].job_id}): "bad é41": ' in str(log)
    assert f"Item 41 (job {items[41].job_id}) failed" in str(log)
    assert values(run(batch(pool, failed_items, task_id="redo", function=same))) == [texts[index] for index in bad]

    def printed(*words):
        capsys.readouterr()
        main(["jobs", *map(str, words)])
        return capsys.readouterr().out

    monkeypatch.setenv("WARMFLEET_URL", controller.url)
    monkeypatch.setenv("WARMFLEET_TOKEN", controller.token)
    batch_id = failed_items["batch_id"]
    shown = printed("show", batch_id)
    assert [index for index in range(100) if f'é{index}"' in shown] == bad
    assert '"bad é41"' in printed("show", items[41].job_id)
    listed = json.loads(printed("queue", "--batch", batch_id, "--status", "failed", "--json"))
    assert [(each["index"], each["item"]) for each in listed] == [(index, texts[index]) for index in bad]
    page = WarmfleetHook().client.result_page(batch_id, 1, 1, failed=True)
    assert [item.index for item in page.items] == [41]
    assert 41 < page.next <= 99


def test_a_retry_keeps_the_halves_that_succeeded(run, pool, tmp_path):
    script = 'echo "$WARMFLEET_ITEM_INDEX $WARMFLEET_ITEM" >> "$FOLDER/starts"; '
    script += f'[[ $WARMFLEET_ITEM != *2* || -e "$FOLDER/open" ]] && {ECHO}'
    options = {"chunk_size": 4, "split_failed_chunks": True, "max_concurrency": 1, "envs": {"FOLDER": str(tmp_path)}}
    operator = batch(pool, range(6), script, **options)
    with pytest.raises(JobFailedError, match="1 of 6 items failed"):
        run(operator, max_tries=1)
    (tmp_path / "open").touch()

    returned = run(operator, try_number=2, max_tries=1)

    first, second = ["0 [0,1,2,3]", "0 [0,1]", "2 [2,3]", "2 [2]"], ["2 [2,3]", "4 [4,5]"]
    assert (tmp_path / "starts").read_text().splitlines() == first + second
    assert (returned["succeeded"], values(returned)) == (6, list(range(6)))


def test_the_failed_items_of_a_failed_task_include_those_that_never_ran(run, pool):
    def refuse_the_second(day):
        assert day.day != 2

    days = [date(2030, 1, day) for day in range(1, 5)]
    with pytest.raises(JobFailedError):
        run(batch(pool, days, function=refuse_the_second, max_concurrency=1))

    redone = run(batch(pool, run.xcoms["batch"]["failed_items"], task_id="redo", function=same))

    assert [(item.item, item.result) for item in WarmfleetHook().results(redone)] == [(day, day) for day in days[1:]]
    assert run(batch(pool, run.xcoms["redo"]["failed_items"], task_id="none", function=same))["succeeded"] == 0
