"""Removed fleets on the page, and what the tabs of a run that has ended still show."""

import re
from urllib.parse import quote, urlencode

import pytest

from tests.airflow.runner import WORD_SERVICE
from tests.airflow.ui.browsing import expect
from tests.airflow.ui.site import EMPTY_POOL, POOL, owner
from tests.support.airflow import PATIENCE
from tests.support.controller import unique_name
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("airflow"), pytest.mark.timeout(900)]

WHOLE_INSTALL = re.compile(r"Collecting package-1\s.*Collecting package-300\s+ERROR: No matching", re.DOTALL)


def test_a_run_that_has_ended_shows_its_failed_setup_its_service_and_its_sensors_job(airflow, start, visit):
    def tab(**task):
        return user.open(f"/warmfleet/run?{urlencode({'dag_id': run.dag_id, 'run_id': run.run_id, **task})}")

    run = start("page_history").wait("failed")
    try:
        wait_until(lambda: not run.fleets(), PATIENCE, "the end of the run to remove its pool")
        assert re.search(r"::group::Setup of worker \d.*Collecting package-1\n", run.log("broken_up"), re.DOTALL)
        assert re.search(
            r"::group::Setup of replica 1.*a setup that works.*::endgroup::", run.log("release"), re.DOTALL
        )

        user = visit(airflow, f"/dags/{run.dag_id}/runs/{quote(run.run_id)}/tasks/broken_up")
        user.page.locator("a[href$='plugin/warmfleet-task']:not([id^='grid-'])").click()
        expect(user.rows("Removed fleets")).to_contain_text(re.compile("broken.*Failed, removed.*exit code 1"))
        expect(user.log).to_contain_text(WHOLE_INSTALL)
        user.page.get_by_role("link", name="Details").click()
        user.page.get_by_role("link", name="Warmfleet fleet").click()
        user.link("Read the whole log").click()
        expect(user.log).to_contain_text(WHOLE_INSTALL)

        expect(tab(task_id="watch").log).to_contain_text("from the watched job")
        expect(tab().rows("Fleets")).to_have_text([re.compile("^released")])
        expect(user.rows("Removed fleets")).to_have_text([re.compile("^broken")])
    finally:
        airflow.client.down("released")
    expect(user.rows("Removed fleets")).to_have_text([re.compile("^released"), re.compile("^broken")])


def test_a_removed_pool_and_service_keep_their_tabs_and_offer_no_action(site, client, visit):
    name = unique_name("etl")
    pool = client.apply_pool(name, {**POOL, "setup": "echo installed"})
    client.wait(client.submit({"run": "true"}, name, name="extract"), timeout=120)
    user = visit(site, f"/warmfleet/fleets/{pool.fleet.id}")
    expect(user.button("Take down")).to_be_visible()

    client.down(name)
    client.apply_pool(name, EMPTY_POOL)
    expect(user.view.locator("header")).to_contain_text("Removed")
    expect(user.rows("Workers")).to_contain_text(re.compile("Worker 1.*Stopped"))
    expect(user.region("Timeline").get_by_role("link")).to_have_accessible_name(re.compile("extract: Succeeded"))
    for tab, text in {
        "Jobs": "extract",
        "Versions": "echo installed",
        "Logs": "installed",
        "Events": "Removed.",
    }.items():
        user.link(tab).click()
        expect(user.view.locator("[aria-current=page]")).to_have_text(tab)
        expect(user.view.locator(".tab")).to_contain_text(text)
        expect(user.main.get_by_role("button")).to_have_count(0)

    service = client.apply_service(unique_name("api"), WORD_SERVICE)
    client.wait_ready(service, timeout=120)
    client.down(service)
    user.link("History").click()
    expect(user.rows("Removed fleets").first).to_contain_text(service.fleet.name)
    user.view.get_by_label("Name", exact=True).fill(name)
    user.button("Filter").click()
    expect(user.rows("Removed fleets")).to_have_text([re.compile(f"^{name}.*taken down")])
    user.open(f"/warmfleet/fleets/{service.fleet.id}")
    expect(user.rows("Replicas of version 1")).to_contain_text("Stopped")
    expect(user.region("Replicas")).to_contain_text("Was live")
    expect(user.view.locator("header")).not_to_contain_text("http://")


def test_the_history_follows_the_same_rights_and_pages_past_what_is_hidden(site, client):
    name = unique_name("pool")

    def remove_one(run):
        handle = client.apply_pool(name, EMPTY_POOL, owner=run, owned=bool(run))
        client.down(handle)
        return handle.fleet.id

    def listed(user):
        ids, before = [], None
        while True:
            page = site.get("removed-fleets", user, name=name, before=before)
            ids += [fleet["id"] for fleet in page["fleets"]]
            if (before := page["next"]) is None:
                return ids

    ours, theirs = remove_one(owner()), remove_one(owner("page_other"))
    shared = [remove_one(None) for _ in range(51)]
    assert listed("admin") == [*reversed(shared), theirs, ours]
    assert listed("author") == [ours]
    for fleet_id, status in ((ours, 200), (theirs, 404), (shared[0], 404)):
        for part in ("", "/samples", "/events", "/versions", "/logs", "/queue"):
            assert site.call("GET", f"fleets/{fleet_id}{part}", "author", removed=True).status_code == status
    assert site.call("GET", f"fleets/{ours}").status_code == 404
    assert site.call("POST", f"fleets/{ours}/resize", json={"min_replicas": 1}).status_code == 404
