import json

import pytest

from warmfleet.backends.base import BackendContext
from warmfleet.backends.kubernetes import KubernetesBackend
from warmfleet.backends.kubernetes.credentials import Location, locate
from warmfleet.backends.kubernetes.manifests import Manifests
from warmfleet.backends.kubernetes.settings import KubernetesSettings
from warmfleet.home import Home
from warmfleet.model.errors import InvalidInputError, SpecError
from warmfleet.settings import Settings
from warmfleet.spec import load_spec


def context(url="http://10.0.0.1:80", **options):
    return BackendContext("0000abcd", Settings(kubernetes=options), Home.locate(), url, None, print)


def pod(options=None, fleet="etl", **fields):
    spec = load_spec({"run": "true", **fields})
    manifests = Manifests(context(), KubernetesSettings(**options or {}))
    return manifests.pod("wf-0000abcd-1-1", fleet, spec, spec.resources[0], Location("test", "jobs"))


def main_container(options=None, **fields):
    return pod(options, **fields)["spec"]["containers"][0]


def patch(**pod_spec):
    return {"kubernetes": {"pod_config": {"spec": pod_spec}}}


def check(backend_context=None, **fields):
    spec = load_spec({"run": "true", **fields})
    return KubernetesBackend(backend_context or context()).check(spec, spec.resources[0])


@pytest.fixture(autouse=True)
def kubeconfig(tmp_path, monkeypatch):
    contexts = [{"name": "test", "context": {"namespace": "jobs"}}, {"name": "arn:aws/other", "context": {}}]
    path = tmp_path / "kubeconfig"
    path.write_text(json.dumps({"current-context": "test", "contexts": contexts}))
    monkeypatch.setenv("KUBECONFIG", str(path))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    return path


@pytest.mark.parametrize(
    ("resources", "requests", "limited"),
    [
        ({}, {}, []),
        ({"cpus": 0.3, "memory": "512MB"}, {"cpu": "300m", "memory": "512Mi"}, ["cpu", "memory"]),
        ({"cpus": "4+", "memory": "16+"}, {"cpu": "4000m", "memory": "16384Mi"}, []),
        ({"cpus": "2+", "memory": "4x"}, {"cpu": "2000m", "memory": "8192Mi"}, ["memory"]),
        ({"accelerators": "L4:2"}, {"nvidia.com/gpu": "2"}, ["nvidia.com/gpu"]),
        ({"disk_size": 2}, {"ephemeral-storage": "2048Mi"}, []),
        ({"ephemeral_storage": "1TB"}, {"ephemeral-storage": "1048576Mi"}, []),
    ],
)
def test_resources_become_requests_and_limits(resources, requests, limited):
    found = main_container(resources=resources)["resources"]
    assert found == {"requests": requests, "limits": {name: requests[name] for name in limited}}


def test_an_accelerator_s_label_value_and_resource_are_settings():
    options = {
        "accelerator_label": "gpu",
        "accelerator_values": {"mi300": "AMD-300"},
        "accelerator_resource": "amd.com/gpu",
    }
    found = pod(options, resources={"accelerators": "MI300"})["spec"]
    assert found["nodeSelector"] == {"gpu": "AMD-300"}
    assert found["containers"][0]["resources"]["limits"] == {"amd.com/gpu": "1"}
    assert [toleration["key"] for toleration in found["tolerations"]] == ["amd.com/gpu"]


GKE, NVIDIA = "cloud.google.com/gke-accelerator", "nvidia.com/gpu.product"


def admits(pod_spec, labels):
    affinity = pod_spec.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [{}])
    return pod_spec["nodeSelector"].items() <= labels.items() and any(
        all(
            (labels.get(rule["key"]) in rule["values"]) == (rule["operator"] == "In")
            for rule in term.get("matchExpressions", ())
        )
        for term in terms
    )


@pytest.mark.parametrize(
    ("accelerator", "labels", "admitted"),
    [
        ("L4", {"skypilot.co/accelerator": "l4"}, True),
        ("L4", {GKE: "nvidia-l4"}, True),
        ("T4", {GKE: "nvidia-tesla-t4"}, True),
        ("H100", {GKE: "nvidia-h100-80gb"}, True),
        ("A10G", {"karpenter.k8s.aws/instance-gpu-name": "a10g"}, True),
        ("L40S", {NVIDIA: "NVIDIA-L40S"}, True),
        ("A100-80GB", {NVIDIA: "NVIDIA-A100-80GB-PCIe"}, True),
        ("A100-80GB", {NVIDIA: "NVIDIA-A100-SXM4-40GB"}, False),
        ("L4", {NVIDIA: "NVIDIA-L40S"}, False),
        ("L4", {GKE: "nvidia-l4", "spot": "yes"}, False),
        ("L4", {}, False),
    ],
)
def test_a_gpu_pod_takes_a_node_with_any_usual_label_for_its_type(accelerator, labels, admitted):
    found = pod({"spot_node_selector": {"spot": "yes"}}, resources={"accelerators": accelerator})["spec"]
    assert admits(found, labels) == admitted


