"""Build the objects of an endpoint: its Service, the Secret and disruption budget that it owns, and balancers' pods."""

import copy
import functools
import hashlib
import json
import math
from dataclasses import dataclass

from warmfleet.backends.base import BackendContext
from warmfleet.backends.endpoints import Endpoint
from warmfleet.backends.kubernetes import hardware
from warmfleet.backends.kubernetes.api import Object
from warmfleet.backends.kubernetes.manifests import FLEET_KEY, RESTRICTED_POD, label_value, literal, restrict_containers
from warmfleet.backends.kubernetes.pod_config import CONTAINER, merge
from warmfleet.backends.kubernetes.settings import KubernetesSettings
from warmfleet.version import __version__

# Not the replicas' label, so that neither their sweep nor their network policy takes a balancer for a replica.
CONTROLLER_LABEL = "warmfleet/balancer-controller"
FLEET_ID_LABEL = "warmfleet/fleet-id"
SERVICE_LABEL = "warmfleet/service"
TEMPLATE_KEY = "warmfleet/template"

_PORT, _PREVIEW_PORT = 8080, 8081
# A pod gets SIGTERM while the nodes' proxies, and any ingress, have yet to hear that it is leaving.
_HANDOVER_SECONDS = 5
# A balancer that gets no configuration for this long is killed, so that none is left without its controller.
_STARTUP_SECONDS = 600


@dataclass(frozen=True)
class BalancerManifests:
    """Builds manifests from the controller's settings."""

    context: BackendContext
    settings: KubernetesSettings

    def name(self, fleet_id: str) -> str:
        """Return the name of an endpoint's Service, which its Secret and its budget share."""
        return f"wf-{self.context.controller_id}-{fleet_id}"

    def labels(self, fleet_id: str) -> dict[str, str]:
        return {CONTROLLER_LABEL: self.context.controller_id, FLEET_ID_LABEL: fleet_id}

    def service(self, endpoint: Endpoint) -> Object:
        ports = [
            {"name": "main", "port": endpoint.port, "targetPort": "main"},
            {"name": "preview", "port": endpoint.preview_port, "targetPort": "preview"},
        ]
        return {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": self._metadata(endpoint, self.name(endpoint.fleet_id)),
            "spec": {"selector": self.labels(endpoint.fleet_id), "ports": ports},
        }

    def secret(self, endpoint: Endpoint, service: Object) -> Object:
        return {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": self._metadata_under(service, endpoint),
            "immutable": True,
            "stringData": {"token": endpoint.token},
        }

    def budget(self, endpoint: Endpoint, service: Object) -> Object:
        """Return the budget that keeps the drain of a node from evicting the last ready balancer."""
        return {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": self._metadata_under(service, endpoint),
            "spec": {
                "minAvailable": 1,
                "unhealthyPodEvictionPolicy": "AlwaysAllow",
                "selector": {"matchLabels": self.labels(endpoint.fleet_id)},
            },
        }

    def pod(self, endpoint: Endpoint, name: str) -> Object:
        pod = self._pod(endpoint, name)
        pod["metadata"]["annotations"][TEMPLATE_KEY] = self.template
        return pod

    @functools.cached_property
    def template(self) -> str:
        """A digest of the release and of every setting that shapes a pod. A pod with another is replaced."""
        pod = self._pod(Endpoint("", "", {}, "", 0, 0, 0), "")
        return hashlib.sha256(json.dumps([__version__, pod], sort_keys=True).encode()).hexdigest()[:16]

    def _pod(self, endpoint: Endpoint, name: str) -> Object:
        pod = self._defaults(endpoint)
        merge(pod, self.settings.balancer_pod_config, "The setting kubernetes.balancer_pod_config")
        merge(pod, self._required_fields(endpoint, name), "The setting kubernetes.balancer_pod_config")
        restrict_containers(pod["spec"])
        hardware.keep_off_spot_nodes(pod["spec"], self.settings)
        return pod

    def _defaults(self, endpoint: Endpoint) -> Object:
        container = {
            "name": CONTAINER,
            "image": self.settings.balancer_image,
            "command": ["python3", "-m", "warmfleet.balancer.pod"],
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
            "securityContext": {"readOnlyRootFilesystem": True},
            # A certificate's key passes through here.
            "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        spread = [
            {
                "topologyKey": key,
                "maxSkew": 1,
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": {"matchLabels": self.labels(endpoint.fleet_id)},
            }
            for key in ("kubernetes.io/hostname", "topology.kubernetes.io/zone")
        ]
        return {
            "spec": {
                "containers": [container],
                "volumes": [{"name": "tmp", "emptyDir": {"medium": "Memory"}}],
                "securityContext": copy.deepcopy(RESTRICTED_POD),
                "imagePullSecrets": [{"name": secret} for secret in self.settings.image_pull_secrets],
                "automountServiceAccountToken": False,
                "enableServiceLinks": False,
                "terminationGracePeriodSeconds": _HANDOVER_SECONDS + math.ceil(endpoint.drain_seconds),
                "topologySpreadConstraints": spread,
            },
        }

    def _required_fields(self, endpoint: Endpoint, name: str) -> Object:
        values = {
            "NAME": name,
            "CONTROLLER_URL": self.context.controller_url,
            "CA_PEM": self.context.controller_ca_pem or "",
            "PORT": str(_PORT),
            "PREVIEW_PORT": str(_PREVIEW_PORT),
            "HANDOVER_SECONDS": str(_HANDOVER_SECONDS),
        }
        variables: dict[str, Object] = {key: {"value": literal(value)} for key, value in values.items()}
        variables["ADDRESS"] = {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
        variables["TOKEN"] = {"valueFrom": {"secretKeyRef": {"name": self.name(endpoint.fleet_id), "key": "token"}}}
        container = {
            "name": CONTAINER,
            "env": [{"name": f"WARMFLEET_BALANCER_{key}", **source} for key, source in variables.items()],
            "ports": [{"name": "main", "containerPort": _PORT}, {"name": "preview", "containerPort": _PREVIEW_PORT}],
            "startupProbe": {"tcpSocket": {"port": "main"}, "periodSeconds": 1, "failureThreshold": _STARTUP_SECONDS},
        }
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": self._metadata(endpoint, name),
            # No Deployment: a new balancer has no routes without the controller, and one that has expired must stay so.
            "spec": {"restartPolicy": "Never", "containers": [container]},
        }

    def _metadata(self, endpoint: Endpoint, name: str) -> Object:
        labels = {"app.kubernetes.io/managed-by": "warmfleet", SERVICE_LABEL: label_value(endpoint.fleet_name)}
        return {
            "name": name,
            "labels": labels | self.labels(endpoint.fleet_id),
            "annotations": {FLEET_KEY: endpoint.fleet_name},
        }

    def _metadata_under(self, service: Object, endpoint: Endpoint) -> Object:
        """Return the metadata of an object that Kubernetes removes with the Service."""
        name, uid = service["metadata"]["name"], service["metadata"]["uid"]
        owner = {"apiVersion": "v1", "kind": "Service", "name": name, "uid": uid}
        return {**self._metadata(endpoint, name), "ownerReferences": [owner]}
