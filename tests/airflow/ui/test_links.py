"""The operators' links, and a task's tab, in a real run."""

import pytest

from tests.support.airflow import PATIENCE
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.xdist_group("airflow"), pytest.mark.timeout(900)]


def test_a_task_links_to_its_job_or_fleet_while_it_runs_and_after_it_has_resumed(airflow, start):
    def links(task):
        return airflow.api("GET", f"{run.path}/taskInstances/{task}/links")["extra_links"]

    def tab(noun, task):
        scope = {"dag_id": run.dag_id, "run_id": run.run_id, "task_id": task}
        listing = airflow.request(
            "GET", f"/warmfleet/api/{noun}", "viewer", params={**scope, "conn": "warmfleet_default"}
        )
        return [each["id"] for each in listing.json()[noun]]

    run = start("page_links")
    run.wait_for("job", "deferred")
    (job,), (fleet,) = run.jobs(), run.fleets()
    job_link = {"Warmfleet job": f"/plugin/warmfleet/warmfleet/jobs/{job['id']}"}
    fleet_link = {"Warmfleet fleet": f"/plugin/warmfleet/warmfleet/fleets/{fleet['id']}"}
    assert (links("job"), links("up")) == (job_link, fleet_link)
    assert (tab("jobs", "job"), tab("fleets", "job")) == ([job["id"]], [])
    assert (tab("jobs", "up"), tab("fleets", "up")) == ([], [fleet["id"]])

    assert links("on_worker") == {"Warmfleet job": None}
    run.go().wait_for("on_worker", "running")
    wait_until(lambda: links("on_worker")["Warmfleet job"], PATIENCE, "the link of a task that has not left its worker")
    assert run.states["on_worker"] == "running"

    (run.folder / "finish").touch()
    run.wait()
    assert links("job") == job_link
    assert "_link_JobLink" not in run.xcoms("job")


def test_a_link_is_stored_only_if_the_id_of_the_job_is_not_enough(airflow, start):
    run = start("page_derived_links").wait()

    found = {}
    for job in run.jobs():
        task, index = job["work"]["task_id"], job["work"]["map_index"]
        links = airflow.api("GET", f"{run.path}/taskInstances/{task}/links", params={"map_index": index})
        rest = links["extra_links"]["Warmfleet job"].removeprefix(f"/plugin/warmfleet/warmfleet/jobs/{job['id']}")
        found[task, index] = (rest, "_link_JobLink" in run.xcoms(task, index))
    assert found == {
        ("function", 0): ("", False),
        ("function", 1): ("", False),
        ("named_connection", -1): ("?conn=warmfleet_default", True),
        ("own_job_id", -1): ("", True),
        ("subclass", -1): ("", True),
    }


def test_every_operator_that_has_one_job_or_fleet_has_a_link():
    import warmfleet.airflow as provider

    operators = [name for name in provider.__all__ if name.endswith(("Operator", "Sensor"))]
    assert [name for name in operators if not getattr(provider, name).operator_extra_links] == ["JobCancelOperator"]
