"""A real controller that has only the shipped Role, as its users drive it."""

import contextlib

import pytest
import requests

from tests.backends.example_dag import search_index_run
from tests.backends.kubernetes.cluster import PATIENCE, require
from tests.backends.kubernetes.services import SERVER
from tests.backends.overlap import HeldJob
from tests.services.service import Traffic
from tests.support.controller import Controller
from tests.support.waiting import wait_until
from warmfleet.model.errors import FleetFailedError, SpecError

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def shared_controller(cluster, tmp_path_factory):
    options = cluster.controller_options(start_error_seconds=0)
    with contextlib.closing(Controller(tmp_path_factory.mktemp("controller"), **options)) as controller:
        yield controller.start()
    cluster.until_empty()


@pytest.fixture
def held(cluster):
    with contextlib.closing(HeldJob(cluster.host, PATIENCE)) as held:
        yield held


def test_the_example_dag_runs_with_only_its_infra_changed(cluster, tmp_path):
    options = cluster.controller_options() | {"default_backend": "local"}
    with search_index_run(tmp_path, {"infra": "k8s"}, **options) as run:
        wait_until(lambda: cluster.names("pods"), 400, "the pool's pods")
        run.wait()
        assert run.xcom("query")["hits"]
        assert run.fleets() == []
        assert cluster.names("pods") == []


def test_a_rolling_update_under_load_fails_no_request(client):
    def apply(tag):
        spec = {"run": SERVER, "envs": {"TAG": tag}, "service": {"ports": 8080, "replicas": 2}}
        return client.wait_ready("api", PATIENCE, version=client.apply_service("api", spec).version)

    endpoint = apply("old").endpoint
    with Traffic(lambda: requests.post(endpoint, timeout=PATIENCE), threads=4, pause=0.01) as traffic:
        traffic.wait_more(20)
        apply("new")
        wait_until(lambda: {replica.version for replica in client.status("api").replicas} == {2}, PATIENCE)
        traffic.wait_more(20)
    assert traffic.seen("tag") == {"old", "new"}
    assert len(traffic.seen("replica")) == 4


def test_a_job_whose_pod_is_deleted_or_evicted_starts_again_and_never_beside_itself(client, cluster, held):
    client.apply_pool("etl", {"pool": {"workers": 2}})
    client.wait_ready("etl", PATIENCE)
    job = client.submit({"run": held.run}, pool="etl")
    removals = [
        lambda pod: cluster.kubectl("delete", "pod", pod, "--wait=false"),
        lambda pod: cluster.kubectl("delete", "pod", pod, "--force", "--grace-period=0"),
        cluster.evict,
    ]
    for remove in removals:
        held.meet_attempt()
        (pod,) = [replica.name for replica in client.status("etl").replicas if job.id in replica.used_by]
        remove(pod)
    held.meet_attempt()
    held.release()
    job = client.wait(job.id, PATIENCE)
    assert (job.status, job.attempts) == ("SUCCEEDED", 4)
    fleet = client.wait_ready("etl", PATIENCE)
    assert [replica.status for replica in fleet.past_replicas].count("PREEMPTED") == 1


def test_a_forced_deletion_is_outwaited_by_a_controller_that_never_saw_it(controller, client, cluster, held):
    client.apply_pool("etl", {"pool": {"workers": 2}})
    client.wait_ready("etl", PATIENCE)
    job = client.submit({"run": held.run}, pool="etl")
    held.meet_attempt()
    (pod,) = [replica.name for replica in client.status("etl").replicas if job.id in replica.used_by]
    controller.kill()
    cluster.kubectl("delete", "pod", pod, "--force", "--grace-period=0")
    controller.start()

    held.meet_attempt()
    held.release()
    assert client.wait(job.id, PATIENCE).attempts == 2


def test_the_job_that_gets_its_container_killed_fails_and_its_neighbour_finishes(client, cluster, held):
    """This cluster has cgroup v1, so the test plays the part of a kernel that kills the whole container."""
    require("KUBE_TEST_NODE_SCRIPT", "it kills a container from its node, which it can only on .ci/kube-node")
    client.apply_pool("etl", {"pool": {"workers": 1}})
    guilty = client.submit({"run": "sleep 600", "resources": {"cpus": 0.1}}, pool="etl")
    innocent = client.submit({"run": held.run, "resources": {"cpus": 0.1}}, pool="etl")
    held.meet_attempt()
    for attempt in (1, 2):
        wait_until(lambda n=attempt: (job := client.job(guilty.id)).attempts == n and job.status == "RUNNING", PATIENCE)
        (pod,) = [replica.name for replica in client.status("etl").replicas if guilty.id in replica.used_by]
        cluster.kill_container(pod)
    held.meet_attempt()
    held.release()
    assert client.wait(innocent.id, PATIENCE).attempts == 2
    guilty = client.wait(guilty.id, PATIENCE)
    assert (guilty.status, guilty.attempts) == ("FAILED", 2)
    assert "ran out of memory. Raise resources.memory. No other job was on that worker." in guilty.reason


def test_a_user_is_told_why_a_pool_waits_fails_or_is_refused(client):
    client.apply_pool("huge", {"pool": {"workers": 1}, "resources": {"cpus": 5000}})
    wait_until(lambda: "Insufficient cpu" in (client.status("huge").reason or ""), PATIENCE)
    client.apply_pool("typo", {"pool": {"workers": 1}, "resources": {"image_id": "docker:No/Such/Image"}})
    with pytest.raises(FleetFailedError, match="Cannot pull the image No/Such/Image"):
        client.wait_ready("typo", PATIENCE)
    with pytest.raises(SpecError, match="no context 'absent'"):
        client.apply_pool("lost", {"pool": {"workers": 1}, "resources": {"infra": "k8s/absent"}})


def test_a_restarted_controller_keeps_its_pods_and_sweeps_only_its_own_strays(controller, client, cluster, held):
    client.apply_pool("etl", {"pool": {"workers": 1}})
    job = client.submit({"run": held.run}, pool="etl")
    held.meet_attempt()
    (pod,) = [replica.name for replica in client.status("etl").replicas]
    wait_until(lambda: cluster.get("pod", pod)["metadata"]["annotations"].get("karpenter.sh/do-not-disrupt"), PATIENCE)
    own_id = client.info().id
    controller.kill()
    idle = {"containers": [{"name": "main", "image": cluster.image}], "nodeSelector": {"no": "where"}}
    cluster.create("Pod", "stray", labels={"warmfleet/controller": own_id}, spec=idle)
    cluster.create("Pod", "another-controller", labels={"warmfleet/controller": "00000000"}, spec=idle)
    cluster.create("Pod", f"wf-{own_id}-unlabelled", spec=idle)
    controller.start()

    wait_until(lambda: "stray" not in cluster.names("pods"), PATIENCE, "the sweep")
    held.release()
    job = client.wait(job.id, PATIENCE)
    assert (job.status, job.attempts) == ("SUCCEEDED", 1)
    client.down("etl")
    # It fails if either is missing.
    cluster.kubectl("delete", "pod", "another-controller", f"wf-{own_id}-unlabelled")
