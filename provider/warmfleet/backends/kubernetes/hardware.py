"""Translate a spec's `resources` and `volumes` into the parts of a pod that ask for them."""

import math
import re
from typing import Any

from warmfleet.backends.kubernetes.settings import KubernetesSettings
from warmfleet.model.errors import SpecError
from warmfleet.model.spec import Resources

HONOURED = ("labels", "disk_size", "ephemeral_storage", "priority_class")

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
        values = {name.lower(): value for name, value in settings.accelerator_values.items()}
        if settings.accelerator_label:
            selector[settings.accelerator_label] = values.get(accelerator.name.lower(), accelerator.name.lower())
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


def keep_off_spot_nodes(pod_spec: dict[str, Any], settings: KubernetesSettings) -> None:
    """Add an affinity against spot nodes. They need not be tainted, and an on-demand fallback must not land on one."""
    if not settings.spot_node_selector:
        return
    rules = [{"key": key, "operator": "NotIn", "values": [value]} for key, value in settings.spot_node_selector.items()]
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
