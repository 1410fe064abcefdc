"""Work out what a pod's status means for its replica or its balancer, in words that say what to do."""

from datetime import datetime
from typing import Any

from warmfleet.backends import bootstrap
from warmfleet.backends.base import Observation
from warmfleet.backends.endpoints import BalancerObservation
from warmfleet.backends.kubernetes.manifests import SPOT_LABEL
from warmfleet.backends.kubernetes.pod_config import CONTAINER

Object = dict[str, Any]

_PERMANENT_IMAGE_ERRORS = ("InvalidImageName", "ErrImageNeverPull")
_IMAGE_ERRORS = (
    "ErrImagePull",
    "ImagePullBackOff",
    "ImageInspectError",
    "RegistryUnavailable",
    *_PERMANENT_IMAGE_ERRORS,
)
_ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")


def parse_time(text: str) -> float:
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()


def has_finished(pod: Object) -> bool:
    """Return whether all the pod's containers are known to have stopped for good."""
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def is_being_created(pod: Object) -> bool:
    return bool(pod["spec"].get("nodeName")) and pod.get("status", {}).get("phase") == "Pending"


def node_is_lost(pod: Object) -> bool:
    """Return whether the pod's node has stopped answering. The pod must tell, as a namespaced Role cannot see nodes.

    When a kubelet falls silent, the control plane clears Ready and leaves the rest as the kubelet last wrote it.
    """
    if has_finished(pod):
        return False
    ready, containers_ready = (_condition(pod, kind).get("status") for kind in ("Ready", "ContainersReady"))
    cleared = ready == "False" and containers_ready == "True" and not pod["spec"].get("readinessGates")
    return cleared or pod.get("status", {}).get("phase") == "Unknown"


def lost_node_reason(pod: Object) -> str:
    node = pod["spec"].get("nodeName")
    return (
        f"The node {node} does not answer, so its pod {pod['metadata']['name']} may still be running. "
        f"Bring the node back, or make sure that it is off and run `kubectl delete node {node}`."
    )


def observe(pod: Object, now: float, start_error_seconds: float, *, deleted: bool = False) -> Observation:
    """Return the state of the pod's replica. A failure to start is final once it has lasted `start_error_seconds`."""
    if not deleted and node_is_lost(pod):
        return Observation("unreachable", lost_node_reason(pod))
    if ending := _removal(pod, deleted) or _failure(pod):
        return ending
    host = pod.get("status", {}).get("podIP")
    if "running" in _main_state(pod):
        return Observation("running", host=host)
    if gates := ", ".join(gate["name"] for gate in pod["spec"].get("schedulingGates", ())):
        reason = f"The pod waits to be admitted, at the scheduling gate {gates}."
        return Observation("starting", reason, no_capacity=True, capacity_coming=True)
    scheduled = _condition(pod, "PodScheduled")
    if scheduled.get("status") == "False":
        return Observation("starting", _unscheduled_reason(pod, scheduled), no_capacity=True)
    for container in _containers(pod):
        waiting = container.get("state", {}).get("waiting", {})
        if waiting.get("reason") not in (None, *_ORDINARY_WAITS):
            # A registry may be down for a moment, or a Secret about to be made.
            given_up = waiting["reason"] in _PERMANENT_IMAGE_ERRORS or now - _started(pod, now) >= start_error_seconds
            return Observation("ended" if given_up else "starting", _waiting_reason(container, waiting))
    return Observation("starting", host=host)


def observe_balancer(pod: Object, *, current: bool) -> BalancerObservation:
    state, leaving = _main_state(pod), "deletionTimestamp" in pod["metadata"]
    if "terminated" in state or has_finished(pod):
        ended = state.get("terminated", {})
        last_line = ended.get("message", "").strip().rpartition("\n")[2]
        cause = pod["status"].get("message") or last_line or f"{ended.get('reason')}, code {ended.get('exitCode')}"
        return BalancerObservation("ended", leaving=leaving, reason=f"It ended: {_sentence(cause)}")
    if "running" in state:
        return BalancerObservation("running", _condition(pod, "Ready").get("status") == "True", leaving, current)
    reason, waiting, scheduled = None, state.get("waiting", {}), _condition(pod, "PodScheduled")
    if scheduled.get("status") == "False":
        reason = _unscheduled_reason(pod, scheduled)
    elif waiting.get("reason") not in (None, *_ORDINARY_WAITS):
        fix = "Check the settings kubernetes.balancer_image and image_pull_secrets."
        reason = f"It cannot start: {_sentence(waiting.get('message') or waiting['reason'])}"
        reason += f" {fix}" * (waiting["reason"] in _IMAGE_ERRORS)
    return BalancerObservation("starting", False, leaving, current, reason)


def _removal(pod: Object, deleted: bool) -> Observation | None:
    status = pod.get("status", {})
    disruption = _condition(pod, "DisruptionTarget")
    disrupted = disruption.get("status") == "True"
    leaving = deleted or "deletionTimestamp" in pod["metadata"]
    if status.get("reason") == "Evicted" or (disrupted and (leaving or has_finished(pod))):
        # A pod that outgrew its own limits is evicted without that condition, and would do so again.
        cause = status.get("message") or disruption.get("message") or disruption.get("reason", "")
        return Observation("ended", f"The pod was evicted: {_sentence(cause)}", preempted=disrupted)
    if leaving:
        spot = pod["metadata"].get("labels", {}).get(SPOT_LABEL) == "true"
        return Observation("ended", "The pod was deleted.", preempted=spot)
    return None


