"""Warmfleet, installed beside other providers, in an Airflow that uses them."""

import re

import pytest

from tests.airflow.scenario import Scenario
from tests.airflow.ui.browsing import expect
from tests.airflow.ui.conftest import browser, visit  # noqa: F401
from tests.providers.deployment import PASSWORD, CompanyAirflow
from tests.support.airflow import PATIENCE
from tests.support.providers import install
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.providers, pytest.mark.timeout(900)]

DAG_PARTS = ("DAG Runs", "Task Instances", "Task Logs")


@pytest.fixture(scope="module")
def airflow(postgres, tmp_path_factory):
    install()
    with CompanyAirflow(tmp_path_factory.mktemp("airflow"), postgres.new_database()).running() as airflow:
        yield airflow


@pytest.fixture
def start(airflow, tmp_path_factory):
    return lambda dag_id: Scenario(airflow, dag_id, tmp_path_factory.mktemp(dag_id))


def test_a_run_from_a_git_bundle_keeps_to_its_commit_and_the_next_takes_the_new_one(airflow, start):
    def versions(run):
        return [run.wait().xcom(task) for task in ("first", "on_a_pool", "on_the_executor", "from_the_spec")]

    old = start("versioned")
    wait_until((old.folder / "started").exists, PATIENCE, "the first function to start")
    commit = airflow.commit_version(2)
    sql = "select 1 from dag where dag_id = 'versioned' and bundle_version = ?"
    wait_until(lambda: airflow.query(sql, commit), PATIENCE, "the new commit to be parsed")
    new = start("versioned").go()
    assert (versions(old.go()), versions(new)) == ([1] * 4, [2] * 4)
    for run in (old, new):
        run.wait_nothing_left()


def test_the_page_follows_fabs_rights_on_each_dag(airflow, start, visit):  # noqa: F811
    ours, theirs = start("search"), start("billing")
    for run in (ours, theirs):
        run.wait_statuses("wait", "RUNNING")
    airflow.add_user("reader", can_read=("DAG:search", *DAG_PARTS))
    airflow.add_user("editor", can_read=("DAG:search", *DAG_PARTS), can_edit=("DAG:search", *DAG_PARTS[:2]))
    (job,), (fleet,), (their_job,) = ours.jobs(), ours.fleets(), theirs.jobs()

    def call(user, method, path):
        return airflow.request(method, f"/warmfleet/api/{path}", user, json={})

    assert {job["id"], their_job["id"]} <= {each["id"] for each in call("admin", "GET", "jobs").json()["jobs"]}
    assert [each["id"] for each in call("reader", "GET", "jobs").json()["jobs"]] == [job["id"]]
    refused = [
        call("editor", "GET", f"jobs/{their_job['id']}"),
        call("editor", "POST", f"jobs/{their_job['id']}/cancel"),
        call("editor", "POST", "jobs/999999/cancel"),
        call("reader", "POST", f"jobs/{job['id']}/cancel"),
    ]
    assert [answer.status_code for answer in refused] == [404, 403, 403, 403]

    user = visit(airflow, "/", user=None)
    user.page.locator("[name=username]").fill("editor")
    user.page.locator("[name=password]").fill(PASSWORD)
    user.page.keyboard.press("Enter")
    user.page.get_by_role("link", name="Warmfleet").click()
    expect(user.rows("Fleets")).to_have_text([re.compile(f"^{fleet['name']}")])
    user.open(f"/plugin/warmfleet/data/airflow/warmfleet/jobs/{job['id']}")
    expect(user.log).to_contain_text("for search only")
    user.button(f"Cancel job {job['id']}").click()
    user.confirm("Cancel job")
    ours.wait("failed")
    assert (ours.statuses(), theirs.go().wait().statuses()) == (["CANCELLED"], ["SUCCEEDED"])


def test_two_schedulers_double_nothing_and_one_cleans_up_when_the_other_has_gone(airflow, start):
    runs = [start("search") for _ in range(3)]
    for run in runs:
        run.wait_statuses("wait", "RUNNING")
    assert len(airflow.query("select distinct queued_by_job_id from task_instance where queued_by_job_id > 0")) == 2
    for run in runs:
        run.wait_for("wait", "deferred")
    airflow.stop("scheduler")
    runs[0].mark("failed")
    for run in runs[1:]:
        run.go().wait()
    for run in runs:
        run.wait_nothing_left()
    assert [run.statuses() for run in runs] == [["CANCELLED"], ["SUCCEEDED"], ["SUCCEEDED"]]
