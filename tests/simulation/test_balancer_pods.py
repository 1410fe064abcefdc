"""Services whose balancers are pods: one event at a time, in virtual time."""

import pytest

from tests.simulation.balancers import Balancer
from tests.simulation.cloud import FlakyBackend
from tests.simulation.endpoints import FlakyEndpoints
from tests.simulation.steps import apply, failing
from tests.simulation.world import World
from warmfleet.backends.base import BackendError, BackendUnreachableError
from warmfleet.model.errors import ConflictError
from warmfleet.model.requests import RemoveFleet

SERVICE = {"service": {"ports": 80, "replicas": 1}, "run": "serve"}


@pytest.fixture
def world(tmp_path):
    with World(tmp_path, faulty=False, balancer_pods=2) as world:
        yield world


def serve(world, spec=SERVICE):
    fleet = apply(world, spec)
    world.run_until(lambda: fleet.ready and len(serving(world)) == world.cluster.size, 60)
    return fleet


def serving(world):
    return {pod for pod in world.cluster.pods.values() if pod.serves}


def restart(world, fleet):
    world.crash()
    world.boot()
    world.run_until(lambda: world.controller, 10)
    return world.controller.state.fleets[fleet.id]


def test_the_load_of_all_balancers_adds_up(world):
    # Each simulated balancer gets half a request a second.
    world.cluster.size = 4
    world.crash()
    world.boot()
    world.run_until(lambda: world.controller, 10)
    policy = {"min_replicas": 1, "max_replicas": 9, "target_qps_per_replica": 0.7, "upscale_delay_seconds": 5}
    fleet = serve(world, {"service": {"ports": 80, "replica_policy": policy}, "run": "serve"})
    world.run_for(90)
    assert fleet.target == 3


def test_an_upgrade_rolls_the_balancers_with_enough_serving_throughout(world):
    fleet = serve(world)
    old, endpoint = serving(world), world.views.fleet(fleet).endpoint
    world.cluster.release += 1
    fleet = restart(world, fleet)
    world.run_until(lambda: len(serving(world)) < 2 or old.isdisjoint(world.cluster.pods.values()), 60)
    assert [pod.release for pod in serving(world)] == [1, 1]
    assert world.views.fleet(fleet).endpoint == endpoint == f"http://address-of-{fleet.id}:8080"


@pytest.mark.parametrize("accident", ["delete", "crash", "hang", "vanish"])
def test_a_balancer_is_replaced(world, accident):
    fleet = serve(world)
    victim = next(iter(world.cluster.pods.values()))
    getattr(victim, accident)()
    world.run_until(lambda: victim.name not in world.cluster.pods and len(serving(world)) == 2, 120)
    world.run_for(10)
    assert (len(world.cluster.pods), fleet.status, fleet.reason) == (2, "READY", None)


def test_the_last_balancer_stays_while_none_can_reach_the_controller(world, monkeypatch):
    fleet = serve(world)
    old = serving(world)
    with monkeypatch.context() as patch:
        patch.setattr(Balancer, "_exchange", lambda _: None)
        world.run_for(300)
        assert serving(world) & old
        assert not fleet.balancer.traffic.load(world.controller.clock.now(), 1).waiting
    world.run_until(lambda: len(world.cluster.pods) == len(serving(world)) == 2 and fleet.reason is None, 300)


def test_a_listing_that_fails_is_shown_and_stops_no_balancer(world, monkeypatch):
    fleet = serve(world)
    old = serving(world)
    with monkeypatch.context() as patch:
        patch.setattr(FlakyEndpoints, "list", failing(BackendUnreachableError("It is down.")))
        world.run_for(60)
        assert (fleet.status, fleet.reason) == ("READY", "Its balancers cannot be listed: It is down.")
    world.run_for(5)
    assert (serving(world), fleet.reason) == (old, None)


def test_an_address_that_was_deleted_comes_back(world):
    fleet = serve(world)
    world.cluster.addresses.clear()
    world.run_for(5)
    assert world.cluster.addresses == {fleet.id}


def test_a_service_keeps_its_endpoint_whatever_the_setting_becomes(tmp_path):
    with World(tmp_path, faulty=False) as world:
        fleet = serve(world)
        endpoint = world.views.fleet(fleet).endpoint
        world.cluster.size = 2
        fleet = restart(world, fleet)
        apply(world, {**SERVICE, "setup": "new"})
        world.run_until(lambda: fleet.live == 2, 60)
        assert (world.views.fleet(fleet).endpoint, world.cluster.pods) == (endpoint, {})


def test_an_update_cannot_move_replicas_out_of_the_balancers_reach(world, monkeypatch):
    serve(world)
    monkeypatch.setattr(FlakyBackend, "shared_machine", True)
    with pytest.raises(ConflictError, match="cannot reach a local replica"):
        apply(world, {**SERVICE, "setup": "new"})


def test_an_endpoint_of_no_service_is_swept(world):
    fleet = serve(world)
    world.cluster.addresses.add("stray")
    world.cluster.create("another stray", "its pod", 0)
    world.run_for(5)
    assert world.cluster.addresses == {pod.fleet_id for pod in world.cluster.pods.values()} == {fleet.id}


def test_a_refusal_fails_a_new_service_at_once(world, monkeypatch):
    monkeypatch.setattr(FlakyEndpoints, "launch", failing(BackendError("The Role does not allow it.")))
    fleet = apply(world, SERVICE)
    world.run_until(lambda: fleet.status == "FAILED", 5)
    assert fleet.reason == "Its balancers cannot be started: The Role does not allow it."
    assert not world.cloud.launches


def test_a_teardown_keeps_trying_until_a_purge_names_what_is_left(world, monkeypatch):
    fleet = serve(world)
    monkeypatch.setattr(FlakyEndpoints, "remove", failing(BackendUnreachableError("It is down.")))
    world.ask(lambda controller: controller.teardown.take_down(fleet.id, RemoveFleet()))
    world.run_for(120)
    assert (fleet.status, fleet.reason) == ("SHUTTING_DOWN", "Its balancers cannot be stopped: It is down.")
    removal = world.ask(lambda controller: controller.teardown.take_down(fleet.id, RemoveFleet(purge=True)))
    assert (removal.gone, removal.leaked) == (True, (f"local endpoint address-of-{fleet.id}",))
