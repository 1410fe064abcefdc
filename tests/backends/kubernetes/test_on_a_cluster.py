"""The backend against a real API server, scheduler and kubelet."""

import contextlib
import json
import subprocess
import uuid
from types import SimpleNamespace

import pytest

from tests.backends.kubernetes.cluster import PATIENCE, kubectl, require
from tests.backends.rigs import SpecRig
from tests.support.waiting import wait_until
from warmfleet.backends.base import BackendError, BackendUnreachableError, NeverFitsError, NoCapacityError
from warmfleet.backends.kubernetes import KubernetesBackend
from warmfleet.settings import Settings

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(400)]

TAINT = {"key": "warmfleet-test/spot", "effect": "NoSchedule"}
SPOT = {"spot_node_selector": {"warmfleet-test/spot": "yes"}, "spot_tolerations": [{"operator": "Exists"}]}


@pytest.fixture
def make_rig(cluster, tmp_path):
    with cluster.as_controller(), contextlib.ExitStack() as stack:

        def make(**options):
            settings = Settings(stop_grace_seconds=1, kubernetes={"image": cluster.image, **options})
            contract = SimpleNamespace(
                host=cluster.host, patience=PATIENCE, settings=lambda: settings, make_backend=KubernetesBackend
            )
            return stack.enter_context(contextlib.closing(SpecRig(contract, tmp_path)))

        yield make


@pytest.fixture
def rig(make_rig):
    return make_rig()


@pytest.fixture
def silent_node(cluster):
    """A tainted spot node with two GPUs. The scheduler uses it, but no kubelet stands behind it."""
    name = f"warmfleet-test-{uuid.uuid4().hex[:8]}"
    room = {"cpu": "4", "memory": "8Gi", "pods": "10", "nvidia.com/gpu": "2"}
    labels = {**SPOT["spot_node_selector"], "cloud.google.com/gke-accelerator": "nvidia-l4"}
    cluster.create(
        "Node", name, labels=labels, spec={"taints": [TAINT]}, status={"capacity": room, "allocatable": room}
    )
    yield name
    kubectl("delete", "node", name)


def container(**fields):
    return {"kubernetes": {"pod_config": {"spec": {"containers": [fields]}}}}


def ended(seen):
    return seen.state == "ended"


def test_a_spec_s_fields_reach_the_pod_and_its_token_does_not(make_rig, cluster):
    cluster.create("ServiceAccount", "worker")
    cluster.create("ConfigMap", "greeting", data={"WORD": "hello"})
    rig = make_rig(service_account="worker", image_pull_secrets="registry")
    config = container(envFrom=[{"configMapRef": {"name": "greeting"}}], securityContext={"runAsUser": 1234})
    resources = {"cpus": 0.5, "memory": "256MB", "labels": {"team": "search"}}
    replica = rig.start(resources=resources, config=config, secrets={"KEY": "a-user-secret"})
    replica.line.phase("ready", timeout=PATIENCE)

    ending = replica.line.run('echo "$WORD $(id -u)"; ls /var/run/secrets/kubernetes.io/serviceaccount')
    assert replica.line.log(ending.key).split() == ["hello", "1234", "ca.crt", "namespace", "token"]
    machine = replica.line.reports[-1].machine
    assert (machine.cpus, machine.memory_gib) == (0.5, 0.25)
    pod = cluster.get("pod", replica.name)
    assert rig.until_seen(replica, lambda seen: seen.state == "running").host == machine.host
    assert pod["metadata"]["labels"]["team"] == "search"
    assert pod["spec"]["serviceAccountName"] == "worker"
    assert pod["spec"]["imagePullSecrets"] == [{"name": "registry"}]
    assert replica.line.token not in json.dumps(pod)
    assert "a-user-secret" not in json.dumps(pod)


def test_a_claim_keeps_files_from_one_replica_to_the_next(rig, cluster):
    name, size = cluster.namespace, {"storage": "1Gi"}
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    source = {"path": f"/run/{name}", "type": "DirectoryOrCreate"}
    cluster.create("PersistentVolume", name, spec={**common, "capacity": size, "hostPath": source})
    try:
        claim = {**common, "volumeName": name, "resources": {"requests": size}}
        cluster.create("PersistentVolumeClaim", "data", spec=claim)
        first = rig.start(volumes={"/data": "data"})
        first.line.phase("ready", timeout=PATIENCE)
        assert first.line.run("mkdir /data/part && echo 7 > /data/part/file").outcome == "succeeded"
        second = rig.start(volumes={"/data": "data", "/part": {"name": "data", "sub_path": "part"}})
        second.line.phase("ready", timeout=PATIENCE)
        assert second.line.log(second.line.run("cat /part/file /data/part/file").key) == "7\n7\n"
    finally:
        kubectl("delete", "persistentvolume", name, "--wait=false")


