import pytest

from tests.policy.fleets import fleet, pool_spec, service_spec, table, version
from warmfleet.model.records import Shape
from warmfleet.policy.actions import NoteActivity, SetTarget, WakeAt
from warmfleet.policy.autoscaling import Load, PoolLoad
from warmfleet.policy.demand import Demand
from warmfleet.policy.sizing import Activity, plan_pool_size, plan_service_size

NOW = 1000
POOL = version(1, "LIVE", pool_spec(0, 5))
THREE_JOBS = PoolLoad(jobs=3, queued=(Demand(),), waiting={Demand(): 3})
RECENT, IDLE = Activity(None, active_at=990, idle_seconds=100), Activity(None, active_at=900, idle_seconds=100)


def outcome(actions):
    """Return the target, whether it is asleep, whether its idle timeout starts again, and when to plan again."""
    [size] = [each for each in actions if isinstance(each, SetTarget)]
    again_at = min((each.time for each in actions if isinstance(each, WakeAt)), default=None)
    return size.target, size.asleep, NoteActivity() in actions, again_at


POOLS = {
    "jobs wake it with no delay": (fleet([POOL], target=0, asleep=True), THREE_JOBS, IDLE, (3, False, True, 1100)),
    "it grows after a second": (fleet([POOL], target=1), THREE_JOBS, RECENT, (1, False, True, 1001)),
    "it stays until its idle timeout": (fleet([POOL]), PoolLoad(), RECENT, (2, False, False, 1090)),
    "and then sleeps": (fleet([POOL]), PoolLoad(), IDLE, (0, True, False, None)),
    "a rollout keeps it awake": (fleet([version(1, spec=pool_spec())]), PoolLoad(), IDLE, (2, False, True, 1100)),
    "but not one that only waits for capacity": (
        fleet([version(1, spec=pool_spec(), refused=True)]),
        PoolLoad(),
        IDLE,
        (0, True, False, None),
    ),
    "a run that is due wakes one worker": (
        fleet([POOL], target=0, asleep=True),
        PoolLoad(expects_jobs=True),
        IDLE,
        (1, False, True, 1100),
    ),
    "new bounds apply at once": (fleet([POOL], target=9), PoolLoad(), RECENT, (5, False, False, 1090)),
}


@pytest.mark.parametrize(("snapshot", "load", "activity", "expected"), **table(POOLS))
def test_the_size_of_a_pool(snapshot, load, activity, expected):
    assert outcome(plan_pool_size(snapshot, load, Shape(1, 1), activity, NOW)) == expected


@pytest.mark.parametrize(
    ("load", "expected"), [(Load(), (0, False, False, 1090)), (Load(25, waiting=True), (4, False, True, 1001))]
)
def test_a_service_gets_its_spare_replicas_only_while_it_has_any(load, expected):
    live = version(1, "LIVE", service_spec(0, 5, target_qps_per_replica=10, num_overprovision=1))
    assert outcome(plan_service_size(fleet([live], target=0), load, RECENT, NOW)) == expected
