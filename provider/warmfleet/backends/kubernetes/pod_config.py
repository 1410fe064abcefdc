"""Merge a `pod_config` into a pod, by the rules that SkyPilot's users know."""

import copy
from typing import Any

from warmfleet.model.errors import SpecError

CONTAINER = "warmfleet"
_SKYPILOT_CONTAINER = "ray-node"

# The field that identifies an item of each list. The lists in `_REPLACED` are replaced, and any other is extended.
_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "volumes": "name",
    "env": "name",
    "resourceClaims": "name",
    "claims": "name",
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "ports": "containerPort",
    "hostAliases": "ip",
    "topologySpreadConstraints": "topologyKey",
}
_REPLACED = ("command", "args", "imagePullSecrets")


def merge(base: dict[str, Any], patch: Any, path: str) -> None:
    """Merge `patch` into `base`, in place. A null removes a field. `path` names the patch in errors."""
    if not isinstance(patch, dict):
        raise SpecError(f"{path} must be a map.")
    for field, value in patch.items():
        present = base.get(field)
        if value is None:
            base.pop(field, None)
        elif isinstance(present, dict):
            merge(present, value, f"{path}.{field}")
        elif isinstance(present, list) and field not in _REPLACED:
            _merge_list(present, value, field, f"{path}.{field}")
        else:
            base[field] = copy.deepcopy(value)


def _merge_list(base: list[Any], patch: Any, field: str, path: str) -> None:
    if not isinstance(patch, list):
        raise SpecError(f"{path} must be a list.")
    key = _KEYS.get(field)
    for index, item in enumerate(patch):
        if key is None:
            base.append(copy.deepcopy(item))
            continue
        if not isinstance(item, dict):
            raise SpecError(f"{path}[{index}] must be a map.")
        if field == "containers" and item.get(key) in (None, _SKYPILOT_CONTAINER):
            item = {**item, key: CONTAINER}
        same = [old for old in base if isinstance(old, dict) and key in item and old.get(key) == item[key]]
        if same:
            merge(same[0], item, f"{path}[{index}]")
        else:
            base.append(copy.deepcopy(item))
