from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.services.service import gate_for_each_replica, ids, version_status
from tests.support.processes import is_running
from tests.support.waiting import wait_until
from warmfleet.model.errors import FleetFailedError


def test_growing_under_traffic_fails_nothing_and_restarts_nothing(service):
    before = service.up(replicas=2)
    with service.traffic() as traffic:
        service.up(replicas=4, load_balancing_policy="round_robin")
        after = service.settle(4)
        wait_until(lambda: traffic.seen("replica") == ids(after), what="an answer from each replica")
    assert {(each.id, each.pid) for each in before.replicas} < {(each.id, each.pid) for each in after.replicas}
    assert len(traffic.seen("pid")) == 4
    assert after.version == 2


def test_the_same_spec_changes_nothing_and_an_edited_file_is_served(service):
    service.up()
    first = service.get()
    again = service.apply()
    assert (again.changed, again.version, service.get()) == (False, 1, first)
    (service.workdir / "content.txt").write_text("second")
    assert service.up().version == 2
    service.settle(1, version=2)
    assert service.get()["content"] == "second"


def test_a_rolling_update_keeps_its_ready_capacity_within_its_surge(service, tmp_path):
    fields = {"replicas": 2, "update": {"max_surge": 1}}
    service.up(**fields)
    with service.traffic() as traffic:
        service.apply("v2", run=gate_for_each_replica(tmp_path), **fields)
        for newcomer, active_versions in ((3, (1,)), (4, (1, 2))):
            service.wait(lambda fleet, newcomer=newcomer: newcomer in ids(fleet), "the next replica")
            traffic.wait_more()
            fleet = service.status()
            assert sorted(replica.status == "READY" for replica in fleet.replicas) == [False, True, True]
            assert fleet.active_versions == active_versions
            (tmp_path / f"gate-{newcomer}").touch()
        fleet = service.settle(2, version=2)
    assert (fleet.active_versions, fleet.endpoint, service.get()["tag"]) == ((2,), service.endpoint, "v2")


@pytest.mark.slow
def test_max_unavailable_lets_an_old_replica_go_first(service, tmp_path):
    fields = {"replicas": 2, "update": {"max_surge": 0, "max_unavailable": 1}}
    service.up(**fields)
    with service.traffic():
        service.apply("v2", envs={"GATE": tmp_path / "gate"}, **fields)
        fleet = service.wait(lambda fleet: any(each.version == 2 for each in fleet.replicas), "a new replica")
        assert sorted(replica.version for replica in fleet.replicas) == [1, 2]
        (tmp_path / "gate").touch()
        service.settle(2, version=2)


def test_blue_green_moves_all_traffic_at_once(service, tmp_path):
    service.up(replicas=2)
    with service.traffic(threads=1) as traffic:
        applied = service.apply("v2", mode="blue_green", replicas=2, run=gate_for_each_replica(tmp_path))
        fleet = service.wait(lambda fleet: len(fleet.replicas) == 4, "the new replicas")
        first, second = (replica.id for replica in fleet.replicas if replica.version == 2)
        (tmp_path / f"gate-{first}").touch()
        service.wait(lambda fleet: sum(each.status == "READY" for each in fleet.replicas) == 3, "one new one ready")
        traffic.wait_more(20)
        assert traffic.seen("tag") == {"v1"}
        (tmp_path / f"gate-{second}").touch()
        service.wait_ready(applied)
        assert service.get()["tag"] == "v2"
        service.settle(2, version=2)
    tags = [answer["tag"] for answer in traffic.answers]
    assert tags == sorted(tags)


@pytest.mark.parametrize("mode", ["rolling", pytest.param("blue_green", marks=pytest.mark.slow)])
def test_a_version_that_exits_at_start_is_rolled_back_with_its_log(service, mode):
    before = service.up()
    with service.traffic() as traffic:
        with pytest.raises(FleetFailedError, match=r"(?s)\b3\b.*no model here"):
            service.up("v2", mode=mode, run="echo no model here; exit 3")
        fleet = service.settle(1, version=1)
    assert traffic.seen("replica") == ids(before) == ids(fleet)
    assert (fleet.status, fleet.live_version, version_status(fleet, 2)) == ("READY", 1, "FAILED")


