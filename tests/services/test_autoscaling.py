import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.services.service import ids


def policy(minimum, maximum, **fields):
    delays = {"upscale_delay_seconds": 0.5, "downscale_delay_seconds": 1}
    return {"min_replicas": minimum, "max_replicas": maximum, **delays, **fields}


def test_with_a_minimum_of_zero_it_stays_then_sleeps_then_wakes(service):
    before = service.up()
    with service.traffic() as traffic:
        traffic.wait_more()
        service.up(replica_policy=policy(0, 1, target_qps_per_replica=10))
        # At least twice the downscale delay.
        traffic.wait_more(200)
    assert traffic.seen("replica") == ids(before)
    assert service.settle(0).status == "NO_REPLICA"
    woken = service.request("POST")
    assert woken.status_code == 200
    assert woken.json()["replica"] not in ids(before)


def test_concurrency_scales_it_up_and_busy_replicas_finish(service, tmp_path):
    service.up(replica_policy=policy(1, 2, target_concurrency_per_replica=1))
    with ThreadPoolExecutor() as pool:
        replies = [pool.submit(service.request, params={"until": tmp_path / "finish"}) for _ in range(4)]
        try:
            service.settle(2)
        finally:
            (tmp_path / "finish").touch()
    assert all(reply.result().text.endswith("end\n") for reply in replies)


def test_overprovisioning_adds_spare_replicas(service):
    service.up(replica_policy=policy(1, 2, target_qps_per_replica=10, num_overprovision=1))
    assert service.settle(2).ready_replicas == 2


def test_steady_load_with_short_gaps_scales_it_up(service):
    service.up(replica_policy=policy(1, 2, target_qps_per_replica=1, upscale_delay_seconds=3))
    with service.traffic(threads=10, pause=1.2):
        assert service.settle(2).target == 2


@pytest.mark.slow
def test_one_burst_gives_one_rise_and_one_fall(service):
    service.up(replica_policy=policy(1, 3, target_qps_per_replica=1, downscale_delay_seconds=3))
    targets = [1]

    def fell(fleet):
        targets.append(fleet.target)
        return max(targets) > 1 and len(fleet.replicas) == fleet.target == 1

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: service.get(), range(200)))
    fleet = service.wait(fell, "a rise and a fall")
    directions = [after > before for before, after in itertools.pairwise(targets) if after != before]
    assert [direction for direction, _ in itertools.groupby(directions)] == [True, False]
    assert len(fleet.past_replicas) == max(targets) - 1


def test_an_idle_service_sleeps_and_the_next_request_wakes_it(service):
    service.up(idle_timeout=2)
    service.settle(0)
    assert service.get()["tag"] == "v1"


@pytest.mark.slow
def test_a_service_at_zero_is_updated_and_wakes_as_the_new_version(service):
    at_zero = {"replica_policy": policy(0, 1, target_qps_per_replica=10)}
    assert service.up(**at_zero).replicas == ()
    service.up("v2", **at_zero)
    service.settle(0)
    assert service.get()["tag"] == "v2"
