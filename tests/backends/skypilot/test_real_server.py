"""Against the real SkyPilot server of .ci/sky-server, whose clusters are pods of .ci/kube-node."""

import contextlib
import json
import os
from types import SimpleNamespace

import pytest

from tests.backends.contract import BackendContract
from tests.backends.example_dag import search_index_run
from tests.backends.kubernetes.cluster import kubectl, listening_on, own_address
from tests.backends.overlap import HeldJob
from tests.backends.rigs import SpecRig
from tests.support.waiting import wait_until
from warmfleet.backends.base import NeverFitsError, NoCapacityError
from warmfleet.backends.skypilot import SkyPilotBackend
from warmfleet.settings import Settings
from warmfleet.spec import load_spec

URL = os.environ.get("SKYPILOT_TEST_URL")
PATIENCE = 600
RESOURCES = {"image_id": "docker:localhost/sky:local", "cpus": 0.5, "memory": 1}

pytestmark = [
    pytest.mark.skypilot,
    pytest.mark.timeout(1800),
    pytest.mark.skipif(not URL, reason="run `make test-skypilot`"),
]


def pods(cluster=""):
    found = json.loads(kubectl("get", "pods", "-o", "json"))["items"]
    return [pod["metadata"]["name"] for pod in found if pod["metadata"]["name"].startswith(cluster)]


def preempt(cluster):
    (pod,) = pods(f"{cluster}-")
    kubectl("delete", "pod", pod, "--grace-period=1")


def controller_options():
    return {"default_backend": "skypilot", "skypilot": {"url": URL}, **listening_on(own_address())}


@pytest.fixture(autouse=True)
def _no_pod_is_left():
    yield
    assert pods() == []


class TestContract(BackendContract):
    patience = PATIENCE
    network_delay = 0.05
    settle_seconds = 10
    notices_exits = False

    @pytest.fixture(autouse=True)
    def _on_the_node(self):
        self.host = own_address()

    def make_backend(self, context):
        return SkyPilotBackend(context)

    def settings(self):
        return Settings(skypilot={"url": URL})

    def resources(self):
        return load_spec({"run": "true", "resources": RESOURCES}).resources[0]

    def kill_agent(self, rig, replica):
        (pod,) = pods(f"{replica.name}-")
        kubectl("exec", pod, "--", "kill", "-KILL", str(replica.line.reports[-1].machine.pid))


@pytest.fixture
def rig(tmp_path):
    settings = Settings(skypilot={"url": URL})
    contract = SimpleNamespace(
        host=own_address(), patience=PATIENCE, settings=lambda: settings, make_backend=SkyPilotBackend
    )
    with contextlib.closing(SpecRig(contract, tmp_path)) as rig:
        yield rig


def test_impossible_and_full_are_told_apart(rig):
    for impossible in ({"cpus": 5000}, {"infra": "nowhere"}, {"accelerators": "H100"}):
        with pytest.raises(NeverFitsError):
            rig.start(resources=RESOURCES | impossible)
    nowhere = {"kubernetes": {"provision_timeout": 1, "pod_config": {"spec": {"nodeSelector": {"no": "where"}}}}}
    with pytest.raises(NoCapacityError, match="didn't match"):
        rig.start(resources=RESOURCES, config=nowhere)


def test_a_cluster_removes_itself_at_its_agent_s_lifetime_with_no_controller(rig):
    replica = rig.new()
    replica.line.lifetime = 5
    rig.start(replica, resources=RESOURCES)
    replica.line.phase("ready", timeout=PATIENCE)
    rig.peer.go_down()
    assert pods(replica.name)
    wait_until(lambda: not pods(replica.name), PATIENCE, "the cluster to remove itself")
    rig.peer.come_up()


def test_taking_a_pool_down_in_mid_launch_leaves_no_cluster(start_controller):
    with start_controller(**controller_options()).client() as client:
        client.apply_pool("etl", {"pool": {"workers": 1}, "resources": RESOURCES})
        wait_until(pods, PATIENCE, "the launch to make its pod")
        client.down("etl")
        assert pods() == []


def test_a_launch_survives_a_crash_and_a_job_survives_a_preemption(start_controller):
    controller = start_controller(**controller_options(), agent_poll_seconds=5)
    with controller.client() as client, contextlib.closing(HeldJob(own_address(), PATIENCE)) as held:
        client.apply_pool(
            "etl", {"pool": {"workers": 1}, "setup": "echo set up", "resources": RESOURCES | {"use_spot": True}}
        )
        job = client.submit({"run": held.run}, pool="etl")
        wait_until(pods, PATIENCE, "the launch to make its pod")
        controller.kill()
        controller.start()

        held.meet_attempt()
        (first,) = client.status("etl").replicas
        log = client.fleet_logs("etl", first.id)
        assert (first.id, len(pods())) == (1, 1)
        assert log.index("Launching on Kubernetes") < log.index("Cluster launched") < log.index("set up")

        preempt(first.name)
        held.meet_attempt()
        held.release()
        job = client.wait(job.id, PATIENCE)
        assert (job.status, job.attempts) == ("SUCCEEDED", 2)
        assert [replica.status for replica in client.status("etl").past_replicas] == ["PREEMPTED"]


def test_the_example_dag_runs_through_a_preemption(tmp_path):
    resources = RESOURCES | {"cpus": 0.4, "use_spot": True}
    with search_index_run(tmp_path, resources, **controller_options(), agent_poll_seconds=5) as run:

        def ready_replicas():
            return [one["name"] for fleet in run.fleets() for one in fleet["replicas"] if one["status"] == "READY"]

        preempt(wait_until(ready_replicas, PATIENCE, "a ready worker")[0])
        wait_until(lambda: run.state in ("success", "failed"), 2 * PATIENCE, "the run to end")
        run.wait()
        assert run.xcom("query")["hits"]
        assert run.fleets() == []
