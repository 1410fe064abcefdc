"""The page on its own, in Chromium, against real fleets."""

import re
from datetime import datetime, timedelta, timezone

import pytest
import requests

from tests.airflow.runner import WORD_SERVICE
from tests.airflow.ui.browsing import expect
from tests.airflow.ui.site import EMPTY_POOL, POOL, owner
from tests.support.controller import unique_name
from tests.support.packages import build_wheel
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("airflow"), pytest.mark.timeout(900)]

MARKUP = "<img src=x onerror=alert(1)>"
FOREVER = {"run": "sleep 900"}


def test_an_empty_overview_fills_by_itself_and_shows_markup_as_text(site, client, visit):
    user = visit(site, "/warmfleet/")
    expect(user.main).to_contain_text("No services or pools yet")

    client.apply_pool("asleep", EMPTY_POOL)
    client.apply_pool(f"z{MARKUP}/..", {**POOL, "setup": f"echo '{MARKUP}!'; exit 3"})
    problem = user.rows("Fleets").first
    expect(problem).to_contain_text(re.compile(f"Failed.*exit code 3.*{re.escape(MARKUP)}!"))
    user.link(f"z{MARKUP}/..").click()
    expect(user.view.get_by_role("alert")).to_contain_text(f"{MARKUP}!")
    for tab, text in {"Logs": f"{MARKUP}!", "Events": "Now FAILED", "Versions": "Version 1"}.items():
        user.link(tab).click()
        expect(user.view.locator(".tab")).to_contain_text(text)
        expect(user.view.locator("img")).to_have_count(0)

    user.button("Take down").click()
    user.confirm("Take down")
    expect(user.rows("Fleets")).to_have_text([re.compile("^asleep")])


def test_a_pool_shows_who_runs_and_who_waits_and_takes_every_action(site, client, pool, visit):
    running, waiting = (client.submit(FOREVER, pool, name=name) for name in ("first", "second"))
    user = visit(site, f"/warmfleet/fleets/{running.pool_id}")
    expect(user.rows("Workers")).to_contain_text(f"#{running.id} first")
    expect(user.rows("Queue")).to_contain_text(re.compile(f"#{waiting.id} second.*No worker is free"))
    expect(user.region("Timeline").get_by_role("link")).to_have_accessible_name(re.compile("first: Running"))
    chart = user.view.get_by_role("figure").first
    expect(chart).to_contain_text("Waiting 1")
    chart.get_by_role("img").press("ArrowLeft")
    expect(chart.locator(".legend")).to_contain_text(re.compile(r"^\d\d:\d\d:\d\dWaiting"))

    user.button(f"Cancel job {waiting.id}").click()
    user.confirm("Close")
    user.button("Take down").click()
    user.confirm("Take down")
    expect(user.dialog).to_contain_text("has unfinished jobs")
    user.confirm("Close")
    assert client.job(waiting).status == "PENDING"

    user.button(f"Cancel job {waiting.id}").click()
    user.confirm("Cancel job")
    expect(user.region("Queue")).to_contain_text("No job is waiting")
    assert client.job(waiting).status == "CANCELLED"

    user.button("Resize").click()
    for field in ("Minimum", "Maximum"):
        user.dialog.get_by_label(field).fill("2")
    user.confirm("Resize")
    expect(user.rows("Workers").filter(has_text="Idle")).to_contain_text("Worker 2")
    user.button("Remove worker 2").click()
    user.confirm("Remove")
    expect(user.rows("Workers").filter(has_text="Idle")).to_contain_text("Worker 3")

    user.button("Take down").click()
    user.dialog.get_by_label("Cancel its unfinished jobs").check()
    user.confirm("Take down")
    expect(user.main).to_contain_text("No services or pools yet")
    assert client.job(running).status == "CANCELLED"


