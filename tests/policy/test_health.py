import pytest

from tests.policy.fleets import candidate, fleet, pool_spec, replica, service_spec, serving, table, version
from warmfleet.model.statuses import JobStatus
from warmfleet.policy.actions import (
    ApplyAgain,
    BeginRemoval,
    ClearFailures,
    CountFailure,
    KeepLogTail,
    MarkProven,
    MarkUnlaunchable,
    NoteProgress,
    RefuseJobs,
    Relabel,
    ReturnTo,
    SetLive,
    SetVersionStatus,
    WakeAt,
)
from warmfleet.policy.health import plan_discard, plan_failure, plan_health, plan_no_alternative, plan_replica_failure
from warmfleet.policy.progress import plan_progress

NOW = 1000
LIVE = version(1, "LIVE")
POOL = pool_spec()
DEAD = replica(9, of=1, status="FAILED", created_at=900)
COUNTED = CountFailure(1, 9, JobStatus.FAILED_SETUP)
BUSY = [replica(1, of=1, jobs=1)]


def failed(number, reason="why"):
    return SetVersionStatus(number, "FAILED", reason)


DEATHS = {
    "one that was never ready counts": (fleet([version(1)]), DEAD, [COUNTED]),
    "a failed launch means no resources": (
        fleet([version(1)]),
        replica(9, of=1, status="FAILED_PROVISION"),
        [CountFailure(1, 9, JobStatus.FAILED_NO_RESOURCE)],
    ),
    "a round counts once": (fleet([version(1, failures=1, failed_at=950)]), DEAD, []),
    "a server that dies within a minute counts": (fleet([LIVE]), DEAD._replace(ready_at=NOW - 59), [COUNTED]),
    "one that had settled does not": (fleet([LIVE]), DEAD._replace(ready_at=NOW - 60), []),
    "a worker has settled once it is ready": (fleet([version(1, "LIVE", POOL)]), DEAD._replace(ready_at=NOW), []),
    "a version that is on its way out is not judged": (fleet([version(1, "SUPERSEDED"), version(2)]), DEAD, []),
    "a proven pool with no worker left refuses its waiting jobs": (
        fleet([version(1, "LIVE", POOL, failures=2)]),
        DEAD,
        [COUNTED, RefuseJobs(only_waiting=True)],
    ),
    "but not while one worker is ready": (fleet([version(1, "LIVE", POOL, failures=2)], BUSY), DEAD, [COUNTED]),
}


@pytest.mark.parametrize(("snapshot", "dead", "actions"), **table(DEATHS))
def test_the_death_of_a_replica(snapshot, dead, actions):
    assert plan_replica_failure(snapshot, dead, NOW) == actions


REFUSED = replica(9, of=1, status="FAILED_PROVISION", reason="why", spot=True)
TRIED_AGAIN = [MarkUnlaunchable(1, retry_market="spot"), CountFailure(1, 9, JobStatus.FAILED_NO_RESOURCE)]
REFUSALS = {
    "a new version fails at once": (fleet([version(1)]), [MarkUnlaunchable(1), failed(1)]),
    "a version that has worked tries again": (fleet([LIVE]), TRIED_AGAIN),
    "so does one whose jobs are running": (fleet([version(1, spec=POOL)], BUSY), TRIED_AGAIN),
    "a fleet that is being removed is left alone": (fleet([version(1)], removing="bye"), []),
}


@pytest.mark.parametrize(("snapshot", "actions"), **table(REFUSALS))
def test_no_alternative_can_be_launched(snapshot, actions):
    assert plan_no_alternative(snapshot, REFUSED, NOW) == actions


LAST_TRY = "why That was the last of 3 tries."
WITH_DEADLINE = service_spec(update={"progress_deadline_seconds": 100})
HEALTH = {
    "two failed rounds are borne": (fleet([version(1, failures=2)]), []),
    "the third fails it": (fleet([version(1, failures=3, reason="why")]), [failed(1, LAST_TRY)]),
    "a live version that has worked never fails": (fleet([version(1, "LIVE", failures=99)]), []),
    "running jobs put the failure off": (fleet([version(1, spec=POOL, failures=3)], BUSY), []),
    "unless there is a version to go back to": (
        fleet([version(1, "LIVE", POOL), version(2, spec=POOL, failures=3, reason="why")], BUSY),
        [failed(2, LAST_TRY), ReturnTo(1)],
    ),
    "a one-off job's setup runs once": (
        fleet([version(1, spec=POOL, failures=1, reason="why")], one_off=True),
        [failed(1), RefuseJobs()],
    ),
    "but its launch is tried again": (
        fleet([version(1, spec=POOL, failures=1, job_status=JobStatus.FAILED_NO_RESOURCE)], one_off=True),
        [],
    ),
    "a deadline is waited for": (fleet([version(1, spec=WITH_DEADLINE, progress_at=950)]), [WakeAt(1050)]),
    "progress starts it again": (
        fleet([version(1, spec=WITH_DEADLINE)], [replica(1, of=1)]),
        [NoteProgress(1, ready=1), WakeAt(1100)],
    ),
    "a missed deadline fails it, with the log of the replica that it waited for": (
        fleet([version(1, spec=WITH_DEADLINE, progress_at=900)], [replica(7, of=1, status="STARTING")]),
        [KeepLogTail(1, 7), failed(1, "No further replica was ready within progress_deadline_seconds (100).")],
    ),
}


