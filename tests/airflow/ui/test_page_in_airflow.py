"""The page inside Airflow's own UI, in Chromium."""

import re
from urllib.parse import quote

import pytest

from tests.airflow.ui.browsing import expect
from tests.airflow.ui.site import EMPTY_POOL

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
