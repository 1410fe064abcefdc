from types import SimpleNamespace

import pytest
import requests
from airflow.sdk.exceptions import AirflowFailException

from tests.airflow.runner import WORD_SERVICE, Runner
from tests.support.waiting import wait_until
from warmfleet import WarmfleetError
from warmfleet.airflow import (
    PoolDownOperator,
    PoolUpOperator,
    ReplicaDownOperator,
    ServiceDownOperator,
    ServicePromoteOperator,
    ServiceRollbackOperator,
    ServiceUpdateOperator,
    ServiceUpOperator,
)
from warmfleet.model.errors import FleetFailedError, WaitTimeoutError

POOL = {"pool": {"workers": 1}}
EMPTY_POOL = {"pool": {"min_workers": 0, "max_workers": 1}}
both_ways = pytest.mark.parametrize("deferrable", [True, False])


def word(endpoint):
    return requests.get(f"{endpoint}/word", timeout=60).text.strip()


def update(word, **arguments):
    arguments = {"name": "api", "spec": WORD_SERVICE, "envs": {"WORD": word}, **arguments}
    return ServiceUpdateOperator(task_id="update", **arguments)


def gated(word, **arguments):
    return update(word, mode="blue_green", promote=False, **arguments)


@pytest.fixture
def endpoint(run):
    return run(ServiceUpOperator(task_id="up", name="api", spec=WORD_SERVICE))["endpoint"]


@both_ways
@pytest.mark.parametrize("wait_for", ["ready", "registered", None])
def test_every_way_of_waiting_gives_the_same_xcoms(run, client, wait_for, deferrable):
    run(ServiceUpOperator(task_id="up", name="api", spec=WORD_SERVICE, wait_for=wait_for, deferrable=deferrable))

    fleet, pushed = client.status("api"), run.xcoms["up"]
    assert fleet.ready or wait_for != "ready"
    assert fleet.endpoint.startswith("http://")
    assert not run.triggers or (deferrable and wait_for)
    values = {"version": 1, "endpoint": fleet.endpoint}
    values["preview_endpoint"] = values["endpoint"]
    handle = {"controller_id": fleet.controller_id, "id": fleet.id, "name": "api", "kind": "service"}
    assert pushed == {**values, "return_value": {**handle, **values, "conn_id": None, "owned": False, "gated": False}}


@both_ways
def test_a_failed_setup_shows_its_line_and_exit_code(run, deferrable):
    spec = {**POOL, "setup": "echo no such package; exit 3"}
    with pytest.raises(FleetFailedError, match=r"(?s)\b3\b.*no such package"):
        run(PoolUpOperator(task_id="up", name="p", spec=spec, deferrable=deferrable))


@both_ways
def test_a_timeout_shows_the_reason_and_the_log(run, client, deferrable):
    spec = {**POOL, "setup": "echo still compiling; sleep 300"}
    client.apply_pool("p", spec)
    wait_until(lambda: client.status("p").replicas and "still compiling" in client.fleet_logs("p", 1))
    with pytest.raises(WaitTimeoutError, match=r"(?s)Not ready within the time limit\. The pool 'p'.*still compiling"):
        run(PoolUpOperator(task_id="up", name="p", spec=spec, timeout=0.5, deferrable=deferrable))


def test_a_fleet_without_a_name_belongs_to_its_run(run, client):
    operator = PoolUpOperator(task_id="up", spec=EMPTY_POOL)

    first, retried, of_another_run = run(operator), run(operator, try_number=2), Runner()(operator)

    assert first["id"] == retried["id"] != of_another_run["id"]
    assert client.status(first).owner.run_id == run.dag_run.run_id


def test_if_exists(run, client):
    def up(if_exists, run=run, **instance):
        spec = {**EMPTY_POOL, "setup": f"echo {if_exists}"}
        return run(PoolUpOperator(task_id="up", name="p", spec=spec, if_exists=if_exists), **instance)["version"]

    assert [up("fail"), up("fail", try_number=2), up("reuse"), up("update")] == [1, 1, 1, 2]
    with pytest.raises(AirflowFailException, match="'p'"):
        up("fail", Runner())


def test_a_name_that_is_being_removed_is_waited_for(run, client):
    stubborn = {**WORD_SERVICE, "run": "trap '' TERM; " + WORD_SERVICE["run"]}
    old = client.wait_ready(client.apply_service("api", stubborn), 120)
    client.down("api", wait=False)

    assert run(PoolUpOperator(task_id="up", name="api", spec=EMPTY_POOL))["id"] != old.id


def test_a_name_held_by_the_other_kind_is_refused(run, client):
    client.apply_pool("api", EMPTY_POOL)
    for operator in (
        ServiceUpOperator(task_id="up", name="api", spec=WORD_SERVICE),
        ServiceDownOperator(task_id="down", name="api"),
    ):
        with pytest.raises(AirflowFailException, match="pool"):
            run(operator)
    assert not client.status("api").removing


