import pytest

from warmfleet.model.errors import NotFoundError


def test_a_replicas_log_is_in_order_can_be_followed_and_outlives_it(service):
    service.up(top={"setup": "echo from setup"})
    log = service.wait_log("listening", 1)
    assert log.index("from setup") < log.index("listening")

    pages = service.client.follow_fleet_logs(service.name, 1, tail=1)
    next(pages)
    service.get(say="said later")
    service.wait_log("said later", 1)
    assert service.log(1, tail=1) == "said later\n"
    service.client.replica_down(service.name, 1)
    assert "said later" in "".join(page.text for page in pages)

    service.wait(lambda fleet: fleet.past_replicas, "the replica to go")
    assert service.log(1).startswith(log)


def test_the_controller_and_the_balancer_each_have_a_log(service):
    service.up(replicas=2)
    assert "eplica 2" in service.log(source="controller")
    lines = service.wait_log("replica 2 (127.0.0.1:", source="balancer").splitlines()
    assert "The balancer started" in lines[0]
    assert len(lines) == len(set(lines))
    assert len(service.log(source="balancer", tail=1).splitlines()) == 1
    with pytest.raises(NotFoundError, match=r"99.*1, 2"):
        service.log(99)


@pytest.mark.slow
def test_a_chatty_replicas_log_is_bounded_and_keeps_its_end(own_service):
    service = own_service(max_log_mb=1)
    service.up(run="seq 1000000; exec python3 server.py")
    assert service.wait_log("listening", 1, tail=2) == "1000000\nlistening\n"
    assert service.client.fleet_log_page(service.name, 1, offset=0).offset > 0
    assert sum(path.stat().st_size for path in service.controller.home.logs.rglob("*") if path.is_file()) < 2_500_000
