import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from tests.balancer.certificates import self_signed
from tests.client.samples import fleet as sample_fleet
from tests.client.samples import ok
from tests.client.servers import in_turn
from tests.client.specs import POOL, SLEEPING_POOL, ready_pool, service
from tests.support.waiting import wait_until
from warmfleet import Client
from warmfleet.client import FleetHandle
from warmfleet.model import errors


def served(endpoint, **options):
    return requests.get(endpoint, timeout=60, **options).text.strip()


def test_a_service_is_updated_gated_promoted_and_rolled_back(controller, client):
    endpoint = client.apply_service("api", service("one")).fleet.endpoint
    assert served(client.wait_ready("api", timeout=120).endpoint) == "one"

    client.apply_service("api", {**service("bad"), "run": "echo cannot start; exit 3"})
    with pytest.raises(errors.FleetFailedError, match=r"(?s)Version 2 .* failed.*cannot start"):
        client.wait_ready("api", timeout=120)
    with controller.client() as bystander:
        assert bystander.wait_ready("api", timeout=120).live_version == 1

    candidate = client.apply_service("api", service("two"), mode="blue_green", promote=False)
    preview = client.wait_ready("api", timeout=120).preview_endpoint
    assert (served(endpoint), served(preview)) == ("one", "two")
    client.promote(FleetHandle.of(candidate).to_json())
    assert served(endpoint) == "two"

    assert not client.rollback(candidate).changed
    client.rollback("api", to_version=1)
    client.wait_ready("api", timeout=120)
    assert served(endpoint) == "one"
    assert [version.number for version in client.versions("api")] == [1, 2, 3, 4]
    assert client.events("api")


def test_tls_files_are_read_on_this_side(client, tmp_path):
    for name, text in zip(("cert.pem", "key.pem"), self_signed(), strict=True):
        (tmp_path / name).write_text(text)
    spec = service("private")
    spec["service"]["tls"] = {"certfile": "cert.pem", "keyfile": "key.pem"}
    ready = client.wait_ready(client.apply_service(None, spec, folder=tmp_path), timeout=120)
    assert served(ready.endpoint, verify=tmp_path / "cert.pem") == "private"
    (tmp_path / "key.pem").write_text("not a key")
    with pytest.raises(errors.SpecError, match=r"service\.tls\.keyfile.*not a PEM file"):
        client.apply_service(ready, spec, folder=tmp_path)


def test_a_wait_shows_the_log_when_it_times_out_and_ends_when_its_version_is_superseded(client):
    first = client.apply_pool("slow", {**POOL, "setup": "echo still installing; sleep 600"})
    replica = wait_until(lambda: client.status("slow").replicas)[0]
    wait_until(lambda: "still installing" in client.fleet_logs("slow", replica.id))
    with pytest.raises(errors.WaitTimeoutError, match=r"(?s)REPLICA_INIT.*still installing"):
        client.wait_ready("slow", timeout=0.05)
    client.apply_pool("slow", POOL)
    with pytest.raises(errors.FleetFailedError, match=r"Version 1 .* superseded"):
        client.wait_ready(first.fleet, timeout=60, version=first.version)
    assert client.wait_ready("slow", timeout=120).version == 2


def test_a_fleet_is_waited_for_before_it_exists(client):
    assert client.wait_found("later", timeout=0.05) is None
    with ThreadPoolExecutor(1) as thread:
        found = thread.submit(client.wait_found, "later", timeout=60)
        applied = client.apply_pool("later", SLEEPING_POOL)
        assert found.result().id == applied.fleet.id


def test_a_failed_pool_shows_its_log_and_can_be_put_right(client):
    client.apply_pool("broken", {**POOL, "setup": "echo no such package; exit 1"})
    with pytest.raises(errors.FleetFailedError, match="no such package"):
        client.wait_ready("broken", timeout=120)
    client.apply_pool("broken", POOL)
    assert client.wait_ready("broken", timeout=120).status == "READY"


def test_a_pool_with_a_minimum_of_zero_is_ready_with_no_worker(client):
    fleet = client.status(ready_pool(client, SLEEPING_POOL))
    assert (fleet.status, fleet.replicas) == ("NO_REPLICA", ())
    client.resize(fleet, 1)
    assert client.wait_ready(fleet.name, timeout=120).ready_replicas == 1


@pytest.mark.parametrize("name", ["a b/c?d=e&f#g", "ü+%2F*", "../..", " "])
def test_any_printable_name_works(client, name):
    client.apply_pool(name, SLEEPING_POOL)
    assert client.status(name).name == name
    assert [removal.name for removal in client.down(name)] == [name]
    assert client.down(name) == []


def test_a_handle_means_one_fleet_on_one_controller(client):
    handle = json.loads(json.dumps(FleetHandle.of(client.apply_pool("etl", SLEEPING_POOL)).to_json()))
    with pytest.raises(errors.WrongControllerError):
        client.submit({"run": "true"}, pool={**handle, "controller_id": "another"})
    with pytest.raises(errors.WrongControllerError):
        client.pinned("another").fleets()
    client.down(handle)
    client.apply_pool("etl", SLEEPING_POOL)
    client.down(handle)
    for use in (client.status, lambda pool: client.submit({"run": "true"}, pool=pool)):
        with pytest.raises(errors.NotFoundError):
            use(handle)
    assert client.status("etl").id != handle["id"]


def test_down_takes_a_pattern_and_a_kind_and_one_refusal_stops_no_other(client):
    for name in ("etl-a", "etl-busy", "etl-z", "other"):
        client.apply_pool(name, SLEEPING_POOL)
    job = client.submit({"run": "sleep 600"}, pool="etl-busy")
    assert client.down(pattern="etl-*", kind="service") == []
    with pytest.raises(errors.ConflictError, match="is a pool"):
        client.down("other", kind="service")
    with pytest.raises(errors.ConflictError, match=str(job.id)):
        client.down(pattern="etl-*")
    assert {fleet.name for fleet in client.fleets()} == {"etl-busy", "other"}
    client.down(pattern="etl-*", cancel_jobs=True)
    assert [fleet.name for fleet in client.fleets()] == ["other"]
    assert client.job(job).status == "CANCELLED"


def test_a_removal_that_fails_raises_and_a_purge_lists_what_may_have_leaked(serve):
    stuck = sample_fleet(status="FAILED_CLEANUP", removing=True, reason="The node cannot be reached")
    purged = {"name": "api", "gone": True, "leaked": ["pod wf-1"]}
    going = (200, {"name": "api", "gone": False})
    client = Client(serve(in_turn(going, ok(stuck), going, (200, purged))).url, "token")
    with pytest.raises(errors.FleetFailedError, match="node cannot be reached"):
        client.down(stuck)
    assert client.down(stuck, purge=True)[0].leaked == ("pod wf-1",)
