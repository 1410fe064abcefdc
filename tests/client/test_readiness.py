import pytest

from tests.client.samples import fleet, replica, version
from warmfleet.client import is_gone, is_ready, is_registered
from warmfleet.client.waiting.log_cursor import LogCursor, Next
from warmfleet.client.waiting.readiness import replica_to_quote
from warmfleet.model.errors import FleetFailedError
from warmfleet.model.views import LogPage


def updating(second, **changes):
    return fleet(**{"version": 2, "live_version": 1, "versions": [version(1, "LIVE"), version(2, second)]} | changes)


@pytest.mark.parametrize(
    ("state", "number", "ready"),
    [
        (fleet(), None, True),
        (fleet(registered=False, status="CONTROLLER_INIT"), None, False),
        (fleet(ready=False, status="REPLICA_INIT"), 1, False),
        (fleet(status="NO_REPLICA", min_replicas=0, ready_replicas=0), 1, True),
        (updating("ROLLING_OUT", ready=False, active_versions=[1, 2]), 2, False),
        (updating("CANDIDATE"), 2, True),
        (updating("ROLLING_OUT", ready=False, active_versions=[1]), 1, True),
        (updating("ROLLING_OUT", ready=False), 1, False),
        (updating("FAILED", version=1), None, True),
        (fleet(version=40, versions=[version(40, "LIVE")]), 3, True),
    ],
)
def test_readiness(state, number, ready):
    assert is_ready(state, number) is ready


@pytest.mark.parametrize(
    ("status", "words"), [("FAILED", "failed"), ("SUPERSEDED", "was superseded"), ("DISCARDED", "was discarded")]
)
def test_a_version_that_never_goes_live_fails_its_waiter_although_the_fleet_is_ready(status, words):
    state = fleet(versions=[version(1, "LIVE"), version(2, status, reason="exit code 3", log_tail="boom\n")])
    with pytest.raises(FleetFailedError, match=f"Version 2 of service 'api' {words}.*exit code 3.\n.*\nboom"):
        is_ready(state, 2)


@pytest.mark.parametrize("judge", [is_ready, is_registered])
@pytest.mark.parametrize(
    "changes", [{"status": "FAILED"}, {"status": "CONTROLLER_FAILED"}, {"status": "SHUTTING_DOWN", "removing": True}]
)
def test_a_failed_or_leaving_fleet_ends_the_wait(judge, changes):
    with pytest.raises(FleetFailedError, match="the cause"):
        judge(fleet(registered=False, ready=False, reason="the cause", **changes))


def test_a_removal_is_over_when_the_fleet_is_not_found_or_cannot_be_stopped():
    assert is_gone(None)
    assert not is_gone(fleet(status="SHUTTING_DOWN", removing=True))
    with pytest.raises(FleetFailedError, match=r"no route to the node.*purge"):
        is_gone(fleet(status="FAILED_CLEANUP", reason="no route to the node"))


def test_the_log_to_show_is_that_of_a_replica_of_the_newest_version_that_is_not_ready():
    replicas = [replica(1, status="NOT_READY"), replica(2, version=2, status="STARTING"), replica(3, version=2)]
    assert replica_to_quote(fleet(replicas=replicas)) == 2
    assert replica_to_quote(fleet()) is None


@pytest.mark.parametrize(
    ("page", "step", "position"),
    [
        ({"size": 9}, Next.READ, (1, 2)),
        ({}, Next.AWAIT_TEXT, (1, 2)),
        ({"text": "", "size": 3}, Next.AWAIT_TEXT, (1, 2)),  # half a character
        ({"complete": True}, Next.AWAIT_ATTEMPT, (1, 2)),
        ({"complete": True, "attempts": 2, "job_ended": True}, Next.READ, (2, 0)),
        ({"complete": True, "job_ended": True}, Next.STOP, (1, 2)),
        ({"complete": True, "job_ended": True, "attempts": 0}, Next.STOP, (1, 2)),
    ],
)
def test_a_log_is_followed_from_attempt_to_attempt(page, step, position):
    usual = {"text": "ab", "offset": 0, "next_offset": 2, "size": 2, "complete": False, "attempt": 1, "attempts": 1}
    cursor = LogCursor()
    assert cursor.advance(LogPage(**usual | page)) is step
    assert (cursor.attempt, cursor.offset) == position