def test_a_service_shows_its_traffic_and_its_update_and_can_go_either_way(site, client, visit):
    def word():
        return requests.get(f"{fleet.endpoint}/word", timeout=60).text.strip()

    fleet = client.wait_ready(client.apply_service("api", WORD_SERVICE), 120)
    user = visit(site, f"/warmfleet/fleets/{fleet.id}")
    charts = user.view.get_by_role("figure")
    expect(charts).to_have_text([re.compile(f"^{title}") for title in ("Requests", "Errors", "Latency", "Replicas")])
    wait_until(lambda: word() and re.search(r"Median \d", charts.nth(2).inner_text()), 180, "a latency in the chart")

    for version, verb in ((2, "Roll back"), (3, "Promote")):
        client.apply_service("api", WORD_SERVICE, envs={"WORD": f"word{version}"}, promote=False)
        expect(user.region("Update")).to_contain_text(re.compile(f"version {version}Candidate.*1 of 1 new replica"))
        expect(user.rows(f"Replicas of version {version}")).to_contain_text("Ready")
        assert word() == "one"
        user.button(verb).click()
        user.confirm(verb)
        expect(user.dialog).to_have_count(0)
        expect(user.region("Update")).to_have_count(0)
    assert word() == "word3"

    user.link("Versions").click()
    expect(user.view.get_by_role("article", name="Version 3").locator(".added")).to_have_text("+ WORD: word3")
    user.button("Roll back to version 1").click()
    user.confirm("Roll back")
    wait_until(lambda: word() == "one", 180, "the first version's answer")
    user.link("Logs").click()
    user.view.get_by_label("Log of").select_option("Balancer")
    expect(user.log).to_contain_text("The balancer started")


def test_a_version_shows_what_its_requirements_were_resolved_to(site, client, visit, tmp_path):
    build_wheel(tmp_path, "tiny", "1.2")
    pool = client.apply_pool("resolved", {**POOL, "requirements": ["--no-index", f"-f {tmp_path}", "tiny"]})
    user = visit(site, f"/warmfleet/fleets/{pool.fleet.id}")
    user.link("Versions").click()
    expect(user.view.get_by_label("Packages of version 1")).to_have_text("tiny==1.2")


def test_a_job_shows_its_log_live_and_then_its_attempts_and_result(site, client, pool, visit, tmp_path):
    script = rf"""
        [ -e {tmp_path}/tried ] || {{ touch {tmp_path}/tried; echo first try; exit 9; }}
        printf '\033[31m{MARKUP}\033[0m\n10%%\r50%%\r'
        until [ -e {tmp_path}/go ]; do sleep 0.2; done
        echo 100%; echo '{{"rows": "{MARKUP}"}}' > $WARMFLEET_RESULT"""
    job = client.submit({"run": script, "resources": {"job_recovery": {"max_restarts_on_errors": 1}}}, pool)
    user = visit(site, f"/warmfleet/jobs/{job.id}")
    expect(user.log).to_have_text(f"{MARKUP} 50%")

    (tmp_path / "go").touch()
    expect(user.log).to_have_text(f"{MARKUP} 100%")
    expect(user.region("Result")).to_contain_text(f'"rows": "{MARKUP}"')
    expect(user.rows("Attempts")).to_have_count(2)
    user.view.get_by_role("combobox", name="Attempt").select_option("1")
    expect(user.log).to_have_text("first try")


def test_a_long_log_opens_at_its_end_and_goes_back_without_a_gap(site, client, pool, visit):
    job = client.wait(client.submit({"run": "seq 60000"}, pool), 120)
    user = visit(site, f"/warmfleet/jobs/{job.id}")
    expect(user.log).to_contain_text("60000")
    wait_until(lambda: user.log.evaluate("box => box.scrollHeight - box.scrollTop - box.clientHeight < 5"), 180)

    earlier = user.view.get_by_role("button", name="Show earlier")
    earlier.click()
    expect(earlier).to_have_count(0)
    assert user.log.text_content().split() == [str(number) for number in range(1, 60001)]


