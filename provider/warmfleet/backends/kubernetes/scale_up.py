"""Find out from events whether Cluster Autoscaler or Karpenter is adding a node for a pod."""

import dataclasses
import time
from collections.abc import Mapping

from warmfleet.backends.base import BackendUnreachableError, Observation
from warmfleet.backends.kubernetes.api import Object, RefusedError
from warmfleet.backends.kubernetes.pod_status import parse_time
from warmfleet.backends.kubernetes.watch import PodWatch

_BEGUN = ("TriggeredScaleUp", "Nominated")
# A field selector has no "or", so it names the frequent events to leave out.
_ROUTINE = ("Scheduled", "Pulling", "Pulled", "Created", "Started", "Killing")
_SELECTORS = {"fieldSelector": ",".join(["involvedObject.kind=Pod", *(f"reason!={reason}" for reason in _ROUTINE)])}


async def note_scale_ups(
    watch: PodWatch, pods: Mapping[str, Object], found: Mapping[str, Observation], limit_seconds: float
) -> dict[str, Observation]:
    """Return a new observation for each unscheduled pod whose node is on its way."""
    waiting = {name: seen for name, seen in found.items() if seen.no_capacity and not seen.capacity_coming}
    if not waiting or not limit_seconds:
        return {}
    try:
        events, _ = await watch.api.list(f"{watch.root}/events", _SELECTORS)
    except RefusedError:
        return {}
    except BackendUnreachableError:
        # One failed request must not cost a pod the node that may be booting for it.
        return {name: dataclasses.replace(seen, capacity_coming=True) for name, seen in waiting.items()}
    under_way = _under_way(events, time.time() - limit_seconds)
    return {
        name: dataclasses.replace(seen, reason=f"The cluster is adding a node for the pod: {why}", capacity_coming=True)
        for name, seen in waiting.items()
        if (why := under_way.get(pods[name]["metadata"]["uid"])) is not None
    }


def _under_way(events: list[Object], begun_after: float) -> dict[str, str]:
    """Return the autoscaler's message by pod uid. The limit counts from a pod's first scale-up, so retries end too."""
    latest: dict[str, Object] = {}
    overdue = set()
    for event in sorted(events, key=lambda event: _time(event, "lastTimestamp")):
        uid = event["involvedObject"].get("uid")
        if event.get("reason") in _BEGUN:
            latest[uid] = event
            if _time(event, "firstTimestamp") <= begun_after:
                overdue.add(uid)
        elif _gives_up(event):
            latest.pop(uid, None)
    return {uid: event.get("message", "") for uid, event in latest.items() if uid not in overdue}


def _gives_up(event: Object) -> bool:
    # Karpenter's reason is FailedScheduling, which the scheduler also reports all the while that a node boots.
    return event.get("reason") == "NotTriggerScaleUp" or event.get("message", "").startswith("Failed to schedule pod")


def _time(event: Object, field: str) -> float:
    return parse_time(event.get(field) or event["metadata"]["creationTimestamp"])