@pytest.mark.parametrize(("snapshot", "actions"), **table(HEALTH))
def test_when_a_version_fails(snapshot, actions):
    assert plan_health(snapshot, NOW) == actions


AGAIN = ApplyAgain(1, "Going back to the spec of version 1.")
ROLLBACKS = {
    "to the live version": ([LIVE, version(2)], [ReturnTo(1)]),
    "from one that went live untried": (
        [version(1, "RETIRED"), version(2, "LIVE", proven=False)],
        [SetLive(None), AGAIN],
    ),
    "to the rollout that a candidate cut short": ([version(1, "SUPERSEDED"), candidate(2)], [AGAIN]),
    "not to one that never worked": ([version(1, "SUPERSEDED"), version(2)], []),
    "not to a candidate": ([candidate(1, "SUPERSEDED", proven=True), version(2)], []),
    "not to the spec that has just failed": ([version(1, "SUPERSEDED", proven=True), version(2, digest="1")], []),
}


@pytest.mark.parametrize(("versions", "actions"), **table(ROLLBACKS))
def test_where_a_failed_version_goes_back_to(versions, actions):
    assert plan_failure(fleet(versions), "why") == [failed(2), *actions]


DISCARDED = SetVersionStatus(2, "DISCARDED", "why")
DISCARDS = {
    "the live version stays": ([LIVE, candidate(2)], [DISCARDED, ReturnTo(1)]),
    "a rollout that was cut short starts again": ([version(1, "SUPERSEDED"), candidate(2)], [DISCARDED, ApplyAgain(1)]),
    "a failed version is not tried again": ([version(1, "FAILED"), candidate(2)], [DISCARDED, ReturnTo(1)]),
    "a service with no other version goes": (
        [candidate(2, "FAILED")],
        [BeginRemoval("Its only version was discarded. why")],
    ),
}


@pytest.mark.parametrize(("versions", "actions"), **table(DISCARDS))
def test_discarding_a_candidate(versions, actions):
    assert plan_discard(fleet(versions), "why") == actions


NEW = [serving(3, of=2), serving(4, of=2)]
PROVEN = version(2, proven=True)
GOES_LIVE = [SetVersionStatus(1, "RETIRED", "Version 2 took over."), SetLive(2), SetVersionStatus(2, "LIVE", None)]
CRASHING = version(1, "LIVE", failures=1, failed_at=900, crashed=True)
PROGRESS = {
    "a ready replica proves its version": (fleet([LIVE, version(2)], NEW[:1]), [MarkProven(2)]),
    "enough of them make it live": (fleet([LIVE, PROVEN], NEW), GOES_LIVE),
    "but not before the balancer knows": (fleet([LIVE, PROVEN], NEW, balancer_in_sync=False), []),
    "nor while an old replica serves": (fleet([LIVE, PROVEN], [serving(1, of=1), *NEW]), []),
    "an old worker's job does not hold a pool back": (
        fleet([version(1, "LIVE", POOL), version(2, spec=POOL, proven=True)], BUSY + NEW),
        GOES_LIVE,
    ),
    "a gated version stops at candidate": (
        fleet([LIVE, candidate(2, proven=True)], NEW),
        [SetVersionStatus(2, "CANDIDATE", "It waits to be promoted or rolled back.")],
    ),
    "replicas of the same template join the new version": (
        fleet([LIVE, version(2, template=1, proven=True)], [serving(1, of=1), serving(2, of=1)]),
        [Relabel(1, 2), Relabel(2, 2), *GOES_LIVE],
    ),
    "a crashing version must stay up for a minute": (
        fleet([CRASHING], [serving(1, of=1, created_at=901, ready_at=990)]),
        [WakeAt(1050)],
    ),
    "and is then forgiven": (fleet([CRASHING], [serving(1, of=1, created_at=901, ready_at=940)]), [ClearFailures(1)]),
    "a replica from before the failure shows nothing": (fleet([CRASHING], [serving(1, of=1)]), []),
}


@pytest.mark.parametrize(("snapshot", "actions"), **table(PROGRESS))
def test_the_progress_of_a_version(snapshot, actions):
    assert plan_progress(snapshot, NOW) == actions