@both_ways
def test_down_by_pattern_takes_its_own_kind_and_can_be_repeated(run, client, deferrable):
    for name in ("etl-1", "etl-2", "other"):
        client.apply_pool(name, POOL)
    client.apply_service("etl-api", WORD_SERVICE)

    for _ in range(2):
        run(PoolDownOperator(task_id="down", pattern="etl-*", deferrable=deferrable))
        assert {fleet.name for fleet in client.fleets()} == {"other", "etl-api"}


def test_down_refuses_a_pool_with_jobs_unless_told_to_cancel_them(run, pool, client):
    job = client.submit({"run": "sleep 300"}, pool)
    with pytest.raises(WarmfleetError, match=str(job.id)):
        run(PoolDownOperator(task_id="down", name=pool))

    run(PoolDownOperator(task_id="down", name=pool, cancel_jobs=True))

    assert client.job(job).status == "CANCELLED"
    assert client.find(pool) is None


def test_an_old_handle_never_removes_a_later_fleet_of_that_name(run, client):
    handle = run(PoolUpOperator(task_id="up", name="p", spec=EMPTY_POOL))
    client.down("p")
    client.apply_pool("p", EMPTY_POOL)

    run(PoolDownOperator(task_id="down", name=handle))

    assert not client.status("p").removing


def test_a_replica_is_replaced(run, client, pool):
    (old,) = client.status(pool).replicas
    run(ReplicaDownOperator(task_id="down", name=pool, replica_id="{{ id }}"), id=old.id)
    wait_until(lambda: [each.id != old.id for each in client.status(pool).replicas] == [True], what="a replacement")


def test_an_update_and_a_rollback_to_an_earlier_version(run, client, endpoint):
    handle = run(update("two"))
    assert word(endpoint) == "two"

    run(ServiceRollbackOperator(task_id="nothing_pending", update=handle))
    assert word(endpoint) == "two"

    client.resize(handle, 2)
    assert run(ServiceRollbackOperator(task_id="back", update=handle, to_version=1, keep_size=True))["version"] == 4
    assert (word(endpoint), client.status(handle).target) == ("one", 2)


def test_an_update_that_cannot_start_fails_with_its_log(run, endpoint):
    with pytest.raises(FleetFailedError, match="no model file"):
        run(update("two", spec_overrides={"run": "echo no model file; exit 1"}))
    assert word(endpoint) == "one"


def test_an_update_whose_task_timed_out_can_be_rolled_back(run, client, endpoint):
    with pytest.raises(WaitTimeoutError):
        run(update("two", spec_overrides={"setup": "sleep 300"}, timeout=0.2))

    run(ServiceRollbackOperator(task_id="discard", update=run.xcoms["update"]["return_value"]))

    assert client.status("api").version == 1


def test_a_gated_version_takes_traffic_only_once_promoted(run, endpoint):
    handle = run(gated("two"))
    assert (word(endpoint), word(handle["preview_endpoint"])) == ("one", "two")

    for _ in range(2):
        run(ServicePromoteOperator(task_id="promote", update=handle))
    assert word(endpoint) == "two"

    unchanged = run(gated("two"))
    assert word(unchanged["preview_endpoint"]) == "two"
    assert run(ServicePromoteOperator(task_id="promote", update=unchanged))["version"] == 2


def test_a_superseded_candidate_can_neither_be_promoted_nor_discard_its_successor(run, endpoint):
    old, new = run(gated("two")), Runner()(gated("three"))

    with pytest.raises(AirflowFailException, match=r"(?i)supersed"):
        run(ServicePromoteOperator(task_id="promote", update=old))
    run(ServiceRollbackOperator(task_id="discard", update=old))

    assert (word(endpoint), word(new["preview_endpoint"])) == ("one", "three")


def test_an_update_needs_its_service_unless_told_to_create_it(run, client):
    with pytest.raises(AirflowFailException, match="api"):
        run(update("two"))

    handle = run(gated("two", create_missing=True))
    assert client.status("api").live_version is None

    for _ in range(2):
        run(ServiceRollbackOperator(task_id="discard", update=handle))
    wait_until(lambda: not client.fleets(), what="the service that never went live to go")


def test_a_runs_own_service_stays_its_own_through_an_update(run, client):
    handle = run(ServiceUpOperator(task_id="up", name="api", spec=WORD_SERVICE, owned=True))
    assert run(update("two", name=handle))["owned"]
    assert word(handle["endpoint"]) == "two"


@both_ways
def test_the_task_s_log_warns_once_of_a_command_that_failed_in_the_middle_of_setup(run, monkeypatch, deferrable):
    warnings = []
    monkeypatch.setattr(PoolUpOperator, "log", SimpleNamespace(warning=lambda _, text: warnings.append(text)))
    monkeypatch.setattr(PoolUpOperator, "write", lambda *_: None)
    spec = {**POOL, "setup": "true\n(exit 7)\ntrue"}
    for _ in ("new", "unchanged"):
        run(PoolUpOperator(task_id="up", name="careless", spec=spec, deferrable=deferrable))
    assert warnings == ["Line 2 of setup failed with exit code 7, and the setup went on: (exit 7)"] * 2
