"""What can still be read of a fleet that has been removed."""

import asyncio
import contextlib
import json

import pytest
import sqlalchemy

from tests.support.controller import unique_name
from tests.support.waiting import wait_until
from warmfleet import AsyncClient
from warmfleet.model.errors import FleetFailedError, InvalidInputError, NotFoundError
from warmfleet.model.identity import Owner
from warmfleet.store import tables
from warmfleet.store.database import Database

SECRET = "hunter2-is-secret"
EMPTY = {"pool": {"workers": 0}}
COUNTING = "".join(f"{number}\n" for number in range(1, 3001))


def stored_rows(controller):
    """Return the rows of every table that is about fleets."""
    url = json.loads(controller.home.config.read_text())["database_url"]
    wanted = (tables.fleets, tables.versions, tables.replicas, tables.removed_fleets, tables.past_replicas)
    with contextlib.closing(Database(url)) as database, database.engine.connect() as connection:
        return [tuple(row) for table in wanted for row in connection.execute(sqlalchemy.select(table))]


def test_a_failed_pool_is_read_whole_after_its_removal_and_a_restart(own_controller):
    controller = own_controller()
    spec = {"pool": {"workers": 1}, "setup": "seq 3000; echo $TOKEN; exit 3", "secrets": {"TOKEN": SECRET}}
    with controller.client() as client:
        client.apply_pool("etl", EMPTY)
        client.down("etl")
        handle = client.apply_pool("etl", spec)
        with pytest.raises(FleetFailedError):
            client.wait_ready(handle, timeout=90)
        versions = client.versions(handle)
        client.down(handle)
        controller.kill()
        controller.start()
        successor = client.apply_pool("etl", EMPTY).fleet

        fleet = client.last_known(handle)
        assert (fleet.status, fleet.ready, fleet.replicas) == ("REMOVED", False, ())
        assert "taken down" in fleet.reason
        assert "exit code 3" in fleet.reason
        assert fleet.created_at < fleet.removed_at
        assert client.versions(handle) == versions
        assert versions[0].spec["secrets"] == {"TOKEN": "***"}
        assert client.events(handle)[-1].message == "Removed."
        assert [replica.id for replica in fleet.past_replicas] == [1, 2, 3]
        for replica in fleet.past_replicas:
            assert f"{COUNTING}***\n" in client.fleet_logs(handle, replica.id)
        assert client.fleet_log_page(handle, 1).complete
        with pytest.raises(NotFoundError, match=r"no worker 4\. The ids are 1, 2, 3"):
            client.fleet_logs(handle, 4)

        assert client.last_known("etl").id == client.status("etl").id == successor.id
        assert [each.id for each in client.fleets()] == [successor.id]
        assert [each.id == fleet.id for each in client.removed_fleets("etl")] == [True, False]
    stored = repr(stored_rows(controller))
    assert fleet.id in stored
    assert SECRET not in stored
    assert "sealed" not in stored


def test_whatever_does_not_ask_for_a_removed_fleet_finds_it_gone(controller, client):
    name = unique_name("gone")
    handle = client.apply_pool(name, EMPTY)
    client.down(handle)

    assert client.find(handle) is client.find(name) is None
    for ask in (client.status, client.wait_ready, lambda fleet: client.resize(fleet, 1)):
        with pytest.raises(NotFoundError):
            ask(handle)
    with pytest.raises(NotFoundError):
        client.events(name)
    for route in ("", "/versions", "/events", "/samples", "/logs"):
        path = f"/v1/fleets/{handle.fleet.id}{route}"
        query = {"source": "controller"} if route == "/logs" else {}
        assert controller.request("GET", path, params=query).status_code == 404
        assert controller.request("GET", path, params={**query, "removed": True}).status_code == 200
        assert controller.request("GET", f"/v1/fleets/no%00such{route}?removed=true").status_code == 404
    assert client.last_known(name).id == handle.fleet.id

    async def read():
        async with AsyncClient(controller.url, controller.token) as other:
            return await other.fleet_log_page(handle, source="controller")

    assert asyncio.run(read()).text.endswith("Removed.\n")


def test_removed_fleets_are_found_by_run_and_id_and_come_in_pages(client):
    owner = Owner(deployment="here", dag_id=unique_name("dag"), run_id="first")
    handles = [client.apply_pool(unique_name("pool"), EMPTY, owner=owner, owned=True) for _ in range(3)]
    for handle in handles:
        client.down(handle)
    newest_first = [handle.fleet.id for handle in reversed(handles)]
    job = client.wait(client.submit({"setup": "echo installing", "run": "true"}, owner=owner), timeout=90)
    (own_pool,) = wait_until(lambda: client.removed_fleets(ids=[job.pool_id]))

    first = client.removed_fleets(dag_id=owner.dag_id, run_id="first", limit=2)
    rest = client.removed_fleets(dag_id=owner.dag_id, before=first[-1].removed_at)
    assert [each.id for each in first + rest] == newest_first
    assert client.removed_fleets(dag_id=owner.dag_id, kind="service") == []
    assert "installing" in client.fleet_logs(own_pool, 1)
    assert [each.id for each in client.jobs(pool_id=own_pool.id).jobs] == [job.id]
    with pytest.raises(InvalidInputError, match="limit"):
        client.removed_fleets(limit=0)


def test_retention_deletes_a_removed_fleet_with_its_logs(own_controller):
    controller = own_controller(retention_days=1 / 86400)
    with controller.client() as client:
        handle = client.apply_pool("pool", {"pool": {"workers": 1}, "setup": "echo hello"})
        client.wait_ready(handle, timeout=90)
        client.down(handle)
        wait_until(lambda: not client.removed_fleets())
        for ask in (client.last_known, client.versions, lambda fleet: client.fleet_logs(fleet, 1)):
            with pytest.raises(NotFoundError, match="retention_days"):
                ask(handle)
    assert stored_rows(controller) == []
    assert list(controller.home.logs.glob("fleets/*")) == []
