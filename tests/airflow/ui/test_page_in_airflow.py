"""The page inside Airflow's own UI, in Chromium."""

import re
from urllib.parse import quote

import pytest

from tests.airflow.ui.browsing import expect
from tests.airflow.ui.site import EMPTY_POOL
from tests.support.airflow import PATIENCE
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("airflow"), pytest.mark.timeout(900)]


def test_it_is_in_the_navigation_and_follows_airflows_address_history_and_theme(site, client, visit):
    fleet = client.apply_pool("steady", EMPTY_POOL).fleet
    address = f"{site.url}/plugin/warmfleet/airflow/warmfleet/fleets/{fleet.id}"
    user = visit(site, "/", color_scheme="light")
    user.page.get_by_role("link", name="Warmfleet").click()

    expect(user.link("steady")).to_have_js_property("href", address)
    user.link("steady").click()
    user.link("Events").click()
    expect(user.page).to_have_url(f"{address}?tab=events")
    user.page.evaluate("history.back()")
    expect(user.page).to_have_url(address)
    expect(user.region("Queue")).to_be_visible()
    user.page.evaluate("history.back()")
    expect(user.rows("Fleets")).to_contain_text("steady")

    user.page.goto(f"{address}?tab=events")
    expect(user.rows("Events").first).to_be_visible()
    root = user.view.locator("html")
    expect(root).to_have_css("color-scheme", "light")
    user.page.get_by_role("button", name="User").click()
    user.page.get_by_role("menuitem", name="Appearance").click()
    user.page.get_by_role("menuitemradio", name="Dark").click()
    expect(root).to_have_css("color-scheme", "dark")


def test_a_shared_address_opens_after_the_login(airflow, visit):
    user = visit(airflow, "/warmfleet/jobs?name=no-such-job", user=None)

    user.page.locator("[name=username]").fill("viewer")
    user.page.locator("[name=password]").fill(airflow.password("viewer"))
    user.page.keyboard.press("Enter")
    expect(user.view.get_by_label("Name", exact=True)).to_have_value("no-such-job")


def test_the_tab_of_an_executors_task_shows_its_job_and_a_readable_log(airflow, start, visit):
    run = start("mixed_executors").wait()
    user = visit(airflow, f"/dags/{run.dag_id}/runs/{quote(run.run_id)}/tasks/by_alias")

    user.page.locator("a[href$='plugin/warmfleet-task']").click()
    expect(user.main).to_contain_text("Airflow task")
    expect(user.log).to_contain_text(re.compile(r"\d\d:\d\d:\d\d INFO hello from the task"))


def test_from_a_run_to_its_job_to_its_task_and_back_by_the_operators_link(airflow, start, visit):
    run, other = start("page_links"), start("page_links")
    for each in (run, other):
        each.wait_for("job", "deferred")
    (job,), (fleet,) = run.jobs(), run.fleets()
    user = visit(airflow, f"/dags/page_links/runs/{quote(run.run_id)}")

    user.page.locator("a[href$='plugin/warmfleet-run']").click()
    expect(user.rows("Fleets")).to_have_text([re.compile(f"^{fleet['name']}")])
    expect(user.rows("Jobs")).to_have_text([re.compile(f"^#{job['id']} job")])
    user.link(f"#{job['id']} job").click()
    job_page = f"{airflow.url}/plugin/warmfleet/warmfleet/jobs/{job['id']}"
    expect(user.page).to_have_url(job_page)
    expect(user.log).to_contain_text("before the gate")

    user.link("page_links / job").click()
    user.page.locator("a[href$='plugin/warmfleet-task']").click()
    expect(user.log).to_contain_text("before the gate")
    user.page.get_by_role("link", name="Details").click()
    user.page.get_by_role("link", name="Warmfleet job").click()
    expect(user.page).to_have_url(job_page)

    for each in (run, other):
        (each.go().folder / "finish").touch()
    expect(user.log).to_contain_text("after the gate")
    for each in (run, other):
        each.wait()


def test_the_sidebars_button_leads_from_a_job_to_the_fleets_and_back_returns(site, client, visit):
    client.apply_pool("paused", EMPTY_POOL)
    job = client.submit({"run": "true"}, "paused")
    user = visit(site, f"/plugin/warmfleet/airflow/warmfleet/jobs/{job.id}")
    title = user.view.get_by_role("heading", level=1)
    expect(title).to_have_text(f"#{job.id}")

    user.page.get_by_role("link", name="Warmfleet").click()
    expect(user.rows("Fleets")).to_contain_text("paused")
    user.page.evaluate("history.back()")
    expect(title).to_have_text(f"#{job.id}")


def test_a_tasks_tab_follows_the_grid_and_back_and_its_cancel_tells_of_retries(airflow, start, visit):
    run = start("page_tabs")
    for task in ("retried", "other"):
        run.wait_for(task, "deferred")
    user = visit(airflow, f"/dags/page_tabs/runs/{quote(run.run_id)}/tasks/other")
    title = user.view.get_by_role("heading", level=1)

    def expect_task(task):
        expect(user.page).to_have_url(re.compile(f"/tasks/{task}/plugin/warmfleet-task"))
        expect(title).to_have_text(f"#{run.jobs(task)[-1]['id']} {task}")

    user.page.locator("a[href$='plugin/warmfleet-task']:not([id^='grid-'])").click()
    expect_task("other")
    user.page.locator(f"[id='grid-{run.run_id}-retried']").click()
    expect_task("retried")
    # The grid replaces the entry in the history, so Back must leave the tab, and not only move its frame.
    user.page.evaluate("history.back()")
    expect(user.page).to_have_url(re.compile("/tasks/other$"))
    user.page.evaluate("history.forward()")
    expect_task("retried")

    for tries, words in ((1, "has 1 retry left, so Airflow runs the job again"), (2, "has no retry left")):
        wait_until(lambda tries=tries: len(run.jobs("retried")) == tries, PATIENCE, f"the job of try {tries}")
        user.button(f"Cancel job {run.jobs('retried')[-1]['id']}").click()
        expect(user.dialog).to_contain_text(words)
        user.confirm("Cancel job")
        expect(user.answer).to_contain_text(words)
    run.go().wait("failed")
    assert run.statuses("retried") == ["CANCELLED", "CANCELLED"]
