"""Translate a spec's `resources` and `volumes` into the parts of a pod that ask for them."""

import math
import re
from typing import Any

from warmfleet.backends.kubernetes.accelerator_labels import labels_for
from warmfleet.backends.kubernetes.settings import KubernetesSettings
from warmfleet.model.errors import SpecError
from warmfleet.model.spec import Resources

HONOURED = ("labels", "disk_size", "ephemeral_storage", "priority_class")

_SHARED_MEMORY = "/dev/shm"
_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([KMGTP])I?B?)?\+?", re.IGNORECASE)


def image(resources: Resources, settings: KubernetesSettings, context: str) -> str:
    name = resources.image_id
    if isinstance(name, dict):
        if not (found := name.get(context) or name.get("docker")):
            raise SpecError(f"resources.image_id has no image for the context {context!r}. Write docker:IMAGE.")
        name = found
    if name is not None and name.startswith("skypilot:"):
        raise SpecError(f"resources.image_id: {name} is known only to SkyPilot. Write docker:IMAGE.")
    return name.removeprefix("docker:") if name else settings.image


def memory_gib(resources: Resources) -> float | None:
    if resources.memory is None:
        return None
    if not resources.memory.per_cpu:
        return resources.memory.gib
    if resources.cpus is None:
        raise SpecError("resources.memory is given per CPU, so on Kubernetes it needs resources.cpus too.")
    return resources.memory.gib * resources.cpus.count


def requests_and_limits(resources: Resources, settings: KubernetesSettings) -> dict[str, dict[str, str]]:
    """Return the container's `resources`.

    An exact amount is both a request and a limit. An amount with `+` is only a request, so the pod may use what its
    node can spare.
    """
    requests: dict[str, str] = {}
    limits: dict[str, str] = {}
    if cpus := resources.cpus:
        requests["cpu"] = f"{math.ceil(round(cpus.count * 1000, 6))}m"
        if not cpus.at_least:
            limits["cpu"] = requests["cpu"]
    if gibibytes := memory_gib(resources):
        requests["memory"] = _mebibytes(gibibytes)
        if resources.memory and not resources.memory.at_least:
            limits["memory"] = requests["memory"]
    if accelerator := resources.accelerator:
        if not float(accelerator.count).is_integer():
            raise SpecError(
                f"resources.accelerators: Kubernetes cannot give {accelerator}. Give the worker a whole number, "
                "and let its jobs ask for fractions."
            )
        requests[settings.accelerator_resource] = limits[settings.accelerator_resource] = f"{accelerator.count:.0f}"
    for field in ("disk_size", "ephemeral_storage"):
        if (size := resources.hardware.get(field)) is not None:
            requests["ephemeral-storage"] = _quantity(size, f"resources.{field}")
    return {"requests": requests, "limits": limits}


def placement(resources: Resources, settings: KubernetesSettings) -> dict[str, Any]:
    """Return the fields of a pod's spec that choose its node and its priority."""
    selector: dict[str, str] = {}
    tolerations: list[dict[str, Any]] = []
    if accelerator := resources.accelerator:
        # A selector, so that `pod_config` can replace or remove it. `accept_any_accelerator_label` widens it later.
        if labels := labels_for(accelerator.name, settings):
            label, values = next(iter(labels.items()))
            selector[label] = values[0]
        tolerations.append({"key": settings.accelerator_resource, "operator": "Exists", "effect": "NoSchedule"})
    if resources.use_spot:
        if not settings.spot_node_selector:
            raise SpecError(
                "resources.use_spot: the controller does not know which nodes are spot machines. "
                "Set kubernetes.spot_node_selector, and kubernetes.spot_tolerations if they are tainted."
            )
        selector |= settings.spot_node_selector
        tolerations += [dict(toleration) for toleration in settings.spot_tolerations]
    fields: dict[str, Any] = {"nodeSelector": selector, "tolerations": tolerations}
    if priority_class := resources.hardware.get("priority_class"):
        fields["priorityClassName"] = str(priority_class)
    return fields


def accept_any_accelerator_label(pod_spec: dict[str, Any], resources: Resources, settings: KubernetesSettings) -> None:
    """Replace the selector from `placement`, if the pod still has it, with an affinity for any label of the type."""
    labels = labels_for(resources.accelerator.name, settings) if resources.accelerator else {}
    pairs = [(label, value) for label, values in labels.items() for value in values]
    if len(pairs) > 1 and pairs[0] in pod_spec.get("nodeSelector", {}).items():
        del pod_spec["nodeSelector"][pairs[0][0]]
        _require_any(pod_spec, [{"key": key, "operator": "In", "values": list(each)} for key, each in labels.items()])