def test_each_way_of_not_starting_has_its_reason(make_rig):
    rig = make_rig(start_error_seconds=0)
    absent = {"name": "absent", "configMap": {"name": "absent"}}
    mounted = container(volumeMounts=[{"name": "absent", "mountPath": "/absent"}])
    mounted["kubernetes"]["pod_config"]["spec"]["volumes"] = [absent]
    cases = [
        ({"resources": {"cpus": 5000}}, "starting", "Insufficient cpu"),
        ({"resources": {"accelerators": "B300"}}, "starting", "a node labelled skypilot.co/accelerator=b300"),
        ({"volumes": {"/data": "absent"}}, "starting", 'persistentvolumeclaim "absent" not found'),
        ({"config": mounted}, "starting", 'configmap "absent" not found'),
        ({"resources": {"image_id": "docker:localhost/absent:1"}}, "ended", "Cannot pull the image localhost/absent:1"),
        ({"config": container(env=[{"name": "PATH", "value": "/bin"}])}, "ended", "The image has no python3"),
        ({"config": container(env=[{"name": "PATH", "value": "/nowhere"}])}, "ended", "The image has no bash"),
        ({"resources": {"memory": "8MB"}}, "ended", "ran out of memory at its limit of 8Mi"),
    ]
    replicas = [rig.start(**fields) for fields, _, _ in cases]
    for replica, (_, state, words) in zip(replicas, cases, strict=True):
        seen = rig.until_seen(replica, lambda seen, words=words: words in (seen.reason or ""))
        assert (seen.state, seen.preempted) == (state, False)
    assert [rig.seen(replica).no_capacity for replica in replicas[:4]] == [True, True, True, False]


def test_a_gpu_pod_gets_the_nvidia_runtime_class_only_where_it_exists(rig, cluster):
    def runtime_class():
        return cluster.get("pod", rig.start(resources={"accelerators": "B300"}).name)["spec"].get("runtimeClassName")

    if kubectl("get", "runtimeclass", "nvidia", "--ignore-not-found"):
        pytest.skip("this cluster has its own runtime class named nvidia")
    assert runtime_class() is None
    cluster.create("RuntimeClass", "nvidia", api="node.k8s.io/v1", handler="nvidia")
    try:
        assert runtime_class() == "nvidia"
    finally:
        kubectl("delete", "runtimeclass", "nvidia")


def test_capacity_is_coming_for_a_pod_at_a_gate_and_during_a_scale_up(rig, cluster):
    gated = {"kubernetes": {"pod_config": {"spec": {"schedulingGates": [{"name": "example.com/queue"}]}}}}
    replica = rig.start(resources={"cpus": 5000}, config=gated)
    seen = rig.seen(replica)
    assert (seen.no_capacity, seen.capacity_coming, "example.com/queue" in seen.reason) == (True, True, True)
    cluster.kubectl("patch", "pod", replica.name, "--type=merge", "-p", '{"spec": {"schedulingGates": null}}')
    assert not rig.until_seen(replica, lambda seen: "Insufficient cpu" in (seen.reason or "")).capacity_coming

    pod = {"kind": "Pod", "namespace": cluster.namespace, "uid": replica.handle["uid"]}
    cluster.create("Event", replica.name, involvedObject=pod, reason="TriggeredScaleUp", message="1->2")
    assert rig.until_seen(replica, lambda seen: "adding a node" in seen.reason).capacity_coming


def test_one_setting_makes_a_replica_pass_the_restricted_level(make_rig, cluster):
    namespace = cluster.add_namespace()
    kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
    config = {"kubernetes": {"namespace": namespace}}
    with pytest.raises(BackendError, match=r"violates PodSecurity.*Set kubernetes\.restricted"):
        make_rig().start(config=config)
    replica = make_rig(restricted=True).start(config=config)
    replica.line.phase("ready", timeout=PATIENCE)
    # The runtime's own /dev/shm holds 64 MiB.
    ending = replica.line.run(
        "touch ~/file file && dd if=/dev/zero of=/dev/shm/file bs=1M count=70 2>/dev/null && id -u"
    )
    assert replica.line.log(ending.key) == "65534\n"


def test_a_misspelt_field_is_refused_rather_than_dropped(rig):
    with pytest.raises(NeverFitsError, match=r"unknown field .*nodeSelecter"):
        rig.start(config={"kubernetes": {"pod_config": {"spec": {"nodeSelecter": {"disk": "ssd"}}}}})


