import pytest

from warmfleet.model.limits import GIB
from warmfleet.model.records import Shape
from warmfleet.model.spec import Accelerator, PoolSection, ServiceSection
from warmfleet.policy.admission import default_limits, may_launch, may_stop
from warmfleet.policy.autoscaling import Load, Trend, follow, replica_weight, replicas_wanted, workers_wanted
from warmfleet.policy.demand import Demand, Need


def changes(desired_each_second, start=1):
    trend, seen = Trend(start, start, 0), []
    for second, desired in enumerate(desired_each_second):
        before = trend.target
        trend, _ = follow(trend, desired, second, up_delay=10, down_delay=30)
        if trend.target != before:
            seen.append((second, trend.target))
    return seen


@pytest.mark.parametrize(
    ("start", "desired", "expected"),
    [
        (1, [5] * 20, [(10, 5)]),
        (1, [5] * 9 + [1] * 60, []),
        (1, [5, 5, 5, 1] * 15, [(18, 5)]),
        (1, [5] * 15 + [1] * 60, [(10, 5), (45, 1)]),
        (5, ([1] * 19 + [5]) * 3, [(35, 1)]),
        (5, [1, 5] * 100, []),
        (0, [3], [(0, 3)]),
    ],
    ids=["steady", "brief", "gaps", "burst", "blips", "half-used", "from-zero"],
)
def test_delays(start, desired, expected):
    assert changes(desired, start) == expected


def test_it_says_when_to_look_again():
    assert follow(Trend(1, 1, 0), 4, 100, up_delay=10, down_delay=30)[1] == 110


ONE_CPU = Demand((Need(cpus=1),))


@pytest.mark.parametrize(
    ("threshold", "target", "busy", "queued", "expected"),
    [
        (None, 0, 0, {}, 0),
        (None, 0, 0, {Demand(): 1000}, 50),
        (None, 2, 2, {ONE_CPU: 9, Demand(): 1}, 6),
        (None, 0, 0, {Demand((Need(cpus=1),), nodes=3): 1}, 3),
        (5, 2, 2, {Demand(): 5}, 2),
        (5, 2, 2, {Demand(): 6}, 8),
        (5, 0, 0, {Demand(): 2}, 1),
    ],
)
def test_workers_wanted(threshold, target, busy, queued, expected):
    pool = PoolSection(min_replicas=0, max_replicas=50, queue_length_threshold=threshold)
    assert workers_wanted(pool, target, busy, queued, Shape(4, 16)) == expected


@pytest.mark.parametrize(
    ("fields", "load", "weights", "expected"),
    [
        ({"target_qps_per_replica": 2}, Load(), [2], 0),
        ({"target_qps_per_replica": 2}, Load(waiting=True), [], 1),
        ({"target_qps_per_replica": 2}, Load(6.1), [2], 4),
        ({"target_qps_per_replica": 2}, Load(1000), [2], 10),
        ({"target_qps_per_replica": {"A100": 10, "L4": 2}}, Load(11), [2, 10, 2], 2),
        ({"target_concurrency_per_replica": 4}, Load(1, 8.1), [1], 2),
        ({"target_concurrency_per_replica": 4}, Load(1, 9), [1], 3),
    ],
)
def test_replicas_wanted(fields, load, weights, expected):
    service = ServiceSection(port=80, min_replicas=0, max_replicas=10, **fields)
    assert replicas_wanted(service, load, weights, 2) == expected


def test_targets_by_accelerator():
    service = ServiceSection(port=80, target_qps_per_replica={"A100:2": 30, "A100": 10, "L4": 2})
    asked = [("a100", 2), ("A100", 4), ("H100", 1)]
    assert [replica_weight(service, Accelerator(name=name, count=count)) for name, count in asked] == [30, 40, 2]


def test_limits_follow_the_machine_and_a_stop_is_half_a_launch():
    small, large = default_limits(GIB // 2, 0.5), default_limits(64 * GIB, 16)
    assert (small.fleets, small.running_jobs, small.launches) == (5, 4096, 4)
    assert (large.fleets, large.running_jobs, large.launches) == (1228, 160_000, 128)
    assert [may_launch(1, stopping, 3) for stopping in (2, 3)] == [True, False]
    assert [may_stop(2, stopping, 3) for stopping in (1, 2)] == [True, False]
    assert (may_stop(3, 0, 3), may_launch(0, 6, 3)) == (True, True)