def _failure(pod: Object) -> Observation | None:
    status = pod.get("status", {})
    for container in _containers(pod):
        ended = container.get("state", {}).get("terminated")
        if ended and (container["name"] == CONTAINER or (ended.get("exitCode") and has_finished(pod))):
            log_tail = ended.get("message", "")
            if status.get("message"):
                return Observation("ended", _sentence(status["message"]), log_tail=log_tail)
            if _was_killed(ended) and len(pod["spec"]["containers"]) == 1 and not has_finished(pod):
                # The kubelet names an eviction or a shutdown only with the pod's last phase, which is about to come.
                return None
            if container["name"] == CONTAINER and (cause := _memory_reason(pod, ended)):
                return Observation("ended", cause, log_tail=log_tail, out_of_memory=True)
            return Observation("ended", _exit_reason(container, ended), log_tail=log_tail)
    if has_finished(pod):
        return Observation("ended", f"The pod ended: {_sentence(status.get('message') or status['phase'])}")
    return None


def _was_killed(ended: Object) -> bool:
    return ended.get("exitCode") == 137 and ended.get("reason") == "Error"


def _memory_reason(pod: Object, ended: Object) -> str | None:
    """Return the reason if the main container ran out of memory. On cgroup v2, one process can cause that."""
    # A memory limit too small for the runtime itself shows as a failure to start.
    certain = ended.get("reason") == "OOMKilled" or "OOM-killed" in ended.get("message", "")
    # The runtime often misses the kernel's notice, and nothing inside a container can kill its first process.
    if not (certain or _was_killed(ended)):
        return None
    limit = pod["spec"]["containers"][0].get("resources", {}).get("limits", {}).get("memory")
    cause = "ran out of memory" if certain else "was killed, most likely because it ran out of memory"
    return f"The pod {cause}{f' at its limit of {limit}' if limit else ''}. Raise resources.memory."


def _exit_reason(container: Object, ended: Object) -> str:
    output = ended.get("message", "")
    if container["name"] != CONTAINER:
        return f"The pod's container {container['name']} exited with code {ended['exitCode']}. Check pod_config."
    if '"bash": executable file not found' in output:
        return "The image has no bash. Set resources.image_id to one with Python 3.9 or newer and bash."
    if ended.get("reason") in ("StartError", "ContainerCannotRun"):
        return f"The pod's container could not start: {_sentence(output)}"
    return bootstrap.failure_reason(output) or f"The pod's agent exited with code {ended.get('exitCode')}."


def _unscheduled_reason(pod: Object, condition: Object) -> str:
    message = condition.get("message") or condition.get("reason", "")
    # What follows is the scheduler's account of its attempt at preemption.
    message = message.partition(" preemption:")[0].partition(" no new claims")[0]
    selector = _wanted_labels(pod["spec"])
    wanted = f"a node labelled {selector}" if selector else "nodes"
    fix = "Check `volumes`." if "persistentvolumeclaim" in message.lower() else f"Ask for less, or add {wanted}."
    return f"No node can take the pod: {_sentence(message)} {fix}"


def _wanted_labels(pod_spec: Object) -> str:
    """Describe the labels that a pod asks of its node. Each term of its affinity is an alternative."""
    selector = [f"{key}={value}" for key, value in pod_spec.get("nodeSelector", {}).items()]
    affinity = pod_spec.get("affinity", {}).get("nodeAffinity", {})
    alternatives = []
    for term in affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms") or [{}]:
        rules = [rule for rule in term.get("matchExpressions", ()) if rule["operator"] == "In"]
        alternatives.append(", ".join([*selector, *(f"{rule['key']}={'|'.join(rule['values'])}" for rule in rules)]))
    return " or ".join(dict.fromkeys(filter(None, alternatives)))


def _waiting_reason(container: Object, waiting: Object) -> str:
    cause = _sentence(waiting.get("message") or waiting["reason"])
    if waiting["reason"] in _IMAGE_ERRORS:
        return (
            f"Cannot pull the image {container.get('image')}: {cause} "
            "Check resources.image_id and the setting kubernetes.image_pull_secrets."
        )
    return f"The pod's container {container['name']} cannot start: {cause}"


def _containers(pod: Object) -> list[Object]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _main_state(pod: Object) -> Object:
    return next((found.get("state", {}) for found in _containers(pod) if found["name"] == CONTAINER), {})


def _condition(pod: Object, kind: str) -> Object:
    return next((found for found in pod.get("status", {}).get("conditions", ()) if found["type"] == kind), {})


def _started(pod: Object, otherwise: float) -> float:
    text = pod.get("status", {}).get("startTime")
    return parse_time(text) if text else otherwise


def _sentence(text: str) -> str:
    return " ".join(text.split()).rstrip(".") + "."
