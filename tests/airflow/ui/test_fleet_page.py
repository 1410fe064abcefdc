"""What the page says about services, pools, versions and connections, in Chromium."""

import contextlib
import re
import shutil
import time
from urllib.parse import quote, urlsplit

import pytest
import requests

from tests.airflow.runner import WORD_SERVICE
from tests.airflow.ui.browsing import expect
from tests.airflow.ui.site import EMPTY_POOL, POOL, owner
from tests.services.service import Service
from tests.support.controller import Controller
from tests.support.waiting import wait_until
from warmfleet.model.errors import FleetFailedError

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("airflow"), pytest.mark.timeout(900)]

# The columns that are cut off, and the cells whose text is.
CUT_OFF = """main => [...main.querySelectorAll(".table, td")]
    .filter((each) => each.scrollWidth > each.clientWidth + 1 || each.getBoundingClientRect().right > innerWidth)
    .map((each) => each.textContent)"""


def sized(**policy):
    return {**WORD_SERVICE, "service": {**WORD_SERVICE["service"], "replica_policy": policy}}


def fact(user, label):
    return user.view.locator(f"header dt:text-is('{label}') + dd")


def resize(user, **fields):
    # The page may show a resize before its dialog has closed, and that has a button of the same name.
    expect(user.dialog).to_have_count(0)
    user.button("Resize").click()
    for label, value in fields.items():
        user.dialog.get_by_label(label).fill(str(value))


def test_the_charts_give_the_true_latency_and_a_candidate_is_not_counted_as_ready(
    site, controller, client, visit, tmp_path
):
    def median_and_95th():
        began = time.monotonic()
        service.get(sleep=1.06)
        slowest.append(time.monotonic() - began)
        return re.search(r"Median ([\d.]+)s95% ([\d.]+)s", charts.filter(has_text="Latency").text_content())

    service, slowest = Service(controller, client, tmp_path), []
    user = visit(site, f"/warmfleet/fleets/{service.up().id}")
    service.up("v2", promote=False)
    charts = user.view.get_by_role("figure")
    expect(charts.filter(has_text="Errors")).to_contain_text("5xx only")
    expect(fact(user, "Ready")).to_have_text("1 / 1 +1 new")

    for shown in wait_until(median_and_95th, 180, "a latency in the chart").groups():
        assert 1.06 * 0.9 <= float(shown) <= max(slowest) * 1.1
    assert {sample.ready for sample in client.samples(service.name)} <= {0, 1}


def test_a_broken_update_is_compared_with_the_live_version_and_opens_on_its_own_log(site, client, visit):
    fleet = client.wait_ready(client.apply_pool("etl", POOL, envs={"TOKEN": "hunter2-hunter2"}), 120)
    broken = {**POOL, "setup": "echo no such package; exit 3"}
    for _ in range(2):
        with pytest.raises(FleetFailedError):
            client.wait_ready(client.apply_pool("etl", broken, secrets={"TOKEN": "hunter2-hunter2"}), 120)
    user = visit(site, f"/warmfleet/fleets/{fleet.id}?tab=versions")

    newest = user.view.get_by_role("article", name="Version 3")
    expect(newest).to_contain_text("Changes from version 1, which is live:")
    expect(newest.locator(".added").first).to_have_text("+setup: echo no such package; exit 3")
    expect(newest).to_contain_text("+secrets:  TOKEN: '***'")
    assert "hunter2" not in user.main.text_content()

    user.link("Logs").click()
    expect(user.view.get_by_label("Log of").locator(":checked")).to_contain_text("(v3, failed)")
    expect(user.log).to_contain_text("no such package")


def test_a_range_can_be_fixed_and_be_a_range_again_and_zero_gets_a_warning(site, client, visit):
    fleet = client.apply_service("api", sized(min_replicas=0, max_replicas=3, target_qps_per_replica=10)).fleet
    user = visit(site, f"/warmfleet/fleets/{fleet.id}")

    resize(user, Maximum=10**9)
    user.confirm("Resize")
    expect(user.dialog.get_by_role("alert")).to_have_text(re.compile(r"^The size should be less than"))
    user.dialog.get_by_label("Maximum").fill("0")
    expect(user.dialog.get_by_role("status")).to_contain_text("every request gets 503")
    user.confirm("Resize")
    expect(user.main).to_contain_text("It has a maximum of 0 replicas")
    # Without a replica to wait for, a request must not be held for the two minutes of `hold_seconds`.
    assert requests.get(fleet.endpoint, timeout=90).status_code == 503

    for low, high, policy in ((2, 2, "fixed at 2"), (0, 3, "0 to 3")):
        resize(user, Minimum=low, Maximum=high)
        expect(user.dialog.get_by_role("status")).to_have_count(0)
        user.confirm("Resize")
        expect(fact(user, "Scaling")).to_contain_text(policy)