def test_jobs_are_filtered_and_paged_by_keyboard_through_addresses_that_can_be_shared(site, client, visit):
    client.apply_pool("paused", EMPTY_POOL)
    name = unique_name("job")
    jobs = client.submit_many([FOREVER] * 60, "paused", name=name)
    client.submit(FOREVER, "paused", name="another")
    user = visit(site, "/warmfleet/jobs")
    field, keys = user.view.get_by_label("Name"), user.page.keyboard

    field.focus()
    keys.type(name[:5])
    client.cancel(jobs[-1])
    expect(user.rows("Jobs").nth(1)).to_contain_text("Cancelled")
    keys.type(f"{name[5:]}\n")  # the refresh has kept both the focus and the half-typed text
    expect(user.rows("Jobs").first).to_contain_text(f"#{jobs[-1].id} ")
    expect(user.rows("Jobs")).to_have_count(50)
    user.link("Older ›").press("Enter")  # noqa: RUF001
    expect(user.rows("Jobs")).to_have_count(10)

    colleague = visit(site, user.page.url.removeprefix(site.url))
    expect(colleague.rows("Jobs").last).to_contain_text(f"#{jobs[0].id} ")
    cancel = colleague.button(f"Cancel job {jobs[0].id}")
    cancel.press("Enter")
    colleague.page.keyboard.press("Escape")
    expect(cancel).to_be_focused()
    for key in ("Enter", "Tab", "Enter"):
        colleague.page.keyboard.press(key)
    expect(colleague.rows("Jobs").last).to_contain_text("Cancelled")

    user.page.go_back()
    expect(user.rows("Jobs")).to_have_count(50)


def test_times_are_in_airflows_zone_and_ages_ignore_a_wrong_clock(site, client, visit):
    client.apply_pool("paused", EMPTY_POOL)
    job = client.submit(FOREVER, "paused")
    user = visit(site, "/warmfleet/")
    user.page.evaluate("""localStorage.setItem("timezone", '"Asia/Kolkata"')""")
    user.page.clock.set_system_time(job.submitted_at + 3 * 86400)

    submitted = datetime.fromtimestamp(job.submitted_at, timezone(timedelta(hours=5, minutes=30)))
    shown = re.compile(rf"Submitted{submitted:%Y-%m-%d %H:%M:%S}Waited[\d.]+[ms]")
    expect(user.open(f"/warmfleet/jobs/{job.id}").main).to_contain_text(shown)


def test_a_viewer_is_offered_no_action_and_is_told_what_is_left_out(site, client, visit):
    run = owner()
    shared = client.apply_pool("shared", EMPTY_POOL).fleet
    client.apply("own", EMPTY_POOL, kind="pool", owner=run, owned=True)
    client.submit(FOREVER, "own", owner=run)
    user = visit(site, "/warmfleet/", "viewer")
    expect(user.main).to_contain_text("Shared fleets are left out")

    user.link("own").click()
    expect(user.rows("Queue")).to_have_count(1)
    expect(user.view.get_by_role("button")).to_have_count(0)
    expect(user.open(f"/warmfleet/fleets/{shared.id}").main).to_contain_text("you may not see it")


def test_the_page_rides_out_an_outage_and_says_when_the_login_has_expired(bare_site, start_controller, visit):
    controller = start_controller()
    bare_site.connect("lab", controller.url, controller.token)
    with controller.client() as client:
        fleet = client.apply_pool("steady", EMPTY_POOL).fleet
    overview = visit(bare_site, "/warmfleet/")
    detail = visit(bare_site, f"/warmfleet/fleets/{fleet.id}?conn=lab")
    expect(detail.main).to_contain_text("steady")

    controller.stop()
    expect(overview.view.get_by_role("alert")).to_contain_text("Controller unreachable: lab")
    expect(detail.main).to_contain_text(re.compile("Controller unreachable.*last known state.*steady"))

    controller.start()
    bare_site.api(
        "PATCH", "/connections/lab", json={"connection_id": "lab", "conn_type": "warmfleet", "host": controller.url}
    )
    expect(overview.rows("Fleets")).to_contain_text("steady")
    expect(detail.view.get_by_role("alert")).to_have_count(0)

    detail.context.clear_cookies()
    expect(detail.main).to_contain_text("Your login has expired")


def test_a_command_that_failed_in_the_middle_of_a_setup_shows_on_its_pool_and_its_job(site, client, visit):
    setup = f"true\nsh -c 'exit 7' '{MARKUP}'\ntrue"
    warning = f"Line 2 of setup failed with exit code 7, and the setup went on: sh -c 'exit 7' '{MARKUP}'"
    fleet = client.apply_pool("careless", {**POOL, "setup": setup}).fleet
    job = client.submit({"setup": setup, "run": "true"}, "careless")
    for path in (f"fleets/{fleet.id}", f"jobs/{job.id}"):
        user = visit(site, f"/warmfleet/{path}")
        expect(user.view.locator(".notice.warn")).to_have_text(warning)
        expect(user.view.locator("img")).to_have_count(0)
