"""deploy/kubernetes/ on .ci/kube-node, which can build no image and has no DNS, storage class or network policy."""

import json
import os
import secrets
import sys
from pathlib import Path

import pytest
import requests
import yaml

from tests.backends.kubernetes.cluster import DEPLOY, PATIENCE, kubectl, require
from tests.deploy.compose import ROOT
from tests.support.waiting import wait_until
from warmfleet import Client

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(600)]

NAMESPACES = ("warmfleet", "warmfleet-replicas")


def on_this_machine(stateful_set, address):
    """Run this checkout in the node's Python image, and put an address in place of the Service's name."""
    pod = stateful_set["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    packages = next(path for path in sys.path if path.endswith("site-packages") and Path(path, "fastapi").exists())
    container["image"] = os.environ["KUBE_TEST_IMAGE"]
    container["command"][:1] = ["python3", "-m", "warmfleet.cli"]
    for variable in container["env"]:
        variable["value"] = variable["value"].replace("warmfleet.warmfleet.svc", address)
    container["env"] += [
        {"name": "PYTHONPATH", "value": "/source:/packages"},
        {"name": "LD_LIBRARY_PATH", "value": "/libraries"},
        {"name": "WARMFLEET_KUBERNETES_IMAGE", "value": container["image"]},
    ]
    libraries = next(Path("/usr/lib").glob("*-linux-gnu"))
    for name, path in {"source": ROOT / "provider", "packages": packages, "libraries": libraries}.items():
        pod["volumes"].append({"name": name, "hostPath": {"path": str(path)}})
        container["volumeMounts"].append({"name": name, "mountPath": f"/{name}", "readOnly": True})


@pytest.fixture
def deployed(tmp_path):
    require("KUBE_TEST_NODE_SCRIPT", "it mounts this checkout, which only .ci/kube-node can")
    token, address = secrets.token_hex(16), "10.96.0.74"
    documents = list(yaml.safe_load_all(kubectl("kustomize", str(DEPLOY))))
    by_kind = {document["kind"]: document for document in documents}
    try:
        # Unchanged, they must pass the API server, and the pod the security level of its namespace.
        kubectl("apply", "-f", str(DEPLOY / "namespaces.yaml"), "-f", str(DEPLOY / "rbac.yaml"))
        kubectl("apply", "-k", str(DEPLOY), "--dry-run=server", "--warnings-as-errors")

        on_this_machine(by_kind["StatefulSet"], address)
        ports = [{"name": f"port-{port}", "port": port} for port in (7400, 30001, 30002)]
        by_kind["Service"]["spec"] |= {"clusterIP": address, "ports": ports}
        kubectl("label", "namespace", "warmfleet", "pod-security.kubernetes.io/enforce-")
        settings = {"WARMFLEET_TOKEN": token, "WARMFLEET_ENDPOINT_PORTS": "30001-30002"}
        secret = {"metadata": {"name": "warmfleet", "namespace": "warmfleet"}, "stringData": settings}
        (tmp_path / "volume").mkdir()
        os.chown(tmp_path / "volume", 50000, 50000)
        disk = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "50Gi"}}
        volume = {"metadata": {"name": "warmfleet"}, "spec": {**disk, "hostPath": {"path": str(tmp_path / "volume")}}}
        extras = [
            {"apiVersion": "v1", "kind": "Secret", **secret},
            {"apiVersion": "v1", "kind": "PersistentVolume", **volume},
        ]
        rest = [document for document in documents if document["kind"] != "Namespace"]
        kubectl("apply", "-f", "-", send=yaml.safe_dump_all([*extras, *rest]))
        wait_until(ready_controller_pod, PATIENCE, "the controller's pod to be ready")
        with Client(f"http://{address}:7400", token, retry_seconds=PATIENCE) as client:
            yield client
    finally:
        kubectl("delete", "namespace", *NAMESPACES, "--wait=false", "--ignore-not-found")
        kubectl("delete", "persistentvolume", "warmfleet", "--wait=false", "--ignore-not-found")


def ready_controller_pod():
    for pod in json.loads(kubectl("-n", "warmfleet", "get", "pods", "-o", "json"))["items"]:
        for status in pod["status"].get("containerStatuses", ()):
            assert not status["restartCount"], kubectl("-n", "warmfleet", "logs", "warmfleet-0", "--previous")
            return status["ready"] and pod
    return None


def selects(selector, labels):
    present = all(rule["key"] in labels for rule in selector.get("matchExpressions", ()))
    return present and selector.get("matchLabels", {}).items() <= labels.items()


def test_the_controller_runs_in_its_pod_and_a_new_pod_adopts_the_replicas(deployed):
    client = deployed
    client.apply_service("files", {"run": "python3 -m http.server 8000", "service": {"ports": 8000}})
    before = client.wait_ready("files", PATIENCE)
    assert requests.get(before.endpoint, timeout=PATIENCE).ok

    def get(kind, name):
        return json.loads(kubectl("-n", "warmfleet-replicas", "get", kind, name, "-o", "json"))

    policy = get("networkpolicy", "only-from-the-controller")["spec"]
    assert selects(policy["podSelector"], get("pod", before.replicas[0].name)["metadata"]["labels"])
    assert selects(policy["ingress"][0]["from"][0]["podSelector"], ready_controller_pod()["metadata"]["labels"])

    kubectl("-n", "warmfleet", "delete", "pod", "warmfleet-0")
    wait_until(ready_controller_pod, PATIENCE, "the new pod to be ready")
    after = client.wait_ready("files", PATIENCE)
    assert (after.endpoint, after.replicas[0].name) == (before.endpoint, before.replicas[0].name)
    assert requests.get(after.endpoint, timeout=PATIENCE).ok
    client.down("files")
    assert kubectl("-n", "warmfleet-replicas", "get", "pods", "-o", "name") == ""
