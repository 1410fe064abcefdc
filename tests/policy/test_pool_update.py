import pytest

from tests.policy.fleets import fleet, pool_spec, replica, table, version
from warmfleet.policy.actions import Retire, WakeAt
from warmfleet.policy.pool_update import plan_old_workers

NOW = 100
LIVE, NEXT = version(1, "LIVE", pool_spec()), version(2, spec=pool_spec())
REFUSED = NEXT._replace(refused=True)
OLD = [replica(1, of=1), replica(2, of=1), replica(3, of=1, jobs=1)]
REPLACED = [Retire(1, "Version 2 replaces it."), Retire(2, "Version 2 replaces it.")]
MAKES_ROOM = [Retire(2, "Version 2 needs its capacity.")]


def new(status, **fields):
    return replica(4, of=2, status=status, **fields)


CASES = {
    "they stay while the new version starts": (fleet([LIVE, NEXT], [*OLD, new("STARTING")]), []),
    "and between its tries": (fleet([LIVE, NEXT], OLD), []),
    "the idle go once it has a ready worker": (fleet([LIVE, NEXT], [*OLD, new("READY")]), REPLACED),
    "or if the pool needs no worker": (fleet([LIVE, NEXT], OLD, target=0), REPLACED),
    "those of a version that never worked go at once": (
        fleet([LIVE, NEXT._replace(status="SUPERSEDED"), version(3, spec=pool_spec())], [*OLD, new("STARTING")]),
        [Retire(4, "Version 3 replaces it.")],
    ),
    "one makes room after a refusal": (fleet([LIVE, REFUSED], [*OLD, new("FAILED_PROVISION")]), MAKES_ROOM),
    "but not while room is being freed": (fleet([LIVE, REFUSED], [*OLD, replica(5, 1, "SHUTTING_DOWN")]), []),
    "nor if one new worker has found room": (fleet([LIVE, REFUSED], [*OLD, new("STARTING")]), []),
    "a stop that is stuck frees nothing": (fleet([LIVE, REFUSED], [*OLD, replica(5, 1, "FAILED_CLEANUP")]), MAKES_ROOM),
    "a cluster gets time to find room": (
        fleet([LIVE, NEXT], [*OLD, new("PROVISIONING", no_capacity_since=95)]),
        [WakeAt(105)],
    ),
    "and then one makes room": (fleet([LIVE, NEXT], [*OLD, new("PROVISIONING", no_capacity_since=90)]), MAKES_ROOM),
}


@pytest.mark.parametrize(("snapshot", "actions"), **table(CASES))
def test_the_old_workers_of_an_update(snapshot, actions):
    assert plan_old_workers(snapshot, NOW) == actions
