"""Worker time and its cost on the page, and who may see it."""

import contextlib
import re
from urllib.parse import urlencode

import pytest

from tests.airflow.ui.browsing import expect
from tests.airflow.ui.site import POOL, owner
from tests.support.controller import Controller
from warmfleet.model.identity import Work

pytestmark = [pytest.mark.xdist_group("airflow"), pytest.mark.timeout(900)]

OURS = owner()
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    """A controller on which three DAGs have shared a priced pool, and one has had its own with no price."""
    with contextlib.closing(Controller(tmp_path_factory.mktemp("used"))) as controller:
        with controller.start().client() as client:
            client.apply_pool("shared", {**POOL, "resources": {"hourly_cost": 3600}})
            client.apply("own", POOL, kind="pool", owner=OURS, owned=True)
            for run, task_id, pool in (
                (OURS, "load", "shared"),
                (OURS, MARKUP, "own"),
                (owner("page_other"), "secret", "shared"),
                (owner(deployment="another-airflow"), "foreign", "shared"),
            ):
                client.wait(client.submit({"run": "sleep 0.1"}, pool, owner=run, work=Work(task_id=task_id)))
        controller.remove_fleets()
        yield controller


@pytest.fixture
def site(bare_site, used):
    for conn_id in ("warmfleet_default", "the_same_again"):
        bare_site.connect(conn_id, used.url, used.token)
    return bare_site


def test_each_user_gets_the_sum_of_what_they_may_read_and_no_controller_counts_twice(site, used):
    def tasks(user, **query):
        return {row["task_id"] for row in site.get("usage", user, by="task", **query)["rows"]}

    assert tasks("admin") == {"load", MARKUP, "secret", "foreign", None}
    assert tasks("author") == tasks("admin", dag_id="page_links") == {"load", MARKUP, None}
    assert tasks("author", dag_id="page_other") == set()
    assert [row["dag_id"] for row in site.get("usage", "onlooker", by="dag")["rows"]] == [None]
    with used.client() as client:
        everything, ours = client.usage().total, client.usage(run_id=OURS.run_id).total
    assert site.get("usage", by="fleet")["total"] == pytest.approx(everything.model_dump())
    assert site.get("usage", "author", by="fleet")["total"] == pytest.approx(ours.model_dump())


@pytest.mark.slow
def test_the_usage_view_and_a_runs_tab_mark_a_sum_that_lacks_a_price(site, visit):
    user = visit(site, "/warmfleet/")
    user.link("Usage").click()
    expect(user.rows("By Dag")).to_have_count(4)
    expect(user.rows("By Dag").filter(has_text="page_other")).to_have_text(re.compile(r"\$[\d.]+$"))
    expect(user.rows("By day and Dag").first).to_have_text(re.compile(r"^\d{4}-\d\d-\d\d"))
    expect(user.main).to_contain_text(re.compile(r"Estimated cost\$[\d.]+\+.*leaves out time with no price"))

    user.region("By Dag").get_by_role("link", name="page_links").click()
    expect(user.rows("By task")).to_have_count(3)
    expect(user.rows("By task").filter(has_text=MARKUP)).to_have_text(re.compile("\N{EN DASH}$"))

    author = visit(site, "/warmfleet/run?" + urlencode({"dag_id": OURS.dag_id, "run_id": OURS.run_id}), "author")
    expect(author.rows("Usage").first).to_have_text(re.compile(r"^loadshared.*\$[\d.]+$"))
    expect(author.region("Usage")).to_contain_text(re.compile(r"Estimated cost\$[\d.]+\+"))
