"""Build the two objects of a replica: its pod, and the Secret that holds its agent's token."""

import copy
import math
import re
from dataclasses import dataclass
from typing import Any

from warmfleet.backends import bootstrap
from warmfleet.backends.base import BackendContext
from warmfleet.backends.kubernetes import hardware
from warmfleet.backends.kubernetes.credentials import Location
from warmfleet.backends.kubernetes.pod_config import CONTAINER, merge
from warmfleet.backends.kubernetes.settings import NAMESPACE_PATTERN, KubernetesSettings
from warmfleet.model.errors import SpecError
from warmfleet.model.spec import Bucket, Resources, Spec

Object = dict[str, Any]

CONTROLLER_LABEL = "warmfleet/controller"
SPOT_LABEL = "warmfleet/spot"
FLEET_KEY = "warmfleet/fleet"

_FOLDER = "/var/lib/warmfleet"
_TOKEN_FOLDER = "/var/run/warmfleet"
_CACHE_FOLDER = "/var/cache/warmfleet"
_HONOURED_CONFIG = ("pod_config", "custom_metadata", "namespace", "remote_identity")
_HARMLESS_CONFIG = ("provision_timeout",)
# SkyPilot's words for "whatever is usual", rather than the name of a service account.
_UNNAMED_IDENTITIES = ("SERVICE_ACCOUNT", "LOCAL_CREDENTIALS", "NO_UPLOAD")

# Most images have this user, "nobody". Some libraries fail for a user that has no name.
_NOBODY = 65534
RESTRICTED_POD = {
    "runAsNonRoot": True,
    "runAsUser": _NOBODY,
    "fsGroup": _NOBODY,
    "fsGroupChangePolicy": "OnRootMismatch",
    "seccompProfile": {"type": "RuntimeDefault"},
}


def check_fields(spec: Spec, resources: Resources) -> list[str]:
    """Raise `SpecError` for a field that a pod cannot honour, and return a warning for each that has no effect."""
    for destination, source in spec.file_mounts.items():
        if isinstance(source, Bucket):
            raise SpecError(
                f"file_mounts.{destination}: only the skypilot backend mounts buckets. "
                "Copy the files in `setup`, or put them on a claim in `volumes`."
            )
    config = _config(spec)
    for key in config.keys() - {*_HONOURED_CONFIG, *_HARMLESS_CONFIG}:
        raise SpecError(f"config.kubernetes.{key} is not supported. Say the same in config.kubernetes.pod_config.")
    fields = [f"resources.{key}" for key in resources.hardware if key not in hardware.HONOURED]
    fields += ["resources.zone"] if resources.infra.zone else []
    fields += [f"config.{key}" for key in spec.config if key != "kubernetes"]
    fields += [f"config.kubernetes.{key}" for key in _HARMLESS_CONFIG if key in config]
    return [f"{field} has no effect on Kubernetes." for field in fields]


def wanted_namespace(spec: Spec, settings: KubernetesSettings) -> str | None:
    config = _config(spec)
    found = config.get("namespace") or _namespace_in(config.get("pod_config"))
    found = found or settings.namespace or _namespace_in(settings.pod_config)
    if found is not None and not (isinstance(found, str) and re.fullmatch(NAMESPACE_PATTERN, found)):
        raise SpecError(f"config.kubernetes.namespace: {found!r} is not the name of a namespace.")
    return found


