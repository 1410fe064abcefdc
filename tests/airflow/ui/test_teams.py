"""The page and the clean-up reach the connections of teams, in the database and in the environment."""

from types import SimpleNamespace

import pytest

from tests.airflow.ui.site import EMPTY_POOL, owner
from tests.support.airflow import PATIENCE
from tests.support.controller import unique_name
from tests.support.waiting import wait_until
from warmfleet.airflow import PoolJobOperator
from warmfleet.airflow.ui.links import JobLink

pytestmark = [pytest.mark.xdist_group("airflow"), pytest.mark.timeout(900)]


@pytest.fixture
def teams(bare_site, controller):
    """All DAGs belong to `sales`, whose `gpus` reaches `controller`. The default of `search` is another controller."""
    bare_site.connect("gpus", controller.url, controller.token)
    bare_site.execute(
        "insert into team (name) values ('sales'), ('search'); update connection set team_name = 'sales';"
        "insert into dag_bundle_team (dag_bundle_name, team_name) select name, 'sales' from dag_bundle"
    )
    yield bare_site
    bare_site.execute("update connection set team_name = null; delete from dag_bundle_team; delete from team")


def test_the_page_shows_a_teams_controller_only_to_those_with_rights_in_it(teams, client, airflow):
    def connections(user):
        listing = teams.get("fleets", user)
        assert listing["unreachable"] == []
        return {fleet["conn_id"] for fleet in listing["fleets"] if fleet["name"] == name}

    name = unique_name("pool")
    for each in (client, airflow.client):
        each.apply_pool(name, EMPTY_POOL)
    try:
        assert connections("admin") == {"gpus@sales", "warmfleet_default@search"}
        assert connections("viewer") == set()
    finally:
        airflow.client.down(name)


def test_a_link_that_names_a_team_falls_back_to_the_shared_connection(teams, client, controller):
    name = client.apply_pool(unique_name("pool"), EMPTY_POOL).fleet.name
    teams.connect("warmfleet_default", controller.url, controller.token)

    assert name in teams.fleet_names(conn="warmfleet_default@sales")
    assert name not in teams.fleet_names(conn="warmfleet_default@search")
    assert teams.call("GET", "fleets", conn="gpus@search").status_code == 404


def test_the_link_of_a_teams_task_names_the_team():
    operator = PoolJobOperator(task_id="job", worker_pool="any", run="true")
    context = {"ti": SimpleNamespace(task=operator), "dag_run": SimpleNamespace(team_name="sales")}

    assert JobLink().note(context, None, 7).endswith("/jobs/7?conn=warmfleet_default%40sales")
    assert any(isinstance(link, JobLink) for link in operator.operator_extra_links)  # so that Airflow stores it


def test_the_end_of_a_run_removes_its_fleet_from_its_teams_controller(teams, client):
    run = owner()
    fleet = client.apply_pool(unique_name("pool"), EMPTY_POOL, owner=run, owned=True).fleet
    teams.api("POST", "/dags/page_links/dagRuns", json={"logical_date": None, "dag_run_id": run.run_id})

    teams.api("PATCH", f"/dags/page_links/dagRuns/{run.run_id}", json={"state": "failed"})

    wait_until(lambda: client.find(fleet) is None, PATIENCE, "the run's pool to go")
