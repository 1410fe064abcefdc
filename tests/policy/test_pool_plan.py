import pytest

from tests.policy.fleets import fleet, pool_spec, replica, table, version
from warmfleet.model.records import Shape
from warmfleet.policy.actions import AddReplicas, Cordon, Retire
from warmfleet.policy.autoscaling import PoolLoad
from warmfleet.policy.demand import Demand, Need
from warmfleet.policy.pool_plan import plan_pool
from warmfleet.policy.rollout import Mix

LIVE = version(1, "LIVE", pool_spec(1, 2))
NEXT = version(2, spec=pool_spec(1, 2))
SMALL, LARGE = Shape(cpus=1, memory_gib=4), Shape(cpus=8, memory_gib=32)
FOUR_CPUS = Demand((Need(cpus=4),))
NONE_CORDONED = Cordon(frozenset())
MAKES_ROOM = "It makes room for a worker that has 4 CPUs."


def worker(number, jobs=0, shape=SMALL, of=1):
    return replica(number, of, jobs=jobs, shape=shape)


SIZES = {
    "it launches what is missing": (fleet([LIVE], [worker(1)]), [NONE_CORDONED, AddReplicas(1, Mix(1))]),
    "an idle worker goes before a busy one": (
        fleet([LIVE], [worker(1), worker(2, jobs=1)], target=1),
        [NONE_CORDONED, Retire(1, "The pool needs only 1.")],
    ),
    "a busy worker too many is only cordoned": (
        fleet([LIVE], [worker(1, jobs=1), worker(2, jobs=1)], target=1),
        [Cordon(frozenset({2}))],
    ),
    "an update launches its whole size beside the old workers": (
        fleet([LIVE, NEXT], [worker(1), worker(2, jobs=1)]),
        [NONE_CORDONED, AddReplicas(2, Mix(2))],
    ),
}


@pytest.mark.parametrize(("snapshot", "actions"), **table(SIZES))
def test_the_next_step(snapshot, actions):
    assert plan_pool(snapshot, PoolLoad(), {0: SMALL}) == actions


MISFITS = {
    "a new worker is of the size that the job needs": ([worker(1)], 2, [AddReplicas(1, Mix(1), frozenset({1}))]),
    "an idle worker makes room": ([worker(1)], 1, [Retire(1, MAKES_ROOM)]),
    "a busy worker stays while the pool may grow": ([worker(1, jobs=1)], 1, []),
    "the least busy worker makes room at the maximum": (
        [worker(1, jobs=2), worker(2, jobs=1)],
        2,
        [Retire(2, MAKES_ROOM)],
    ),
    "a worker that fits is enough": ([worker(1), worker(2, jobs=1, shape=LARGE)], 2, []),
    "so is one that is still starting": ([worker(1), replica(2, of=1, status="STARTING", alternative=1)], 2, []),
}


@pytest.mark.parametrize(("workers", "target", "actions"), **table(MISFITS))
def test_a_job_that_fits_only_another_alternative(workers, target, actions):
    load = PoolLoad(1, (FOUR_CPUS,), {FOUR_CPUS: 1})
    assert plan_pool(fleet([LIVE], workers, target), load, {0: SMALL, 1: LARGE}) == [NONE_CORDONED, *actions]


def outdated(number, jobs=0):
    return replica(number, 1, jobs=jobs, shape=SMALL, outdated=True)


NEW_FEATURE = Demand(needs_current_agent=True)
TOO_OLD = "A waiting job needs a newer agent."
OLD_AGENTS = {
    "they stay for jobs that they can run": ([outdated(1), outdated(2)], {Demand(): 5}, [NONE_CORDONED]),
    "one job replaces one idle worker": (
        [outdated(1, jobs=1), outdated(2), outdated(3)],
        {NEW_FEATURE: 1},
        [NONE_CORDONED, Retire(2, TOO_OLD)],
    ),
    "a busy worker finishes its job, and gets no other": (
        [outdated(1, jobs=1), outdated(2)],
        {NEW_FEATURE: 5},
        [Cordon(frozenset({1})), Retire(2, TOO_OLD)],
    ),
    "a replacement that is starting is enough": (
        [outdated(1), replica(2, of=1, status="STARTING")],
        {NEW_FEATURE: 1},
        [NONE_CORDONED],
    ),
}


@pytest.mark.parametrize(("workers", "waiting", "actions"), **table(OLD_AGENTS))
def test_workers_with_the_agent_of_an_earlier_release(workers, waiting, actions):
    load = PoolLoad(sum(waiting.values()), tuple(waiting), waiting)
    assert plan_pool(fleet([LIVE], workers, len(workers)), load, {0: SMALL}) == actions
