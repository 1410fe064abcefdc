"""Jobs and batches on the page, in Chromium."""

import re
from urllib.parse import urlencode

import pytest

from tests.airflow.ui.browsing import expect
from tests.airflow.ui.site import EMPTY_POOL, owner
from tests.support.controller import unique_name
from tests.support.waiting import wait_until
from warmfleet.model.identity import Work
from warmfleet.model.requests import Batch

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("airflow"), pytest.mark.timeout(900)]

FOREVER = {"run": "sleep 900"}
OLDER, NEWER = "Older ›", "‹ Newer"  # noqa: RUF001


def fact(user, label):
    return user.view.locator(f"dt:text-is('{label}') + dd")


def cancels_audited(site, run):
    return site.api("GET", "/eventLogs", params={"run_id": run.run_id})["total_entries"]


def test_a_batch_tasks_tab_pages_and_filters_its_items_and_leads_to_what_a_failed_one_ran(site, client, pool, visit):
    run, command = owner(), '[ "$WARMFLEET_ITEM" != "<img src=x>" ] # hunter22'
    items = client.upload_items(["<img src=x>" if index == 25 else f"f{index}" for index in range(60)])
    batch = Batch(items=items, max_failures=1)
    task = {"owner": run, "work": Work(task_id="convert"), "secrets": {"KEY": "hunter22"}}
    job = client.wait(client.submit({"run": command}, pool, batch=batch, **task), 120)
    scope = urlencode({"dag_id": run.dag_id, "run_id": run.run_id, "task_id": "convert"})
    user = visit(site, f"/warmfleet/run?{scope}")

    expect(user.rows("Jobs")).to_have_count(50)
    user.link(OLDER).click()
    expect(user.rows("Jobs")).to_have_count(10)
    expect(user.rows("Jobs").last).to_contain_text('0: "f0"')
    user.link("See the failed items").click()
    expect(user.view.get_by_label("Status")).to_have_value("failed")
    expect(user.rows("Jobs")).to_have_text([re.compile('25: "<img src=x>"Failed')])
    expect(user.view.get_by_role("heading", level=1)).to_have_text(f"#{job.id}")

    user.rows("Jobs").get_by_role("link").first.click()
    expect(fact(user, "Item")).to_have_text('25: "<img src=x>"')
    expect(user.region("Command").locator("pre")).to_have_text(command.replace("hunter22", "***"))

    auditor = visit(site, user.page.url.removeprefix(site.url), "auditor")
    expect(fact(auditor, "Item")).to_have_text("25")
    expect(auditor.region("Command")).to_contain_text("You may not read")


def test_a_chunk_shows_its_indexes_and_its_first_value(site, client, pool, visit):
    batch = Batch(items=client.upload_items(["a", "b", "c"]), chunk_size=2)
    job = client.wait(client.submit({"run": "true"}, pool, batch=batch))

    expect(visit(site, f"/warmfleet/jobs/{job.id}").rows("Jobs")).to_contain_text(['2: "c"', '0 to 1: "a", …'])


def test_a_pool_with_a_large_batch_gives_one_count_everywhere_and_a_reason(site, client, pool, visit):
    batch = client.submit(FOREVER, pool, batch=Batch(items=client.upload_items(range(2000))))
    why = "1,999 items wait. No worker is free"
    user = visit(site, "/warmfleet/")
    expect(user.rows("Fleets")).to_contain_text("1 running, 1,999 queued")

    user.link(pool).click()
    expect(user.view.get_by_role("figure").first).to_contain_text("Waiting 1,999")
    expect(user.rows("Queue")).to_contain_text(why)
    expect(user.region("Queue")).to_contain_text("1,999 in all")
    user.button("Take down").click()
    expect(user.dialog).to_contain_text("2,000")
    user.confirm("Close")

    user.link("See the waiting jobs").click()
    expect(user.rows("Jobs")).to_have_text([re.compile(f"^#{batch.id}.*{why}")])
    user.link(f"#{batch.id}").click()
    expect(user.view.locator("main > .notice")).to_contain_text(why)
    user.view.get_by_label("Status").select_option("Waiting")
    expect(user.region("Items")).to_contain_text("The other items get their jobs")


def test_cancelling_an_item_says_whether_its_batch_goes_on(site, client, pool, visit):
    batch = client.submit(FOREVER, pool, batch=Batch(items=client.upload_items(range(3)), max_failures=1))
    last, second, _ = wait_until(lambda: len(found := client.jobs(batch=batch.id).jobs) == 3 and found)
    user = visit(site, f"/warmfleet/jobs/{batch.id}")

    for item, words, status in ((last, "goes on", "Running"), (second, "the whole batch fails", "Failed")):
        user.button(f"Cancel job {item.id}").click()
        expect(user.dialog).to_contain_text(words)
        user.confirm("Cancel job")
        expect(user.answer).to_contain_text(re.compile(f"You cancelled job {item.id}.*{words}"))
        expect(fact(user, "Items")).to_contain_text(f"{1 + (item is second)} failed")
        expect(user.view.locator("header .badge")).to_have_text(status)
    user.link("See the failed items").click()
    expect(user.region("Items")).to_contain_text("counts cancelled items as failed")