def test_a_full_quota_is_no_capacity_and_does_not_hide_a_pod_that_exists(rig, cluster):
    namespace = cluster.add_namespace()
    kubectl("-n", namespace, "create", "quota", "few", "--hard=pods=1")
    kubectl("-n", namespace, "wait", "quota/few", "--for=jsonpath={.status.hard.pods}=1", f"--timeout={PATIENCE}s")
    fields = {"config": {"kubernetes": {"namespace": namespace}}, "resources": {"cpus": 5000}}
    replica = rig.start(**fields)
    with pytest.raises(NoCapacityError, match=r"exceeded quota: few.*raise the quota"):
        rig.start(**fields)
    rig.restart()
    rig.start(replica, **fields)
    assert kubectl("-n", namespace, "get", "pods", "-o", "name").split() == [f"pod/{replica.name}"]
    assert rig.seen(replica).state == "starting"


def test_a_namespace_without_the_role_names_the_fix_and_holds_up_nothing(rig):
    replica = rig.new()
    with pytest.raises(BackendError, match=r"deploy/kubernetes/rbac\.yaml"):
        rig.start(replica, config={"kubernetes": {"namespace": "closed-to-warmfleet"}})
    rig.stop(replica)
    assert rig.states() == {}


def test_an_eviction_is_a_preemption_and_a_deletion_is_not(rig, cluster):
    evicted, deleted = rig.start(), rig.start()
    for replica in (evicted, deleted):
        replica.line.phase("ready", timeout=PATIENCE)
    cluster.evict(evicted.name)
    cluster.kubectl("delete", "pod", deleted.name)
    wait_until(lambda: evicted.name not in cluster.names("pods"), PATIENCE)
    # The reason outlasts the pod.
    seen = rig.until_seen(evicted, ended)
    assert seen.preempted
    assert seen.reason.startswith("The pod was evicted")
    seen = rig.until_seen(deleted, ended)
    assert (seen.preempted, seen.reason) == (False, "The pod was deleted.")


def test_a_spot_pod_finds_its_gpu_node_and_is_not_gone_while_that_node_is_silent(make_rig, cluster, silent_node):
    rig = make_rig(**SPOT)
    tolerant = {"kubernetes": {"pod_config": {"spec": {"tolerations": [{"operator": "Exists"}]}}}}
    on_demand = rig.start(resources={"accelerators": "L4:1"}, config=tolerant)
    assert "affinity" in rig.until_seen(on_demand, lambda seen: seen.no_capacity).reason
    spot = rig.start(resources={"accelerators": "L4:2", "use_spot": True})
    wait_until(lambda: cluster.get("pod", spot.name)["spec"].get("nodeName") == silent_node, PATIENCE)

    # What the control plane leaves of a running pod's status once its kubelet has stopped reporting.
    conditions = [{"type": "Ready", "status": "False"}, {"type": "ContainersReady", "status": "True"}]
    status = json.dumps({"status": {"phase": "Running", "conditions": conditions}})
    cluster.kubectl("patch", "pod", spot.name, "--subresource=status", "-p", status)
    rig.until_seen(spot, lambda seen: seen.state == "unreachable")
    with pytest.raises(BackendError, match=f"{silent_node} does not answer.*kubectl delete node"):
        rig.stop(spot, grace=0)
    assert rig.seen(spot).state == "unreachable"

    cluster.kubectl("delete", "pod", spot.name, "--force", "--grace-period=0")
    assert rig.until_seen(spot, ended).preempted
    rig.stop(spot)


def test_someone_else_s_pod_of_the_same_name_is_left_alone(rig, cluster):
    replica = rig.new()
    theirs = {"containers": [{"name": "main", "image": cluster.image}], "nodeSelector": {"no": "where"}}
    cluster.create("Pod", replica.name, spec=theirs)
    with pytest.raises(BackendError, match="not this controller's"):
        rig.start(replica)
    rig.stop(replica)
    assert "deletionTimestamp" not in cluster.get("pod", replica.name)["metadata"]


def test_a_restart_of_the_api_server_is_never_read_as_a_loss(rig, cluster):
    script = require("KUBE_TEST_NODE_SCRIPT", "only .ci/kube-node can restart its API server")
    replica = rig.start()
    rig.until_seen(replica, lambda seen: seen.state == "running")
    answers = []

    def back_after_an_outage():
        try:
            answers.append(rig.seen(replica).state)
        except BackendError as error:
            answers.append(type(error))
        return BackendUnreachableError in answers and answers[-1] == "running"

    subprocess.run([script, "restart-api"], check=True)
    wait_until(back_after_an_outage, PATIENCE)
    assert {answer for answer in answers if isinstance(answer, str)} == {"running"}
    assert replica.line.run("true").outcome == "succeeded"
    rig.changed.clear()
    cluster.kubectl("delete", "pod", replica.name, "--wait=false")
    assert rig.changed.wait(PATIENCE)
    rig.until_seen(replica, ended)