@pytest.mark.parametrize(
    ("options", "selector", "expected"),
    [
        ({"accelerator_label": GKE}, {}, {GKE: "nvidia-l4"}),
        ({"accelerator_label": ""}, {}, {}),
        ({}, {"skypilot.co/accelerator": "mine"}, {"skypilot.co/accelerator": "mine"}),
        ({}, {"skypilot.co/accelerator": None}, {}),
    ],
)
def test_a_label_that_the_user_chooses_is_the_only_one(options, selector, expected):
    found = pod(options, resources={"accelerators": "L4"}, config=patch(nodeSelector=selector))["spec"]
    assert (found["nodeSelector"], found.get("affinity")) == (expected, None)


def test_only_a_pod_with_an_nvidia_gpu_asks_for_that_runtime_class():
    gpu = {"resources": {"accelerators": "L4"}}
    assert pod(**gpu)["spec"]["runtimeClassName"] == "nvidia"
    others = [pod(), pod({"accelerator_resource": "amd.com/gpu"}, **gpu)]
    others += [pod(config=patch(runtimeClassName=off), **gpu) for off in ("", None)]
    assert not any("runtimeClassName" in other["spec"] for other in others)


OWN_SHM = [{"volumeMounts": [{"name": "own", "mountPath": "/dev/shm"}]}]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, [{"medium": "Memory"}]),
        ({"containers": [{"name": "sidecar"}]}, [{"medium": "Memory"}] * 2),
        ({"volumes": [{"name": "dshm", "emptyDir": {"sizeLimit": "1Gi"}}]}, [{"medium": "Memory", "sizeLimit": "1Gi"}]),
        ({"containers": OWN_SHM, "volumes": [{"name": "own", "emptyDir": {}}]}, [{}]),
        ({"hostIPC": True}, []),
    ],
)
def test_shared_memory_is_backed_by_memory_unless_the_pod_has_its_own(fields, expected):
    found = pod(config=patch(**fields))["spec"]
    volumes = {volume["name"]: volume.get("emptyDir") for volume in found["volumes"]}
    mounts = [mount for container in found["containers"] for mount in container["volumeMounts"]]
    assert [volumes[mount["name"]] for mount in mounts if mount["mountPath"] == "/dev/shm"] == expected


