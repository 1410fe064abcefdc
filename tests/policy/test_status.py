import pytest

from tests.policy.fleets import fleet, pool_spec, replica, serving, table, version
from warmfleet.policy.actions import SetReady, SetStatus
from warmfleet.policy.status import plan_status

LIVE, BOTH = version(1, "LIVE"), [serving(1, of=1), serving(2, of=1)]
STATUSES = {
    "ready": (fleet([LIVE], BOTH), True, "READY", None),
    "not before the balancer knows": (
        fleet([LIVE], BOTH, balancer_in_sync=False),
        False,
        "REPLICA_INIT",
        "2 of 2 replicas of version 1 are ready. Traffic is moving to them.",
    ),
    "but it stays so through later changes": (
        fleet([LIVE], BOTH, balancer_in_sync=False, was_ready=True),
        True,
        "READY",
        None,
    ),
    "starting": (
        fleet([version(1, spec=pool_spec())], [replica(1, of=1, status="STARTING", reason="pip")]),
        False,
        "REPLICA_INIT",
        "0 of 2 workers of version 1 are ready. Worker 1 is STARTING. pip",
    ),
    "asleep": (
        fleet([LIVE], target=0, asleep=True),
        True,
        "NO_REPLICA",
        "Asleep after its idle timeout; it wakes on the next request.",
    ),
    "rolled back": (
        fleet([LIVE, version(2, "FAILED", reason="why")], BOTH, wanted=1),
        True,
        "READY",
        "Version 2 failed and was rolled back: why",
    ),
    "stuck in its removal": (
        fleet([LIVE], [replica(1, of=1, status="FAILED_CLEANUP", reason="why")], removing="bye"),
        False,
        "FAILED_CLEANUP",
        "Replica 1: why",
    ),
}


@pytest.mark.parametrize(("snapshot", "ready", "status", "reason"), **table(STATUSES))
def test_the_status_of_a_fleet(snapshot, ready, status, reason):
    assert plan_status(snapshot) == [SetReady(ready), SetStatus(status, reason)]