def test_a_roll_back_after_a_resize_keeps_the_size_or_warns(site, client, visit):
    def size_and_word():
        spec = client.versions("etl")[-1].spec
        return spec["pool"]["max_replicas"], spec["envs"]["WORD"]

    for word in ("one", "two"):
        fleet = client.wait_ready(client.apply_pool("etl", EMPTY_POOL, envs={"WORD": word}), 120)
    client.wait_ready(client.resize("etl", 0, 3), 120)
    user = visit(site, f"/warmfleet/fleets/{fleet.id}?tab=versions")
    keep = user.dialog.get_by_label("Keep the present size (0 to 3 workers)")

    user.button("Roll back to version 1").click()
    expect(keep).to_be_checked()
    user.confirm("Roll back")
    expect(user.dialog).to_have_count(0)
    assert size_and_word() == (3, "one")

    user.button("Roll back to version 1").click()
    user.confirm("Roll back")
    expect(user.dialog.get_by_role("alert")).to_contain_text("Nothing changed")
    keep.uncheck()
    expect(user.dialog.get_by_role("status")).to_contain_text("0 to 3 workers now, and version 1 has 0 workers")
    user.confirm("Roll back")
    expect(user.dialog).to_have_count(0)
    assert size_and_word() == (0, "one")


def test_a_refused_take_down_names_the_dialogs_own_box(site, client, visit):
    fleet = client.apply_pool("paused", EMPTY_POOL).fleet
    client.submit({"run": "true"}, "paused")
    user = visit(site, f"/warmfleet/fleets/{fleet.id}")

    user.button("Take down").click()
    user.confirm("Take down")
    expect(user.dialog.get_by_role("alert")).to_contain_text("Wait for them, or tick “Cancel its unfinished jobs”.")


def test_a_stopped_embedded_controller_gets_a_notice_while_it_has_fleets(bare_site, visit):
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, bare_site.embedded_home)
        controller = stack.enter_context(contextlib.closing(Controller(bare_site.embedded_home))).start()
        with controller.client() as client:
            client.apply_pool("steady", EMPTY_POOL)
        controller.stop()

        user = visit(bare_site, "/warmfleet/")
        expect(user.view.get_by_role("alert")).to_contain_text("The embedded controller is stopped")
        expect(user.main).not_to_contain_text("No services or pools yet")
        controller.start()
        expect(user.rows("Fleets")).to_contain_text("steady")
        user.page.close()


def test_a_connection_filled_in_as_its_form_says_passes_the_test_button(bare_site, controller, visit):
    page = visit(bare_site, "/connections").page
    page.get_by_role("button", name="Add Connection").click()
    page.locator("[name=connection_id]").fill("lab")
    page.get_by_role("dialog").get_by_role("combobox").first.fill("Warmfleet")
    page.get_by_role("option", name="Warmfleet").click()
    fields = {"Controller URL": controller.url, "Port (Test needs it)": urlsplit(controller.url).port}
    for label, value in {**fields, "Token": controller.token}.items():
        page.get_by_label(label).fill(str(value))
    page.get_by_role("button", name="Save").click()

    page.get_by_role("button", name="Test Connection").click()
    expect(page.get_by_text("Reached controller")).to_be_visible()


def test_tables_are_whole_in_a_narrow_window(site, controller, client, visit):
    run = owner()
    pool = client.apply("nightly-feature-extraction-workers-3f9c2a71", POOL, kind="pool", owner=run, owned=True).fleet
    service = client.wait_ready(client.apply_service("document-search-for-the-support-team", WORD_SERVICE), 120)
    client.submit_many([{"run": "sleep 900"}] * 2, pool, name="extract_features_of_all_customers", owner=run)
    user = visit(site, "/warmfleet/")
    views = {
        "": "Fleets",
        f"jobs?run_id={quote(run.run_id)}": "Jobs",
        f"fleets/{pool.id}": "Workers",
        f"fleets/{pool.id}?tab=events": "Events",
        f"fleets/{service.id}": "Replicas of version 1",
        f"run?dag_id={run.dag_id}&run_id={quote(run.run_id)}": "Fleets",
    }
    for path, table in views.items():
        expect(user.open(f"/warmfleet/{path}").rows(table).first).to_be_visible()
        # What a window of 1,024 pixels leaves beside Airflow's navigation, and beside its grid too.
        for width in (1280, 1024, 960, 560):
            user.page.set_viewport_size({"width": width, "height": 800})
            assert user.main.evaluate(CUT_OFF) == [], (path, width)
