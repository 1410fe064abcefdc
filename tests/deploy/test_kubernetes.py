"""deploy/kubernetes/ on .ci/kube-node, which can build no image and has no DNS, storage class or network policy."""

import json
import os
import secrets

import pytest
import yaml

from tests.backends.kubernetes.cluster import DEPLOY, PATIENCE, kubectl, require
from tests.backends.kubernetes.services import SERVER, by_address, steady_traffic, this_checkout
from tests.support.waiting import wait_until
from warmfleet import Client
from warmfleet.backends.kubernetes.pod_config import CONTAINER, merge

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(600)]

NAMESPACES = ("warmfleet", "warmfleet-replicas")


def on_this_machine(stateful_set, address):
    """Run this checkout in the node's Python image, and put an address in place of the Service's name."""
    pod = stateful_set["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    variables = {each["name"]: each["value"].replace("warmfleet.warmfleet.svc", address) for each in container["env"]}
    assert variables["WARMFLEET_KUBERNETES_BALANCER_IMAGE"] == container["image"] != "warmfleet"
    container["image"] = image = os.environ["KUBE_TEST_IMAGE"]
    container["command"][:1] = ["python3", "-m", "warmfleet.cli"]
    variables["WARMFLEET_KUBERNETES_IMAGE"] = variables["WARMFLEET_KUBERNETES_BALANCER_IMAGE"] = image
    variables["WARMFLEET_KUBERNETES_BALANCER_POD_CONFIG"] = json.dumps(this_checkout())
    container["env"] = [{"name": name, "value": value} for name, value in variables.items()]
    container["name"] = CONTAINER
    merge(stateful_set["spec"]["template"], this_checkout(), "the checkout")


@pytest.fixture
def deployed(tmp_path):
    require("KUBE_TEST_NODE_SCRIPT", "it mounts this checkout, which only .ci/kube-node can")
    token, address = secrets.token_hex(16), "10.96.0.14"  # Kubernetes hands out the lowest addresses last
    documents = list(yaml.safe_load_all(kubectl("kustomize", str(DEPLOY))))
    by_kind = {document["kind"]: document for document in documents}
    try:
        # Unchanged, they must pass the API server, and the pod the security level of its namespace.
        kubectl("apply", "-f", str(DEPLOY / "namespaces.yaml"), "-f", str(DEPLOY / "rbac.yaml"))
        kubectl("apply", "-k", str(DEPLOY), "--dry-run=server", "--warnings-as-errors")

        on_this_machine(by_kind["StatefulSet"], address)
        by_kind["Service"]["spec"]["clusterIP"] = address
        kubectl("label", "namespace", *NAMESPACES, "pod-security.kubernetes.io/enforce-")
        settings = {"WARMFLEET_TOKEN": token}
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


def test_a_service_answers_while_the_controllers_pod_is_replaced(deployed):
    client, namespace = deployed, NAMESPACES[1]
    client.apply_service("api", {"run": SERVER, "envs": {"TAG": "first"}, "service": {"ports": 8080}})
    before = client.wait_ready("api", PATIENCE)

    def get(*what):
        return json.loads(kubectl("-n", namespace, "get", *what, "-o", "json"))

    policy = get("networkpolicy", "only-from-the-controller")["spec"]
    from_the_controller, from_balancers = (each["podSelector"] for each in policy["ingress"][0]["from"])
    replica = get("pod", before.replicas[0].name)["metadata"]["labels"]
    balancer, _ = (pod["metadata"]["labels"] for pod in get("pods", "-l", "warmfleet/service=api")["items"])
    assert [selects(policy["podSelector"], labels) for labels in (replica, balancer)] == [True, False]
    assert [selects(from_balancers, labels) for labels in (replica, balancer)] == [False, True]
    assert selects(from_the_controller, ready_controller_pod()["metadata"]["labels"])

    with steady_traffic(by_address(before.endpoint)) as traffic:
        traffic.wait_more(20)
        kubectl("-n", "warmfleet", "delete", "pod", "warmfleet-0")
        wait_until(ready_controller_pod, PATIENCE, "the new pod to be ready")
        after = client.wait_ready("api", PATIENCE)
        traffic.wait_more(20)
    assert (after.endpoint, after.replicas[0].name) == (before.endpoint, before.replicas[0].name)
    client.down("api")
    wait_until(lambda: not get("pods,services,secrets,poddisruptionbudgets")["items"], PATIENCE, "nothing to be left")
