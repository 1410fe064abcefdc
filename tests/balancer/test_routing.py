"""Which replica gets a request, when another is tried, and what happens when there is none."""

from collections import Counter

import pytest

from tests.balancer.rig import OK
from tests.support.waiting import wait_until
from warmfleet.balancer.upload import MAX_REPLAY_BYTES


@pytest.mark.parametrize("policy", ["round_robin", "least_load", "instance_aware_least_load"])
def test_equal_replicas_take_turns(rig, policy):
    rig.configure(*(rig.replica().serve() for _ in range(3)), policy=policy)
    assert Counter(rig.fetch().text for _ in range(9)) == {"1": 3, "2": 3, "3": 3}


@pytest.mark.parametrize(
    ("policy", "spread"),
    [("round_robin", {1: 6, 2: 2}), ("least_load", {1: 4, 2: 4}), ("instance_aware_least_load", {1: 7, 2: 1})],
)
def test_each_policy_weighs_load_in_its_way(rig, policy, spread):
    strong, weak = rig.replica(), rig.replica()
    rig.configure(strong)
    for _ in range(4):
        rig.begin()
    rig.wait_in_flight({1: 4})
    rig.configure(routes=[strong.route(weight=7), weak.route()], policy=policy)
    for _ in range(4):
        rig.begin()
    rig.wait_in_flight(spread)


def test_a_connection_to_a_replica_is_used_again(rig, replica):
    replica.serve()
    for _ in range(10):
        rig.fetch()
    assert replica.connections < 5


def test_an_idle_connection_is_closed_so_that_a_one_thread_replica_can_take_others(rig, replica):
    client = rig.begin()
    server = replica.accept()
    server.head()
    server.send(OK)
    client.head()
    wait_until(lambda: rig.on_loop(rig.proxy.routing_table.sweep) or server.readable())
    assert server.read() == b""


def test_a_post_that_was_not_sent_goes_to_another_replica(rig):
    alive = rig.replica().serve()
    rig.configure(rig.replica(listening=False), alive)
    assert [rig.fetch("POST", body=bytes(2 * MAX_REPLAY_BYTES)).status for _ in range(4)] == [200] * 4
    assert [len(body) for _, body in alive.requests] == [2 * MAX_REPLAY_BYTES] * 4
    assert "Cannot connect to replica 2" in rig.log


@pytest.mark.parametrize(
    ("method", "size", "repeated"),
    [
        ("GET", 0, True),
        ("DELETE", 0, True),
        ("PUT", MAX_REPLAY_BYTES, True),
        ("PUT", MAX_REPLAY_BYTES + 1, False),
        ("POST", 0, False),
        ("POST", 10, False),
        ("PATCH", 10, False),
    ],
)
def test_a_request_that_was_sent_is_repeated_only_if_that_is_safe(rig, replica, method, size, repeated):
    client = rig.begin(method, "/", f"Content-Length: {size}")
    server = replica.accept()
    client.send(b"x" * size)
    server.body(server.head())
    spare = rig.replica().serve()
    rig.configure(replica, spare)
    server.close()
    assert client.head().status == (200 if repeated else 502)
    assert [body for _, body in spare.requests] == [b"x" * size] * repeated


def test_a_replica_that_dies_between_head_and_body_fails_no_get(rig, replica):
    client = rig.begin()
    server = replica.accept()
    server.head()
    rig.configure(replica, rig.replica().serve())
    server.send(b"HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\n")
    server.close()
    assert client.body(client.head()) == b"2"


def test_a_request_that_breaks_every_replica_reaches_only_three(rig):
    replicas = [rig.replica().serve(answer=False) for _ in range(5)]
    rig.configure(*replicas)
    assert rig.fetch().status == 502
    assert sum(len(replica.requests) for replica in replicas) == 3


def test_a_replicas_own_error_is_passed_on_and_counted(rig, replica):
    client = rig.begin()
    server = replica.accept()
    server.head()
    server.send(b"HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n")
    assert client.head().line == b"HTTP/1.1 503 Busy"
    meter = rig.proxy.main.meter
    assert (meter.requests, meter.errors, sum(meter.latency)) == (1, 1, 1)


def test_a_removed_replica_finishes_its_request_and_that_is_news(rig, replica):
    client = rig.begin()
    server = replica.accept()
    server.head()
    rig.configure(rig.replica().serve())
    assert rig.fetch().text == "2"
    rig.wait_in_flight({1: 1})
    assert not rig.proxy.report_due.is_set()
    server.send(OK)
    assert client.body(client.head()) == b"ok"
    assert server.ended()
    wait_until(rig.proxy.report_due.is_set)


def test_requests_wait_for_a_replica_up_to_a_number(rig):
    rig.configure(hold_requests=2)
    waiting = [rig.begin("POST"), rig.begin()]
    rig.wait_held(2)
    assert rig.proxy.report_due.is_set()
    refused = rig.fetch()
    assert (refused.status, refused.headers["Retry-After"]) == (503, "5")
    rig.configure(rig.replica().serve())
    assert [client.head().status for client in waiting] == [200, 200]


@pytest.mark.parametrize("dead_replicas", [0, 1])
def test_requests_wait_for_a_replica_up_to_a_time(rig, dead_replicas):
    rig.configure(*(rig.replica(listening=False) for _ in range(dead_replicas)), hold_seconds=0.3)
    refused = rig.fetch()
    assert (refused.status, refused.headers["Retry-After"]) == (503, "5")
    assert "within 0.3 s" in refused.text


def test_a_client_that_leaves_gives_up_its_place(rig):
    rig.configure()
    client = rig.begin()
    rig.wait_held(1)
    client.close()
    rig.wait_held(0)


def test_a_request_waits_for_a_replica_that_comes_back(rig):
    replica = rig.replica(listening=False)
    rig.configure(replica)
    client = rig.begin("POST")
    rig.wait_held(1)
    replica.listen()
    replica.serve()
    assert client.head().status == 200


def test_held_requests_are_answered_when_the_balancer_closes(rig):
    rig.configure()
    client = rig.begin()
    rig.wait_held(1)
    rig.on_loop(rig.proxy.close)
    assert client.head().status == 503


def test_the_preview_port_serves_the_candidate_alone(rig, replica):
    replica.serve()
    assert rig.fetch(port=rig.preview_port).status == 404
    rig.configure(replica, preview_routes=[rig.replica().serve().route()])
    assert (rig.fetch().text, rig.fetch(port=rig.preview_port).text) == ("1", "2")
    assert (rig.proxy.main.meter.requests, rig.proxy.preview.meter.requests) == (1, 1)


def test_a_held_preview_request_ends_when_its_candidate_is_discarded(rig, replica):
    rig.configure(replica, preview_routes=[])
    client = rig.begin(port=rig.preview_port)
    rig.wait_held(1)
    rig.configure(replica)
    assert client.head().status == 404
