"""Services whose balancers are pods, under a real controller that has only the shipped Role."""

import contextlib
import json

import pytest
import requests

from tests.backends.kubernetes.cluster import PATIENCE, kubectl, require
from tests.backends.kubernetes.services import SERVER, by_address, steady_traffic, this_checkout
from tests.support.controller import Controller
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(600)]

OURS = "warmfleet/balancer-controller"


@pytest.fixture
def start(cluster, tmp_path):
    """Start the controller, or start it again on the same state with other settings for its balancers."""
    require("KUBE_TEST_NODE_SCRIPT", "it mounts this checkout, which only .ci/kube-node can")
    usual = {"balancer_replicas": 2, "balancer_image": cluster.image, "balancer_pod_config": this_checkout()}
    options = cluster.controller_options(**usual)
    with contextlib.closing(Controller(tmp_path, **options)) as controller:

        def start(**settings):
            config = json.loads(controller.home.config.read_text())
            controller.home.config.write_text(json.dumps(config | {"kubernetes": options["kubernetes"] | settings}))
            return controller.start()

        yield start
    kinds = "pods,services,secrets,poddisruptionbudgets"
    wait_until(lambda: not cluster.names(kinds, OURS), PATIENCE, "every endpoint's objects to go")
    cluster.until_empty()


def apply(client, tag, **options):
    spec = {"run": SERVER, "envs": {"TAG": tag}, "service": {"ports": 8080, "replicas": 2}}
    return client.wait_ready("api", PATIENCE, version=client.apply_service("api", spec, **options).version)


def ready_balancers(cluster):
    pods = json.loads(cluster.kubectl("get", "pods", "-l", OURS, "-o", "json"))["items"]
    staying = (pod for pod in pods if "deletionTimestamp" not in pod["metadata"])
    return {pod["metadata"]["name"] for pod in staying if pod["status"].get("containerStatuses", [{}])[0].get("ready")}


def tags(url):
    """Return the versions that answer on enough new connections to meet every balancer."""
    return {requests.post(url, timeout=PATIENCE).json()["tag"] for _ in range(30)}


def test_no_request_fails_through_a_rollout_a_gated_release_an_eviction_and_an_upgrade(start, cluster):
    controller = start()
    with controller.client() as client:
        endpoint = apply(client, "first").endpoint
        url = by_address(endpoint)
        with steady_traffic(url) as traffic:
            apply(client, "rolled")
            assert tags(url) == {"rolled"}

            candidate = apply(client, "gated", mode="blue_green", promote=False)
            assert (tags(url), tags(by_address(candidate.preview_endpoint))) == ({"rolled"}, {"gated"})
            client.promote("api")
            assert tags(url) == {"gated"}

            evicted, survivor = ready_balancers(cluster)
            cluster.evict(evicted)
            wait_until(lambda: evicted not in cluster.names("pods", OURS), PATIENCE, "the evicted pod to go")
            old = wait_until(lambda: len(names := ready_balancers(cluster)) == 2 and names, PATIENCE)
            assert survivor in old

            controller.kill()
            traffic.wait_more(100)
            upgraded = this_checkout() | {"metadata": {"labels": {"release": "next"}}}
            start(balancer_pod_config=upgraded)
            wait_until(lambda: old.isdisjoint(cluster.names("pods", OURS)), PATIENCE, "the old balancers to go")
            assert ready_balancers(cluster) == set(cluster.names("pods", "release=next"))
            traffic.wait_more(100)
        assert traffic.seen("tag") == {"first", "rolled", "gated"}
        assert client.status("api").endpoint == endpoint
        assert f"{evicted} " in client.fleet_logs("api", source="balancer")


def test_the_budget_spares_the_last_balancer_and_strays_are_swept(start, cluster):
    controller = start()
    with controller.client() as client:
        url, own_id = by_address(apply(client, "first").endpoint), client.info().id
        first, last = wait_until(lambda: len(names := ready_balancers(cluster)) == 2 and names, PATIENCE)
        controller.kill()
        cluster.kubectl("wait", "pdb", "--all", "--for=jsonpath={.status.disruptionsAllowed}=1")
        cluster.evict(first)
        with pytest.raises(AssertionError, match="disruption budget"):
            cluster.evict(last)
        assert tags(url) == {"first"}

        ports = {"ports": [{"port": 80}]}
        cluster.create(
            "Service", f"wf-{own_id}-stray", labels={OURS: own_id, "warmfleet/fleet-id": "stray"}, spec=ports
        )
        cluster.create("Service", "of-another", labels={OURS: "00000000", "warmfleet/fleet-id": "other"}, spec=ports)
        start()
        wait_until(lambda: f"wf-{own_id}-stray" not in cluster.names("services", OURS), PATIENCE, "the sweep")
        # It fails if that is missing.
        cluster.kubectl("delete", "service", "of-another")


def test_a_full_quota_of_secrets_holds_up_no_balancer_and_a_lone_one_has_no_budget(start, cluster, request):
    controller = start()
    with controller.client() as client:
        apply(client, "first")
        old = wait_until(lambda: len(names := ready_balancers(cluster)) == 2 and names, PATIENCE)
        controller.kill()
        cluster.kubectl("create", "quota", "full", "--hard=secrets=0")
        request.addfinalizer(lambda: cluster.kubectl("delete", "quota", "full"))
        cluster.kubectl("wait", "quota/full", "--for=jsonpath={.status.hard.secrets}=0")
        cluster.kubectl("delete", "pod", *old, "--grace-period=1")
        start(balancer_replicas=1)
        wait_until(lambda: len(ready_balancers(cluster)) == 1, PATIENCE, "a new balancer")
        assert not cluster.names("poddisruptionbudgets", OURS)


def test_a_balancer_meets_the_restricted_level_and_a_wrong_image_is_named(start, cluster):
    namespace = cluster.add_namespace()
    kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
    controller = start(namespace=namespace, restricted=True, balancer_image="No/Such/Image", balancer_pod_config={})
    with controller.client() as client:
        client.apply_service("api", {"run": SERVER, "envs": {"TAG": "first"}, "service": {"ports": 8080}})
        wait_until(lambda: "kubernetes.balancer_image" in (client.status("api").reason or ""), PATIENCE)
        assert not client.status("api").ready