def test_a_version_that_misses_its_progress_deadline_is_rolled_back(service, tmp_path):
    service.up()
    with pytest.raises(FleetFailedError, match="progress_deadline_seconds"):
        service.up("v2", envs={"GATE": tmp_path / "never"}, update={"progress_deadline_seconds": 1})
    service.settle(1, version=1)
    assert service.get()["tag"] == "v1"


def test_a_newer_update_supersedes_one_in_progress(service, tmp_path):
    service.up()
    stuck = service.apply("v2", envs={"GATE": tmp_path / "never"})
    with ThreadPoolExecutor() as pool, service.traffic():
        waiter = pool.submit(service.wait_ready, stuck)
        service.up("v3")
        with pytest.raises(FleetFailedError, match="superseded"):
            waiter.result()
        service.settle(1, version=3)
    assert service.get()["tag"] == "v3"


def test_a_stream_outlasts_an_update_and_the_new_version_waits_for_its_probe(service, tmp_path):
    service.up()
    old = service.get()
    with service.stream(tmp_path / "finish") as lines:
        service.apply("v2", envs={"GATE": tmp_path / "gate"})
        fleet = service.wait(lambda fleet: len(fleet.replicas) == 2, "the new replica")
        service.wait_log("listening", max(ids(fleet)))
        assert {service.get()["tag"] for _ in range(10)} == {"v1"}
        (tmp_path / "gate").touch()
        service.wait(lambda fleet: any(each.status == "SHUTTING_DOWN" for each in fleet.replicas), "the drain")
        wait_until(lambda: {service.get()["tag"] for _ in range(10)} == {"v2"}, what="traffic to move")
        # Twenty lines take longer than the grace that a stopped replica gets.
        assert [next(lines) for _ in range(20)] == [b"more"] * 20
        assert is_running(old["pid"])
        (tmp_path / "finish").touch()
        assert list(lines)[-1] == b"end"
    service.settle(1, version=2)
    assert not is_running(old["pid"])


def test_an_endless_stream_is_cut_at_the_drain_timeout(service, tmp_path):
    fields = {"load_balancer": {"drain_timeout_seconds": 0.5}}
    service.up(**fields)
    with service.stream(tmp_path / "never"):
        service.up("v2", **fields)
        service.settle(1, version=2)


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("mode", ["rolling", "blue_green"])
def test_twenty_updates_fail_no_request(service, mode):
    service.up("v0", replicas=2)
    with service.traffic(threads=4, pause=0):
        for number in range(1, 21):
            service.up(f"v{number}", mode=mode, replicas=2)
        service.settle(2, version=21)
    assert service.get()["tag"] == "v20"


@pytest.mark.slow
def test_an_update_that_fails_halfway_brings_the_old_version_back_whole(service, tmp_path):
    service.up(replicas=2)
    only_the_first_starts = f"mkdir {tmp_path}/first || {{ sleep 1; exit 3; }}; exec python3 server.py"
    with service.traffic():
        with pytest.raises(FleetFailedError, match="Version 2"):
            service.up("v2", replicas=2, run=only_the_first_starts)
        service.settle(2, version=1)
    assert {service.get()["tag"] for _ in range(4)} == {"v1"}


@pytest.mark.slow
def test_a_drain_outlasts_a_crash_of_the_controller(own_service, tmp_path):
    service = own_service()
    service.up()
    with service.stream(tmp_path / "finish") as lines, service.traffic() as traffic:
        service.up("v2")
        service.controller.kill()
        service.controller.start()
        service.wait_log("The controller answers again", source="balancer")
        traffic.wait_more(200)
        (tmp_path / "finish").touch()
        assert list(lines)[-1] == b"end"
        service.settle(1, version=2)