def test_keeping_off_spot_nodes_narrows_each_of_the_user_s_terms():
    zones = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]} for zone in "ab"]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": zones}}}
    found = pod({"spot_node_selector": {"spot": "yes"}}, config=patch(affinity=affinity))["spec"]["affinity"]
    terms = found["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    rule = {"key": "spot", "operator": "NotIn", "values": ["yes"]}
    assert terms == [{"matchExpressions": [*zone["matchExpressions"], rule]} for zone in zones]


@pytest.mark.parametrize(
    ("image_id", "expected"),
    [(None, "python:3.12-slim"), ("docker:a/b:1", "a/b:1"), ("a/b:1", "a/b:1"), ({"test": "docker:c"}, "c")],
)
def test_the_image(image_id, expected):
    assert main_container(resources={"image_id": image_id})["image"] == expected


@pytest.mark.parametrize("name", [{}, {"name": "ray-node"}, {"name": "warmfleet"}])
def test_pod_config_is_laid_over_the_controller_s_by_skypilot_s_rules(name):
    usual = {
        "spec": {"hostIPC": True, "containers": [{"env": [{"name": "A", "value": "1"}, {"name": "B", "value": "1"}]}]}
    }
    containers = [{**name, "env": [{"name": "B", "value": "2"}]}, {"name": "sidecar", "image": "proxy"}]
    config = patch(containers=containers, hostIPC=None, imagePullSecrets=[{"name": "mine"}])
    found = pod({"pod_config": usual, "image_pull_secrets": ["usual"]}, config=config)["spec"]
    assert [container["name"] for container in found["containers"]] == ["warmfleet", "sidecar"]
    assert found["containers"][0]["env"][-2:] == [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]
    assert found["imagePullSecrets"] == [{"name": "mine"}]
    assert "hostIPC" not in found


def test_only_a_pod_that_names_a_service_account_gets_its_token():
    assert pod()["spec"]["automountServiceAccountToken"] is False
    named = pod(config={"kubernetes": {"remote_identity": "trainer"}})["spec"]
    assert (named["serviceAccountName"], named["automountServiceAccountToken"]) == ("trainer", True)


def test_a_volume_with_a_size_is_a_claim_that_goes_with_its_pod():
    found = pod(volumes={"/scratch": {"size": "2Gi", "config": {"storage_class_name": "fast"}}})["spec"]
    (volume,) = [volume for volume in found["volumes"] if "ephemeral" in volume]
    claim = volume["ephemeral"]["volumeClaimTemplate"]["spec"]
    assert (claim["resources"]["requests"], claim["storageClassName"]) == ({"storage": "2048Mi"}, "fast")
    assert {"name": volume["name"], "mountPath": "/scratch"} in found["containers"][0]["volumeMounts"]


@pytest.mark.parametrize(("fleet", "label"), [("a b/é.c", "a-b-.c"), ("日本", ""), ("x" * 62 + "-y", "x" * 62)])
def test_any_fleet_name_gives_a_valid_label_and_is_kept_whole(fleet, label):
    metadata = pod(fleet=fleet)["metadata"]
    assert (metadata["labels"]["warmfleet/fleet"], metadata["annotations"]["warmfleet/fleet"]) == (label, fleet)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"resources": {"accelerators": "L4:0.5"}}, "resources.accelerators"),
        ({"resources": {"memory": "4x"}}, "needs resources.cpus"),
        ({"resources": {"use_spot": True}}, "kubernetes.spot_node_selector"),
        ({"resources": {"image_id": "skypilot:gpu-ubuntu-2004"}}, "resources.image_id"),
        ({"resources": {"image_id": {"elsewhere": "docker:a"}}}, "no image for the context 'test'"),
        ({"resources": {"infra": "k8s/absent"}}, "Name one of: arn:aws/other, test"),
        ({"resources": {"labels": {"warmfleet/controller": "x"}}}, "labels.warmfleet/controller"),
        ({"file_mounts": {"/data": "s3://bucket"}}, "file_mounts./data"),
        ({"volumes": {"data": "claim"}}, "absolute path"),
        ({"volumes": {"/data": {"name": "claim", "colour": "red"}}}, "volumes./data"),
        ({"volumes": {"/data": {"size": "large"}}}, "is not a size"),
        ({"volumes": {"/var/run/warmfleet": "claim"}}, "which Warmfleet needs"),
        ({"config": {"kubernetes": {"kueue": {}}}}, "config.kubernetes.kueue"),
        ({"config": {"kubernetes": {"namespace": "../nodes"}}}, "not the name of a namespace"),
        ({"config": {"kubernetes": {"pod_config": {"metadata": {"name": "mine"}}}}}, "metadata.name"),
        ({"config": {"kubernetes": {"pod_config": {"spec": None}}}}, "the pod's spec"),
        ({"config": patch(restartPolicy="Always")}, "spec.restartPolicy"),
        ({"config": patch(containers=[{"command": ["sleep"]}])}, r"containers\[warmfleet\].command"),
        ({"config": patch(containers=[{"args": ["x"]}])}, "Put the command in `run`"),
        ({"config": patch(containers={"image": "x"})}, "spec.containers must be a list"),
    ],
)
def test_what_cannot_work_is_refused_by_name(fields, words):
    with pytest.raises(SpecError, match=words):
        check(**fields)


def test_what_cannot_matter_is_reported():
    warnings = check(resources={"disk_tier": "best", "disk_size": 10}, config={"gcp": {"vpc_name": "a"}})
    assert warnings == [f"{field} has no effect on Kubernetes." for field in ("resources.disk_tier", "config.gcp")]


def test_a_controller_that_no_pod_could_reach_is_refused():
    with pytest.raises(SpecError, match="WARMFLEET_ADVERTISE_URL"):
        check(context("http://127.0.0.1:80"))


def test_restricted_covers_every_container_and_lets_pod_config_choose_the_user():
    config = patch(
        securityContext={"runAsUser": 7}, containers=[{"name": "sidecar"}], initContainers=[{"name": "seed"}]
    )
    found = pod({"restricted": True}, config=config)["spec"]
    assert (found["securityContext"]["runAsUser"], found["securityContext"]["runAsNonRoot"]) == (7, True)
    locked = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    assert [each["securityContext"] for each in found["containers"] + found["initContainers"]] == [locked] * 3
    assert "securityContext" not in pod()["spec"]
    with pytest.raises(InvalidInputError, match="Use cache_claim"):
        KubernetesBackend(context(restricted=True, cache_node_folder="/cache"))


def test_a_misspelt_setting_is_refused():
    with pytest.raises(InvalidInputError, match=r"nearest is kubernetes\.namespace"):
        KubernetesBackend(context(name_space="jobs"))


def test_a_context_brings_its_namespace():
    assert locate(None, None) == Location("test", "jobs")
    assert locate("arn:aws/other", None) == Location("arn:aws/other", "default")
    assert locate(None, "mine") == Location("test", "mine")


def test_a_missing_or_broken_kubeconfig_is_named_and_never_quoted(kubeconfig):
    kubeconfig.write_text("users: [{token: s3cret")
    with pytest.raises(SpecError, match="not a valid kubeconfig") as raised:
        check()
    assert "s3cret" not in str(raised.value)
    kubeconfig.unlink()
    with pytest.raises(SpecError, match="Set KUBECONFIG"):
        check()
