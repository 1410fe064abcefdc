"""A namespace of our own on the cluster that KUBECONFIG names, and a kubeconfig limited to the Role that we ship.

KUBE_TEST_IMAGE is an image with python3 and bash. KUBE_TEST_HOST is this machine as pods reach it, if that is not its
address on the route to the first node. This machine must reach pods' addresses too.
"""

import contextlib
import json
import os
import socket
import subprocess
import uuid
from pathlib import Path

import psutil
import pytest
import yaml

from tests.support.waiting import wait_until

DEPLOY = Path(__file__).parents[3] / "deploy/kubernetes"
PATIENCE = 150


def require(variable, advice):
    if not os.environ.get(variable):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{variable} is not set: {advice}")
    return os.environ[variable]


def kubectl(*arguments, send=None):
    text = send if send is None or isinstance(send, str) else json.dumps(send)
    done = subprocess.run(["kubectl", *arguments], input=text, capture_output=True, text=True, timeout=PATIENCE + 30)
    assert done.returncode == 0, f"kubectl {' '.join(arguments)}: {done.stderr}"
    return done.stdout


def own_address():
    if given := os.environ.get("KUBE_TEST_HOST"):
        return given
    node = kubectl("get", "nodes", "-o", 'jsonpath={.items[0].status.addresses[?(@.type=="InternalIP")].address}')
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((node.split()[0], 9))  # only looks up the route
        return probe.getsockname()[0]


def listening_on(host):
    """A controller's settings for an address that pods can reach."""
    with socket.create_server((host, 0)) as probe:
        port = probe.getsockname()[1]
    return {"listen": f"{host}:{port}", "advertise_url": f"http://{host}:{port}"}


class Cluster:
    def __init__(self, folder):
        self.image = os.environ.get("KUBE_TEST_IMAGE", "python:3.12-slim")
        self.host = own_address()
        self.kubeconfig = folder / "kubeconfig"
        self.namespaces = []
        self.namespace = self.add_namespace()
        self._write_kubeconfig()

    def add_namespace(self):
        """With the shipped Role, bound to the one service account."""
        name = f"warmfleet-test-{uuid.uuid4().hex[:8]}"
        kubectl("create", "namespace", name)
        self.namespaces.append(name)
        documents = list(yaml.safe_load_all((DEPLOY / "rbac.yaml").read_text()))
        for document in documents:
            document["metadata"]["namespace"] = name
            for subject in document.get("subjects", ()):
                subject["namespace"] = self.namespaces[0]
        kubectl("create", "-f", "-", send=yaml.safe_dump_all(documents))
        kubectl("-n", name, "wait", "--for=create", "serviceaccount/default", f"--timeout={PATIENCE}s")
        return name

    def _write_kubeconfig(self):
        server = json.loads(kubectl("config", "view", "--minify", "--flatten", "-o", "json"))["clusters"][0]["cluster"]
        token = self.kubectl("create", "token", "warmfleet", "--duration=4h").strip()
        config = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": self.namespace}}],
        }
        self.kubeconfig.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", **config}))

    @contextlib.contextmanager
    def as_controller(self):
        """Code in this process gets the limited kubeconfig, while `kubectl` keeps the administrator's."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("warmfleet.backends.kubernetes.credentials._kubeconfig", lambda: str(self.kubeconfig))
            yield

    def controller_options(self, **kubernetes):
        return {
            "env": {"KUBECONFIG": str(self.kubeconfig)},
            "default_backend": "kubernetes",
            "kubernetes": {"image": self.image, **kubernetes},
            **listening_on(self.host),
        }

    def kubectl(self, *arguments, send=None):
        return kubectl("-n", self.namespace, *arguments, send=send)

    def create(self, kind, name, api="v1", labels=None, **fields):
        metadata = {"name": name, "labels": labels or {}}
        self.kubectl("create", "-f", "-", send={"apiVersion": api, "kind": kind, "metadata": metadata, **fields})

    def get(self, kind, name):
        return json.loads(self.kubectl("get", kind, name, "-o", "json"))

    def names(self, kind, selector="warmfleet/controller"):
        return self.kubectl("get", kind, "-l", selector, "-o", "jsonpath={.items[*].metadata.name}").split()

    def evict(self, pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        kubectl("create", "--raw", f"/api/v1/namespaces/{self.namespace}/pods/{pod}/eviction", "-f", "-", send=eviction)

    def kill_container(self, pod):
        """Kill the first process of a pod's container, from the node, which must be this machine."""
        # A pod's status may lag behind its agent.
        read = ["get", "pod", pod, "-o", "jsonpath={.status.containerStatuses[0].containerID}"]
        container = wait_until(lambda: self.kubectl(*read), PATIENCE).rpartition("/")[2]
        members = []
        for process in psutil.process_iter():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError, psutil.NoSuchProcess):
                if container in Path(f"/proc/{process.pid}/cgroup").read_text():
                    members.append((process.create_time(), process.pid))
        psutil.Process(min(members)[1]).kill()

    def until_empty(self):
        wait_until(lambda: not self.names("pods,secrets"), PATIENCE, "every pod and Secret to go")

    def close(self):
        kubectl("delete", "namespace", *self.namespaces, "--wait=false")
