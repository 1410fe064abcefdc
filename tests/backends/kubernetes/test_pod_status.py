"""States that a one-node cluster cannot be brought into quickly. `test_on_a_cluster.py` has the rest."""

import pytest

from warmfleet.backends.kubernetes.pod_status import observe

STARTED = 1_700_000_000
RUNNING = {"running": {}}
DISRUPTED = {"type": "DisruptionTarget", "status": "True", "message": "to make room for a pod of higher priority"}
CLEARED = [{"type": "Ready", "status": "False"}, {"type": "ContainersReady", "status": "True"}]


def pod(phase, state=None, leaving=False, spec=None, **status):
    return {
        "metadata": {"name": "pod", **({"deletionTimestamp": "any"} if leaving else {})},
        "spec": {"nodeName": "node7", "containers": [{"name": "warmfleet"}], **(spec or {})},
        "status": {
            "phase": phase,
            "startTime": "2023-11-14T22:13:20Z",
            "containerStatuses": [{"name": "warmfleet", "image": "a:1", "state": state}] if state else [],
            **status,
        },
    }


def exited(code, reason="Error", message=""):
    return {"terminated": {"exitCode": code, "reason": reason, "message": message}}


@pytest.mark.parametrize(
    ("found", "state", "words", "preempted"),
    [
        (pod("Failed", reason="Evicted", message="Low on memory.", conditions=[DISRUPTED]), "ended", "Low on", True),
        (pod("Failed", reason="Evicted", message="emptyDir exceeds the limit"), "ended", "exceeds the limit", False),
        (pod("Running", RUNNING, leaving=True, conditions=[DISRUPTED]), "ended", "higher priority", True),
        (pod("Running", RUNNING, conditions=[DISRUPTED]), "running", "", False),
        (pod("Running", RUNNING, leaving=True, conditions=[*CLEARED, DISRUPTED]), "unreachable", "node7", False),
        (pod("Unknown"), "unreachable", "node7", False),
        (pod("Running", RUNNING, conditions=CLEARED, spec={"readinessGates": [{}]}), "running", "", False),
        (pod("Failed", exited(137, "OOMKilled")), "ended", "The pod ran out of memory", False),
        (pod("Failed", exited(137)), "ended", "most likely because it ran out of memory", False),
        (pod("Failed", exited(137), message="The node is shutting down"), "ended", "shutting down", False),
        (pod("Running", exited(137)), "starting", "", False),
        (pod("Running", exited(137), spec={"containers": [{}, {}]}), "ended", "it ran out of memory", False),
        (pod("Running", exited(0, "Completed")), "ended", "exited with code 0", False),
        (pod("Failed", reason="OutOfcpu", message="Node didn't have enough"), "ended", "didn't have enough", False),
        (pod("Failed", initContainerStatuses=[{"name": "seed", "state": exited(3)}]), "ended", "seed exited", False),
        (pod("Pending", {"waiting": {"reason": "InvalidImageName"}}), "ended", "Cannot pull the image a:1", False),
    ],
)
def test_a_status_becomes_a_state_and_a_reason(found, state, words, preempted):
    seen = observe(found, STARTED, 120)
    assert (seen.state, seen.preempted) == (state, preempted)
    assert words in (seen.reason or "")
    assert seen.out_of_memory == ("ran out of memory" in words)


def test_a_failing_pull_gets_some_time():
    found = pod("Pending", {"waiting": {"reason": "ImagePullBackOff", "message": "Back-off"}})
    assert [observe(found, STARTED + age, 120).state for age in (119, 120)] == ["starting", "ended"]


def test_the_last_output_is_passed_on():
    seen = observe(pod("Failed", exited(1, message="noise\nwarmfleet: Cannot fetch the agent.\n")), STARTED, 120)
    assert seen.reason == "Cannot fetch the agent."
    assert seen.log_tail.startswith("noise")
