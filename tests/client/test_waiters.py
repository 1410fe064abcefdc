"""The waiting logic that both clients drive, with no controller."""

import pytest

from tests.client.samples import fleet, job, replica, version
from warmfleet.client import FleetHandle
from warmfleet.client.deadline import Deadline, Interval
from warmfleet.client.waiting.waiters import FleetWaiter, JobWaiter, WaitState, version_to_await
from warmfleet.model.errors import FleetFailedError, NotFoundError

WAITING, REACHED, OVERDUE = WaitState.WAITING, WaitState.REACHED, WaitState.OVERDUE
HANDLE = FleetHandle.of(fleet())
STARTING = fleet(status="REPLICA_INIT", ready=False, ready_replicas=0)
LEAVING = fleet(status="SHUTTING_DOWN", removing=True)
SUPERSEDED = fleet(version=2, versions=[version(1, "SUPERSEDED"), version(2, "LIVE")])


def waiter_for(view, goal, timeout=None, **options):
    if view.kind in ("service", "pool"):
        return FleetWaiter(HANDLE, goal, Deadline(timeout), **options)
    return JobWaiter(view.id, goal, Deadline(timeout), **options)


@pytest.mark.parametrize(
    ("view", "goal", "in_time", "late"),
    [
        (job(), "ended", WAITING, OVERDUE),
        (job(), "running", WAITING, OVERDUE),
        (job(status="RUNNING"), "ended", WAITING, OVERDUE),
        (job(status="RUNNING"), "running", REACHED, REACHED),
        (job(status="CANCELLING"), "ended", WAITING, OVERDUE),
        (job(status="FAILED"), "ended", REACHED, REACHED),
        (job(status="CANCELLED"), "running", REACHED, REACHED),
        (fleet(registered=False, status="CONTROLLER_INIT"), "registered", WAITING, OVERDUE),
        (STARTING, "registered", REACHED, REACHED),
        (STARTING, "ready", WAITING, OVERDUE),
        (fleet(), "ready", REACHED, REACHED),
        (SUPERSEDED, "ready", REACHED, REACHED),
        (fleet(), "gone", WAITING, OVERDUE),
        (LEAVING, "gone", WAITING, OVERDUE),
    ],
)
def test_the_state_of_a_wait_before_and_after_its_deadline(view, goal, in_time, late):
    assert [waiter_for(view, goal, timeout).observe(view) for timeout in (None, 0)] == [in_time, late]


@pytest.mark.parametrize(
    ("view", "goal", "number", "message"),
    [
        (LEAVING, "registered", None, "being taken down"),
        (LEAVING, "ready", None, "being taken down"),
        (SUPERSEDED, "ready", 1, "superseded"),
        (fleet(status="FAILED_CLEANUP"), "gone", None, "could not be removed"),
    ],
)
def test_a_goal_that_is_out_of_reach_is_a_failure_and_not_a_timeout(view, goal, number, message):
    with pytest.raises(FleetFailedError, match=message):
        waiter_for(view, goal, 0, version=number).observe(view)


def test_only_a_wait_for_removal_is_content_with_finding_nothing():
    missing = NotFoundError("Not here.")
    assert waiter_for(fleet(), "gone").observe_missing(missing) is None
    with pytest.raises(FleetFailedError, match="'api' has been taken down"):
        waiter_for(fleet(), "ready").observe_missing(missing)
    with pytest.raises(NotFoundError, match="Not here"):
        waiter_for(job(), "ended").observe_missing(missing)


@pytest.mark.parametrize(("make", "goal"), [(job, "ended"), (fleet, "ready")])
def test_each_revision_is_reported_once(make, goal):
    seen = []
    waiter = waiter_for(make(), goal, on_change=seen.append)
    for revision in (1, 1, 4, 4, 5):
        waiter.observe(make(revision=revision))
    assert [view.revision for view in seen] == [1, 4, 5]


@pytest.mark.parametrize(
    ("view", "goal", "on_change", "first", "later"),
    [
        (job(), "ended", None, "/v1/jobs/1?wait=9", "/v1/jobs/1?wait=9"),
        (job(), "ended", repr, "/v1/jobs/1", "/v1/jobs/1?wait=9&after=1"),
        (job(), "running", None, "/v1/jobs/1", "/v1/jobs/1?wait=9&after=1"),
        (STARTING, "ready", None, "/v1/fleets/f1", "/v1/fleets/f1?wait=9&after=1"),
    ],
)
def test_a_read_is_held_until_there_is_news_that_the_waiter_needs(view, goal, on_change, first, later):
    waiter = waiter_for(view, goal, on_change=on_change)
    assert waiter.read(9).path == first
    waiter.observe(view)
    assert (waiter.read(9).path, waiter.read(9).controller_id) == (later, "c1")


@pytest.mark.parametrize(
    ("view", "goal", "options", "tail"),
    [
        (job(), "ended", {}, "/v1/jobs/1/logs?tail=20"),
        (job(), "ended", {"quote_log": False}, ""),
        (fleet(log_tail="boom"), "ready", {}, "boom"),
        (fleet(log_tail="boom"), "gone", {}, ""),
        (fleet(replicas=[replica(3)]), "ready", {}, "/v1/fleets/f1/logs?source=replica&replica=3&tail=20"),
        (fleet(), "ready", {}, "/v1/fleets/f1/logs?source=controller&tail=20"),
    ],
)
def test_which_log_a_timeout_quotes(view, goal, options, tail):
    chosen = waiter_for(view, goal, **options).log_tail(view)
    assert getattr(chosen, "path", chosen) == tail


def test_a_timeout_says_where_things_stand():
    error = waiter_for(job(), "ended", 1.5).timeout_error(job(), "last words\n")
    assert str(error) == "Not ended after 1.5 s. Job 1 is PENDING.\nThe log ends with:\nlast words"
    error = waiter_for(STARTING, "ready", headline="Too late.").timeout_error(STARTING)
    assert str(error) == "Too late. The service 'api' is REPLICA_INIT, with 0 of 1 ready."


def test_only_an_item_of_a_batch_is_polled():
    waiter = waiter_for(job(), "ended")
    assert (waiter.feed_timeout(job()), waiter.feed_timeout(job(parent_id=7))) == (None, 1)


@pytest.mark.parametrize(
    ("reference", "asked", "applied", "awaited"),
    [
        ("api", None, None, None),
        ("api", None, 2, 2),
        ("api", 1, 2, 1),
        (fleet(version=3), None, None, 3),
        (fleet(version=3), None, 2, 3),
        (fleet(version=3), None, 4, 4),
        (HANDLE.to_json() | {"version": None}, None, None, None),
    ],
)
def test_which_version_is_awaited(reference, asked, applied, awaited):
    assert version_to_await(reference, asked, applied) == awaited


@pytest.mark.parametrize(("seconds", "due"), [(600, [True, False]), (None, [False, False]), (0, [False, False])])
def test_an_interval_is_due_at_once_and_then_waits(seconds, due):
    interval = Interval(seconds)
    assert [interval.due(), interval.due()] == due