def test_cancelling_a_job_that_has_just_ended_says_so_and_is_not_audited(site, client, pool, visit, tmp_path):
    run = owner()
    job = client.submit({"run": f"until [ -e {tmp_path}/go ]; do sleep 0.1; done"}, pool, owner=run)
    user = visit(site, f"/warmfleet/jobs/{job.id}")
    user.button(f"Cancel job {job.id}").click()

    (tmp_path / "go").touch()
    client.wait(job, 120)
    user.confirm("Cancel job")

    expect(user.answer).to_contain_text(f"Job {job.id} has already ended as SUCCEEDED. Nothing was changed.")
    assert cancels_audited(site, run) == 0


def test_the_list_applies_the_filters_that_it_shows_and_pages_both_ways_from_the_top(site, client, visit):
    client.apply_pool("paused", EMPTY_POOL)
    run = owner(unique_name("dag"))
    jobs = client.submit_many([FOREVER] * 151, "paused", owner=run)
    client.submit(FOREVER, "paused")
    client.cancel(jobs.pop())
    user = visit(site, "/warmfleet/jobs")

    def expect_page(number):
        expect(user.rows("Jobs").first.get_by_role("link").first).to_have_text(f"#{jobs[-1 - 50 * number].id}")

    user.view.get_by_label("Dag", exact=True).fill(f"{run.dag_id} ")
    user.view.get_by_label("Status").select_option("Waiting")
    expect_page(0)
    for name, number in ((OLDER, 1), (OLDER, 2), (NEWER, 1), (NEWER, 0)):
        user.view.get_by_label("Name").fill("never applied")
        user.link(name).last.click()
        expect_page(number)
        assert user.page.evaluate("scrollY") == 0
        expect(user.view.get_by_label("Name")).to_have_value("")


def test_a_read_only_connection_offers_no_action_and_a_full_one_is_preferred(bare_site, controller, client, visit):
    controller.home.read_only_token.write_text(token := unique_name("reader"))
    bare_site.connect("warmfleet_default", controller.url, token)
    client.apply_pool("paused", EMPTY_POOL)
    job = client.submit(FOREVER, "paused", name=unique_name("job"))

    user = visit(bare_site, f"/warmfleet/jobs/{job.id}")
    for title in (job.name, "paused"):
        expect(user.view.get_by_role("heading", level=1)).to_contain_text(title)
        expect(fact(user, "Connection")).to_contain_text("read-only")
        expect(user.view.get_by_role("button")).to_have_count(0)
        user.open(f"/warmfleet/fleets/{job.pool_id}")
    assert "read-only token" in bare_site.call("POST", f"jobs/{job.id}/cancel").json()["message"]

    bare_site.connect("full", controller.url, controller.token)
    user.open(f"/warmfleet/jobs?name={job.name}").button(f"Cancel job {job.id}").click()
    user.confirm("Cancel job")
    expect(user.rows("Jobs")).to_contain_text("Cancelled")
    user.open("/warmfleet/").link("paused").click()
    expect(user.button("Take down")).to_be_visible()
    assert bare_site.call("DELETE", "fleets/paused").ok


def test_what_a_job_uses_shows_beside_what_it_asked_for_and_in_its_pools_charts(site, client, pool, visit):
    hog = "python3 -c 'held = b\"x\" * 200 * 2**20\nwhile True: pass'"
    job = client.submit({"run": hog, "resources": {"cpus": 1, "memory": 0.5}}, pool)
    held = re.compile(r"\b2\d\d MiB")
    user = visit(site, f"/warmfleet/jobs/{job.id}")

    expect(fact(user, "Asked for")).to_have_text(job.resources)
    expect(fact(user, "Peak memory")).to_have_text(held)
    expect(fact(user, "CPU time")).to_have_text(re.compile(r"^[\d.]+m?s.* \([\d.]+ CPUs? on average\)"))

    user.link(pool).click()
    charts = user.view.get_by_role("figure")
    expect(charts.filter(has_text="Memory").locator(".legend")).to_contain_text(held)
    expect(charts.filter(has_text="CPUs").locator(".legend")).to_contain_text(re.compile(r"jobs [\d.]*[1-9]"))
    expect(user.rows("Workers")).to_contain_text(held)