@dataclass(frozen=True)
class Manifests:
    """Builds manifests from a spec and the controller's settings."""

    context: BackendContext
    settings: KubernetesSettings

    def pod(
        self,
        name: str,
        fleet_name: str,
        spec: Spec,
        resources: Resources,
        location: Location,
        nvidia_runtime: bool = True,
    ) -> Object:
        """Return the pod. Pass `nvidia_runtime=False` for a cluster that has no runtime class of that name."""
        ours = self._required_fields(name, resources, location)
        pod = copy.deepcopy(ours)
        merge(pod, self._defaults(fleet_name, spec, resources, location), "resources")
        merge(pod, self._cache(), "The setting kubernetes.cache_claim")
        if self.settings.restricted:
            pod["spec"]["securityContext"] = copy.deepcopy(RESTRICTED_POD)
        if nvidia_runtime and resources.accelerator and self.settings.accelerator_resource.startswith("nvidia.com/"):
            pod["spec"]["runtimeClassName"] = "nvidia"
        config = _config(spec)
        patches = {
            "The setting kubernetes.pod_config": self.settings.pod_config,
            "resources": {"metadata": {"labels": resources.hardware.get("labels") or {}}},
            "config.kubernetes.custom_metadata": {"metadata": config.get("custom_metadata") or {}},
            "config.kubernetes.pod_config": config.get("pod_config") or {},
        }
        for path, patch in patches.items():
            merge(pod, patch, path)
            if isinstance(pod.get("metadata"), dict):
                pod["metadata"]["namespace"] = location.namespace
            if changed := _first_difference(ours, pod, ""):
                raise SpecError(f"{path} changes the pod's {changed.lstrip('.')}, which Warmfleet needs. Remove it.")
        if pod["spec"]["containers"][0].get("args"):
            raise SpecError("config.kubernetes.pod_config gives the container args. Put the command in `run`.")
        try:
            self._finish(pod, resources)
        except (AttributeError, TypeError):
            raise SpecError("config.kubernetes.pod_config does not have the shape of a pod.") from None
        return pod

    def secret(self, pod: Object, token: str) -> Object:
        """Return the token's Secret. Kubernetes removes it with its owner, the pod, so we never need to read it."""
        name = pod["metadata"]["name"]
        return {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "name": name,
                "labels": {CONTROLLER_LABEL: self.context.controller_id},
                "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod["metadata"]["uid"]}],
            },
            "immutable": True,
            "stringData": {"token": token},
        }

    def _required_fields(self, name: str, resources: Resources, location: Location) -> Object:
        """Return the fields of the pod that no `pod_config` may change."""
        variables = bootstrap.variables(self.context, f"{_FOLDER}/agent")
        variables["WARMFLEET_AGENT_TOKEN_FILE"] = f"{_TOKEN_FOLDER}/token"
        container = {
            "name": CONTAINER,
            "command": ["bash", "-c", literal(bootstrap.script())],
            "env": [{"name": key, "value": literal(value)} for key, value in variables.items()],
            "volumeMounts": [{"name": "warmfleet-token", "mountPath": _TOKEN_FOLDER, "readOnly": True}],
        }
        labels = {CONTROLLER_LABEL: self.context.controller_id, SPOT_LABEL: str(resources.use_spot).lower()}
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": location.namespace, "labels": labels},
            "spec": {
                # A second agent in the same pod would know nothing of the first one's jobs.
                "restartPolicy": "Never",
                "containers": [container],
                "volumes": [{"name": "warmfleet-token", "secret": {"secretName": name}}],
            },
        }

    def _defaults(self, fleet_name: str, spec: Spec, resources: Resources, location: Location) -> Object:
        volumes, mounts = hardware.volumes_and_mounts(spec.volumes)
        container: Object = {
            "image": hardware.image(resources, self.settings, location.context),
            "resources": hardware.requests_and_limits(resources, self.settings),
            "volumeMounts": [{"name": "warmfleet", "mountPath": _FOLDER}, *mounts],
            # Brings the last output into the pod's status, which needs no right to read logs.
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        if spec.service:
            container["ports"] = [{"containerPort": spec.service.port}]
        identity = _config(spec).get("remote_identity")
        if identity is not None and not isinstance(identity, str):
            raise SpecError("config.kubernetes.remote_identity must be the name of a service account.")
        return {
            "metadata": {
                "labels": {"app.kubernetes.io/managed-by": "warmfleet", FLEET_KEY: label_value(fleet_name)},
                "annotations": {FLEET_KEY: fleet_name},
            },
            "spec": {
                "containers": [container],
                "volumes": [{"name": "warmfleet", "emptyDir": {}}, *volumes],
                "serviceAccountName": self.settings.service_account
                if identity in (None, *_UNNAMED_IDENTITIES)
                else identity,
                "imagePullSecrets": [{"name": secret} for secret in self.settings.image_pull_secrets],
                # A Service named "warmfleet" would set WARMFLEET_PORT.
                "enableServiceLinks": False,
                "terminationGracePeriodSeconds": max(1, math.ceil(self.context.settings.stop_grace_seconds)),
                **hardware.placement(resources, self.settings),
            },
        }

    def _cache(self) -> Object:
        """Return the fields that give the pod the cache which outlives it, if the settings name one."""
        settings = self.settings
        if settings.cache_claim:
            source: Object = {"persistentVolumeClaim": {"claimName": settings.cache_claim}}
        elif settings.cache_node_folder:
            source = {"hostPath": {"path": settings.cache_node_folder, "type": "DirectoryOrCreate"}}
        else:
            return {}
        container = {
            "name": CONTAINER,
            "env": [
                {"name": "WARMFLEET_AGENT_CACHE", "value": _CACHE_FOLDER},
                {"name": "WARMFLEET_AGENT_CACHE_GB", "value": str(settings.cache_size_gb)},
            ],
            "volumeMounts": [{"name": "warmfleet-cache", "mountPath": _CACHE_FOLDER}],
        }
        return {"spec": {"containers": [container], "volumes": [{"name": "warmfleet-cache", **source}]}}

    def _finish(self, pod: Object, resources: Resources) -> None:
        pod["spec"].setdefault("automountServiceAccountToken", "serviceAccountName" in pod["spec"])
        # In SkyPilot an empty name turns the runtime class off. Kubernetes would refuse it.
        if pod["spec"].get("runtimeClassName") == "":
            del pod["spec"]["runtimeClassName"]
        if self.settings.restricted:
            restrict_containers(pod["spec"])
        hardware.add_shared_memory(pod["spec"])
        hardware.accept_any_accelerator_label(pod["spec"], resources, self.settings)
        if not resources.use_spot:
            hardware.keep_off_spot_nodes(pod["spec"], self.settings)


def restrict_containers(pod_spec: Object) -> None:
    """Give every container what the Pod Security level `restricted` asks for, unless it says otherwise."""
    for container in (*pod_spec["containers"], *pod_spec.get("initContainers", ())):
        security = container.setdefault("securityContext", {})
        security.setdefault("allowPrivilegeEscalation", False)
        security.setdefault("capabilities", {}).setdefault("drop", ["ALL"])


def _config(spec: Spec) -> Object:
    config = spec.config.get("kubernetes") or {}
    if not isinstance(config, dict):
        raise SpecError("config.kubernetes must be a map.")
    return config


def _namespace_in(pod_config: Any) -> Any:
    metadata = pod_config.get("metadata") if isinstance(pod_config, dict) else None
    return metadata.get("namespace") if isinstance(metadata, dict) else None


def _first_difference(wanted: Any, found: Any, path: str) -> str | None:
    """Return the first path at which `found` differs from `wanted`. Merging only appends, so lists keep their order."""
    if isinstance(wanted, dict) and isinstance(found, dict):
        parts = [(value, found.get(key), f"{path}.{key}") for key, value in wanted.items()]
    elif isinstance(wanted, list) and isinstance(found, list) and isinstance(wanted[0], dict):
        parts = [(ours, theirs, f"{path}[{ours['name']}]") for ours, theirs in zip(wanted, found, strict=False)]
    else:
        return None if wanted == found else path
    return next(filter(None, (_first_difference(*part) for part in parts)), None)


def literal(text: str) -> str:
    """Escape the text, since Kubernetes expands $(NAME) in commands and variables."""
    return text.replace("$", "$$")


def label_value(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text)[:63].strip("-_.")
