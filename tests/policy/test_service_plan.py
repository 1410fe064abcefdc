import pytest

from tests.policy.fleets import PORT, candidate, fleet, replica, service_spec, serving, table, version
from warmfleet.policy.actions import AddReplicas, ExplainWait, Expose, OpenVersion, Retire
from warmfleet.policy.rollout import Mix
from warmfleet.policy.service_plan import plan_service

LIVE = version(1, "LIVE")
OLD = [serving(1, of=1), serving(2, of=1)]
READY_NEW = [replica(3, of=2), replica(4, of=2)]
BLUE_GREEN = version(2, open=False)
SURGE_ONE = version(2, spec=service_spec(update={"max_surge": 1}))
REPLACED = "Version 2 replaces it."
MOVED = "Traffic moved to version 2."

CASES = {
    "a new service launches its target": (fleet([version(1)]), [AddReplicas(1, Mix(2))]),
    "a replica is exposed once it is ready": (
        fleet([version(1)], [replica(1, of=1), replica(2, of=1, status="STARTING")]),
        [Expose(1)],
    ),
    "a settled service needs nothing": (fleet([LIVE], OLD), []),
    "a smaller target retires the newest": (fleet([LIVE], OLD, target=1), [Retire(2, "The service needs only 1.")]),
    "rolling: every new replica starts at once by default": (fleet([LIVE, version(2)], OLD), [AddReplicas(2, Mix(2))]),
    "rolling: the surge limits the launches": (fleet([LIVE, SURGE_ONE], OLD), [AddReplicas(2, Mix(1))]),
    "rolling: an old replica goes when a new one is ready": (
        fleet([LIVE, SURGE_ONE], [*OLD, replica(3, of=2)]),
        [Expose(3), Retire(2, REPLACED)],
    ),
    "rolling: a replica that is still stopping uses up the surge": (
        fleet([LIVE, SURGE_ONE], [OLD[0], serving(2, of=1, status="SHUTTING_DOWN"), serving(3, of=2)]),
        [],
    ),
    "rolling: a replica retired in this very step uses up the surge": (
        fleet([LIVE, version(2, "SUPERSEDED"), SURGE_ONE._replace(number=3, template="3")], [*OLD, replica(3, of=2)]),
        [Retire(3, "Its version is no longer wanted.")],
    ),
    "rolling: max_unavailable stops an old replica first": (
        fleet([LIVE, version(2, spec=service_spec(update={"max_surge": 0, "max_unavailable": 1}))], OLD),
        [Retire(2, REPLACED)],
    ),
    "blue-green: the new version is staged at the live size": (
        fleet([LIVE, BLUE_GREEN], OLD),
        [AddReplicas(2, Mix(2))],
    ),
    "blue-green: a part of it gets no traffic": (
        fleet([LIVE, BLUE_GREEN], [*OLD, replica(3, of=2), replica(4, of=2, status="STARTING")]),
        [],
    ),
    "blue-green: all traffic moves in one step": (
        fleet([LIVE, BLUE_GREEN], OLD + READY_NEW),
        [OpenVersion(2), Retire(1, MOVED), Retire(2, MOVED), Expose(3), Expose(4)],
    ),
    "blue-green: the live version is repaired meanwhile": (
        fleet([LIVE, BLUE_GREEN], OLD[:1]),
        [AddReplicas(2, Mix(2)), AddReplicas(1, Mix(1))],
    ),
    "blue-green: the same template opens at once and replaces nothing": (
        fleet([LIVE, version(2, template=1, open=False)], OLD),
        [OpenVersion(2)],
    ),
    "gated: a ready candidate gets no traffic": (fleet([LIVE, candidate(2, "CANDIDATE")], OLD + READY_NEW), []),
    "gated: a promotion moves the traffic": (
        fleet([LIVE, version(2, gated=True)], OLD + READY_NEW),
        [OpenVersion(2), Retire(1, MOVED), Retire(2, MOVED), Expose(3), Expose(4)],
    ),
    "gated: a service at zero still gets a replica to preview": (
        fleet([LIVE, candidate(2, spec=service_spec(0, 2))], target=0),
        [AddReplicas(2, Mix(1))],
    ),
    "gated: so does a candidate that shares the live replicas": (
        fleet([LIVE, candidate(2, template=1)], target=0),
        [AddReplicas(1, Mix(1))],
    ),
    "gated: a sleeping service keeps no candidate running": (
        fleet([LIVE, candidate(2, "CANDIDATE")], READY_NEW[:1], target=0, asleep=True),
        [Retire(3, "The candidate needs fewer replicas.")],
    ),
    "gated: with no live version, only what never served is retired": (
        fleet([version(1, "SUPERSEDED"), candidate(2)], [OLD[0], replica(2, of=1, status="STARTING"), *READY_NEW]),
        [Retire(2, "Its version was superseded.")],
    ),
}


@pytest.mark.parametrize(("snapshot", "actions"), **table(CASES))
def test_the_next_step(snapshot, actions):
    assert plan_service(snapshot) == actions


def test_a_replica_that_holds_the_port_stops_before_its_successor_starts():
    retire, wait = plan_service(fleet([LIVE, version(2)], [serving(1, of=1, held_port=PORT)], target=1))
    assert (type(retire), retire.replica, "$WARMFLEET_PORT" in retire.reason) == (Retire, 1, True)
    assert wait == ExplainWait("Replica 1 is stopping first, as it holds port 80 on this machine.")


WAITS = {
    "a staged version": (BLUE_GREEN, True, "spare capacity beside the live one"),
    "a rolling update": (version(2), True, "max_unavailable to let it stop an old replica first."),
    "a rolling update with no surge": (version(2, spec=service_spec(update={"max_surge": 0})), False, "or max_surge"),
}


@pytest.mark.parametrize(("update", "launched", "advice"), **table(WAITS))
def test_an_update_that_waits_for_capacity_says_what_would_help(update, launched, advice):
    waiting = [replica(number, of=2, status="PROVISIONING", no_capacity_since=1) for number in (3, 4) if launched]
    [action] = plan_service(fleet([LIVE, update], OLD + waiting))
    assert advice in action.reason