def add_shared_memory(pod_spec: dict[str, Any]) -> None:
    """Mount memory at /dev/shm, unless the pod has its own. The runtime's 64 MiB is too little for PyTorch and NCCL."""
    containers = pod_spec["containers"]
    mounted = {mount.get("mountPath", "").rstrip("/") for mount in containers[0].get("volumeMounts", ())}
    if _SHARED_MEMORY in mounted or pod_spec.get("hostIPC"):
        return
    # The volume has SkyPilot's name, by which a `pod_config` written for SkyPilot gives it a size limit.
    volume = next((each for each in pod_spec["volumes"] if each.get("name") == "dshm"), None)
    if volume is None:
        pod_spec["volumes"].append(volume := {"name": "dshm", "emptyDir": {}})
    volume.get("emptyDir", {}).setdefault("medium", "Memory")
    # The containers of a pod share the runtime's /dev/shm, so they share this one too.
    for container in containers:
        mounts = container.setdefault("volumeMounts", [])
        if all(mount.get("mountPath", "").rstrip("/") != _SHARED_MEMORY for mount in mounts):
            mounts.append({"name": "dshm", "mountPath": _SHARED_MEMORY})


def keep_off_spot_nodes(pod_spec: dict[str, Any], settings: KubernetesSettings) -> None:
    """Add an affinity against spot nodes. They need not be tainted, and an on-demand fallback must not land on one."""
    if not settings.spot_node_selector:
        return
    rules = [{"key": key, "operator": "NotIn", "values": [value]} for key, value in settings.spot_node_selector.items()]
    _require_any(pod_spec, rules)


def _require_any(pod_spec: dict[str, Any], rules: list[dict[str, Any]]) -> None:
    """Narrow the pod's node affinity to the nodes that meet at least one of the rules."""
    affinity = pod_spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    required = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
    # Any one term admits a node, so each of the user's terms must carry a rule of ours.
    required["nodeSelectorTerms"] = [
        {**term, "matchExpressions": [*term.get("matchExpressions", ()), rule]}
        for term in required.get("nodeSelectorTerms") or [{}]
        for rule in rules
    ]


def volumes_and_mounts(written: dict[str, Any]) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    volumes: list[dict[str, Any]] = []
    mounts: list[dict[str, Any]] = []
    for path, value in written.items():
        where = f"volumes.{path}"
        if not path.startswith("/"):
            raise SpecError(f"{where}: on Kubernetes a volume is mounted at an absolute path.")
        fields = {"name": value} if isinstance(value, str) else value
        source = _volume_source(fields, where)
        # A pod that lists one claim twice never starts.
        claimed = [volume for volume in volumes if "name" in fields and source.items() <= volume.items()]
        if not claimed:
            volumes.append({"name": f"volume-{len(volumes)}", **source})
        mount = {"name": (claimed or volumes)[-1]["name"], "mountPath": path}
        mounts.append(mount | ({"subPath": str(fields["sub_path"])} if fields.get("sub_path") else {}))
    return volumes, mounts


def _volume_source(fields: Any, where: str) -> dict[str, Any]:
    if isinstance(fields, dict) and "name" in fields and fields.keys() <= {"name", "sub_path"}:
        return {"persistentVolumeClaim": {"claimName": str(fields["name"])}}
    if isinstance(fields, dict) and "size" in fields and fields.keys() <= {"size", "type", "labels", "config"}:
        config = fields.get("config") or {}
        known = isinstance(config, dict) and config.keys() <= {"storage_class_name", "access_mode"}
        if known and fields.get("type", "k8s-pvc") == "k8s-pvc":
            claim = {
                "accessModes": [config.get("access_mode", "ReadWriteOnce")],
                "resources": {"requests": {"storage": _quantity(fields["size"], f"{where}.size")}},
            }
            if "storage_class_name" in config:
                claim["storageClassName"] = config["storage_class_name"]
            template = {"metadata": {"labels": fields.get("labels") or {}}, "spec": claim}
            return {"ephemeral": {"volumeClaimTemplate": template}}
    raise SpecError(
        f"{where}: on Kubernetes write the name of a PersistentVolumeClaim, {{name, sub_path}}, or "
        "{size, config: {storage_class_name, access_mode}} for a claim that goes with its replica."
    )


def _quantity(size: object, where: str) -> str:
    if not (match := _SIZE.fullmatch(str(size).strip())):
        raise SpecError(f"{where}: {size!r} is not a size. Write gibibytes, such as 100 or 100GB.")
    return _mebibytes(float(match[1]) * 1024.0 ** ("KMGTP".index((match[2] or "G").upper()) - 2))


def _mebibytes(gibibytes: float) -> str:
    return f"{math.ceil(round(gibibytes * 1024, 6))}Mi"
