import math
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from warmfleet.model.records import Shape
from warmfleet.policy.demand import Demand, Need, ceiling_of, copies, demand_of, shape_of, shortfall
from warmfleet.policy.placement import next_placement
from warmfleet.policy.workers import OpenWorkers, Worker
from warmfleet.spec import load_spec

SHAPE = Shape(cpus=4, memory_gib=8, accelerator="L4", devices=2)


@dataclass(eq=False)
class Waiting:
    demand: Demand
    priority: int = 0
    warm_key: str | None = None
    values: tuple[str, ...] = ()
    overtaken: int = 0


def cpus(count, **fields):
    return Waiting(Demand((Need(cpus=count),)), **fields)


def pool(*used):
    board, workers = OpenWorkers(), [Worker(index, SHAPE) for index in range(len(used))]
    for worker, count in zip(workers, used, strict=True):
        worker.accepting = True
        if count:
            worker.take(worker.offer(cpus(count).demand))
        board.update(worker)
    return board, workers


def chosen(waiting, board):
    placement = next_placement(waiting, board)
    return placement and (waiting.index(placement.job), [worker.id for worker, _ in placement.shares])


@pytest.mark.parametrize(
    ("used", "waiting", "expected"),
    [
        ((0, 1, 3), [cpus(1)], (0, [2])),
        ((0, 1, 3), [cpus(2)], (0, [1])),
        ((1, 0, 3), [Waiting(Demand())], (0, [1])),
        ((1, 0), [Waiting(Demand(nodes=2))], None),
        ((0, 1, 0), [Waiting(Demand(nodes=2))], (0, [0, 2])),
        ((1, 2), [cpus(4, priority=1), cpus(1)], (1, [1])),
        ((1,), [cpus(4, priority=1), cpus(1)], None),
        ((1,), [cpus(4), cpus(1)], (1, [0])),
        ((1,), [cpus(4, overtaken=3), cpus(1)], None),
    ],
)
def test_placement(used, waiting, expected):
    assert chosen(waiting, pool(*used)[0]) == expected


def test_a_worker_that_has_the_state_loaded_is_preferred():
    board, workers = pool(*[0] * 40)
    workers[33].warm = ("model",)
    assert chosen([Waiting(Demand(), warm_key="model")], board) == (0, [33])


def test_a_job_that_needs_a_current_agent_neither_gets_nor_holds_an_outdated_worker():
    board, workers = pool(0, 0)
    new_feature, plain = Waiting(Demand(needs_current_agent=True), priority=1), Waiting(Demand())
    workers[0].outdated = True
    assert chosen([new_feature, plain], board) == (0, [1])
    workers[1].outdated = True
    assert chosen([new_feature, plain], board) == (1, [0])


needs = st.builds(
    Need,
    st.sampled_from([0, 0.1, 1, 3]),
    st.sampled_from([0, 1, 5]),
    st.just("L4"),
    st.sampled_from([0, 0.3, 0.5, 1, 2]),
    st.sampled_from([0, 1]),
).filter(lambda need: need.cpus or need.devices or need.slots)


@given(
    st.lists(st.builds(Demand, st.lists(needs, max_size=2).map(tuple), st.integers(1, 2)), max_size=25), st.randoms()
)
def test_no_worker_is_overbooked_and_every_job_gets_its_turn(demands, random):
    board, workers = pool(0, 0)
    waiting, running = [Waiting(demand) for demand in demands], []
    while waiting:
        if placement := next_placement(waiting, board):
            waiting.remove(placement.job)
            running.append(placement.shares)
            assert len({worker for worker, _ in placement.shares}) == placement.job.demand.nodes
            for worker, share in placement.shares:
                worker.take(share)
        else:
            assert running, "nothing runs and nothing can start"
            for worker, share in running.pop(random.randrange(len(running))):
                worker.release(share)
        for worker in workers:
            board.update(worker)
            shares = [share for seats in running for holder, share in seats if holder is worker]
            assert len(shares) == 1 or not any(share.whole for share in shares)
            assert sum(share.cpus for share in shares) <= SHAPE.cpus + 1e-6
            assert sum(share.memory_gib for share in shares) <= SHAPE.memory_gib
            assert all(sum(share.fraction for share in shares if gpu in share.devices) <= 1 + 1e-6 for gpu in (0, 1))


@given(needs)
def test_the_count_that_autoscaling_uses_is_what_really_fits(need):
    worker, placed = Worker(0, SHAPE), 0
    while share := worker.offer(Demand((need,))):
        worker.take(share)
        placed += 1
    assert placed == copies(need, SHAPE)


def resources(**fields):
    return load_spec({"run": "true", "resources": fields}).resources[0]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, Shape(8, 30)),
        ({"cpus": 2, "memory": 4}, Shape(2, 4)),
        ({"cpus": "2+", "memory": "64+"}, Shape(8, 64)),
        ({"cpus": 2, "memory": "4x"}, Shape(2, 8)),
        ({"accelerators": "L4:0.5"}, Shape(8, 30, "L4", 0.5)),
    ],
)
def test_what_a_worker_offers(fields, expected):
    assert shape_of(resources(**fields), cpus=8, memory_gib=30, devices=0) == expected


def test_nothing_is_ruled_out_that_an_unseen_worker_may_have():
    demand = demand_of(load_spec({"run": "true", "resources": {"cpus": 64, "accelerators": "A100:8"}}))
    assert ceiling_of(resources(cpus="2+")).cpus == math.inf
    assert shortfall(demand, [ceiling_of(resources(instance_type="p4d.24xlarge"))], 1) is None
    assert (
        shortfall(demand, [ceiling_of(resources(accelerators="A100:4"))], 1)
        == "it needs A100:8, and a worker has A100:4"
    )


def test_a_call_prefers_its_warm_state_and_then_the_most_of_its_values():
    board, workers = pool(*[0] * 40)
    workers[30].note_values(["a"])
    workers[35].note_values(["a", "b"])
    workers[20].warm = ["model"]

    assert chosen([Waiting(Demand(), warm_key="plain", values=("a", "b"))], board) == (0, [35])
    assert chosen([Waiting(Demand(), warm_key="model", values=("a", "b"))], board) == (0, [20])

    workers[35].note_values(map(str, range(1000)))
    assert chosen([Waiting(Demand(), warm_key="plain", values=("a", "b"))], board) == (0, [30])
