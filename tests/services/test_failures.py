"""Replicas, balancers and the controller dying or hanging, and taking things down."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.services.service import free_port, gate_for_each_replica, ids
from tests.support.processes import is_running
from tests.support.waiting import wait_until
from warmfleet.model.errors import FleetFailedError, WarmfleetError


def test_a_replica_that_ignores_sigterm_is_killed_and_down_can_be_called_twice(service):
    service.up(envs={"STUBBORN": 1})
    pid = service.get()["pid"]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: service.client.down(service.name, timeout=90), range(2)))
    assert (is_running(pid), service.balancer(), service.client.down(service.name)) == (False, None, [])
    assert service.apply().version == 1


@pytest.mark.parametrize("victim", ["server", pytest.param("agent", marks=pytest.mark.slow)])
def test_killing_one_of_two_replicas_fails_no_get(service, victim):
    before = service.up(replicas=2)
    with service.traffic("GET", threads=4) as traffic:
        traffic.wait_more()
        target = service.get()
        agent = next(replica.pid for replica in before.replicas if replica.id == target["replica"])
        os.kill(target["pid"] if victim == "server" else agent, signal.SIGKILL)
        service.wait(lambda fleet: target["replica"] not in ids(fleet), "the replica to go")
        after = service.settle(2)
    assert ids(before) & ids(after) == ids(before) - {target["replica"]}
    assert after.endpoint == before.endpoint
    assert not is_running(target["pid"])


def test_a_replica_that_is_taken_down_is_drained_and_replaced(service, tmp_path):
    [old] = ids(service.up())
    with service.stream(tmp_path / "finish") as lines, service.traffic() as traffic:
        service.client.replica_down(service.name, old)
        wait_until(lambda: traffic.seen("replica") - {old}, what="the replacement to answer")
        (tmp_path / "finish").touch()
        assert list(lines)[-1] == b"end"
    assert old not in ids(service.settle(1))


def test_a_silent_replica_passes_under_a_long_timeout_and_is_504_under_a_short_one(service):
    service.up(replicas=2, load_balancer={"stream_timeout_seconds": 60})
    assert service.request("POST", params={"sleep": 1.5}).status_code == 200
    fleet = service.up(replicas=2, load_balancer={"stream_timeout_seconds": 0.5})
    assert service.request("POST", params={"sleep": 1.5, "say": "charged"}).status_code == 504
    service.wait_log("got 504", source="balancer")
    counts = wait_until(lambda: sum(service.log(replica).count("charged") for replica in ids(fleet)))
    assert counts == 1


def test_a_busy_one_thread_replica_survives(service):
    probe = {"timeout_seconds": 0.3, "endpoint_probe_interval_seconds": 0.2}
    service.up(envs={"ONE_THREAD": 1}, probe=probe)
    assert service.get(sleep=2) == service.get()


def test_a_replica_that_hangs_for_good_is_replaced(service):
    probe = {"timeout_seconds": 1, "endpoint_probe_interval_seconds": 0.2, "consecutive_failure_threshold_timeout": 2}
    service.up(probe=probe)
    hung = service.get()
    os.kill(hung["pid"], signal.SIGSTOP)
    fleet = service.wait(lambda fleet: fleet.past_replicas, "the replica to be stopped")
    assert fleet.past_replicas[0].status == "FAILED_PROBING"
    assert service.get()["replica"] != hung["replica"]
    assert not is_running(hung["pid"])


def test_a_replica_that_fails_its_probe_gets_no_traffic_until_it_passes_again(service, tmp_path):
    gates = [tmp_path / f"gate-{number}" for number in (1, 2)]
    for gate in gates:
        gate.touch()
    service.up(replicas=2, run=gate_for_each_replica(tmp_path), probe={"endpoint_probe_interval_seconds": 0.1})
    gates[0].unlink()
    wait_until(lambda: {service.get()["replica"] for _ in range(10)} == {2}, what="replica 1 to be left out")
    gates[0].touch()
    wait_until(lambda: service.get()["replica"] == 1, what="replica 1 to be back")


def test_a_killed_balancer_comes_back_on_its_port_with_its_token(service):
    service.up(load_balancer={"auth_token": "key"})
    for _ in range(2):
        balancer = service.balancer()
        balancer.kill()
        wait_until(lambda balancer=balancer: not is_running(balancer.pid), what="the balancer to die")
        assert service.request().status_code == 401
        assert service.request(headers={"Authorization": "Bearer key"}).status_code == 200
    wait_until(lambda: service.log(source="balancer").count("The balancer started") == 3, what="three starts")


def test_it_serves_while_the_controller_is_down_and_is_adopted_after(own_service):
    service = own_service()
    before = service.up(replicas=2)
    balancer = service.balancer()
    with service.traffic() as traffic:
        service.controller.kill()
        traffic.wait_more(50)
        service.controller.start()
        assert ids(service.settle(2)) == ids(before)
        service.up("v2", replicas=2)
        service.settle(2, version=2)
    assert (service.balancer(), service.get()["tag"]) == (balancer, "v2")
    service.wait_log("Lost the controller", source="balancer")


@pytest.mark.slow
def test_a_balancer_that_died_with_the_controller_comes_back_on_its_port(own_service):
    service = own_service()
    service.up()
    answer, dead = service.get(), service.balancer()
    service.controller.kill()
    dead.kill()
    service.controller.start()
    wait_until(lambda: service.balancer() not in (None, dead), what="a new balancer")
    assert (service.get(), service.status().endpoint) == (answer, service.endpoint)


@pytest.mark.slow
def test_max_lifetime_ends_the_balancer_with_no_controller(own_service):
    service = own_service()
    service.up(max_lifetime=20)
    assert service.balancer()
    service.controller.kill()
    wait_until(lambda: service.balancer() is None, what="the balancer to exit")


def test_a_replica_on_a_fixed_port_works_and_is_stopped_first_by_an_update(service):
    envs = {"FIXED_PORT": free_port()}
    service.up(envs=envs)
    assert service.get()["tag"] == "v1"
    with service.traffic():
        service.up("v2", envs=envs)
    assert service.get()["tag"] == "v2"
    assert any(str(envs["FIXED_PORT"]) in event.message for event in service.client.events(service.name))


def test_a_second_replica_on_a_fixed_port_fails_with_that_reason(service):
    port = free_port()
    with pytest.raises(FleetFailedError, match=rf"(?s){port}.*PORT"):
        service.up(replicas=2, envs={"FIXED_PORT": port})


@pytest.mark.slow
def test_an_unknown_replica_cannot_be_taken_down(service):
    service.up()
    with pytest.raises(WarmfleetError, match="99"):
        service.client.replica_down(service.name, 99)


def test_down_lets_a_request_in_flight_finish_and_refuses_new_ones(service, tmp_path):
    service.up()
    with service.stream(tmp_path / "finish") as lines:
        service.client.down(service.name, wait=False)
        wait_until(lambda: service.request().status_code == 503, what="new requests to be refused")
        (tmp_path / "finish").touch()
        assert list(lines)[-1] == b"end"
    service.client.wait_gone(service.name, 90)
    assert service.balancer() is None


def test_a_waiting_request_is_answered_when_the_service_fails(service):
    service.apply(run="exit 1")
    response = service.request()
    assert (response.status_code, response.headers["Retry-After"]) == (503, "5")
    assert service.status().status == "FAILED"
