"""Environments and ~/.cache outlive pods, on a claim or in a folder of the node."""

import contextlib

import pytest

from tests.backends.kubernetes.cluster import PATIENCE, kubectl
from tests.environments.steps import BUILDING, run, worker_logs
from tests.support.packages import build_wheel

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(600)]


@contextlib.contextmanager
def claim(cluster):
    name, size = f"{cluster.namespace}-cache", {"storage": "1Gi"}
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    source = {"path": f"/run/{name}", "type": "DirectoryOrCreate"}
    cluster.create("PersistentVolume", name, spec={**common, "capacity": size, "hostPath": source})
    try:
        wanted = {**common, "volumeName": name, "resources": {"requests": size}}
        cluster.create("PersistentVolumeClaim", "cache", spec=wanted)
        yield {"cache_claim": "cache"}
    finally:
        kubectl("delete", "persistentvolume", name, "--wait=false")


@contextlib.contextmanager
def node_folder(cluster):
    yield {"cache_node_folder": f"/run/{cluster.namespace}-folder"}


@pytest.mark.parametrize("place", [claim, node_folder])
def test_a_later_pod_builds_and_downloads_nothing(cluster, start_controller, tmp_path, place):
    build_wheel(tmp_path / "wheels", "tiny", "1.0")
    common = {"workdir": str(tmp_path), "requirements": ["--no-index", "--find-links wheels", "tiny"]}
    edit = "echo \"VERSION = 'edited'\" >> $(python -c 'import tiny; print(tiny.__file__)')"
    with place(cluster) as settings, start_controller(**cluster.controller_options(**settings)).client() as client:

        def start(name, workers, **spec):
            return client.wait_ready(
                client.apply_pool(name, {"pool": {"workers": workers}, **common, **spec}), PATIENCE
            )

        first = start("first", 2, setup=f"echo weights > ~/.cache/model; {edit}")
        log = worker_logs(client, first)
        assert (log.count("Fetching uv from the controller"), log.count(BUILDING)) == (1, 1)
        assert run(client, first, "tiny") == "edited"
        client.down(first)

        second = start("second", 1)
        assert worker_logs(client, second).splitlines()[1:] == ["[warmfleet] Requirements: tiny==1.0"]
        assert run(client, second, "echo $(tiny) $(cat ~/.cache/model)") == "1.0 weights"
        client.down(second)
