"""The faults of an API server that a real one does not show on demand."""

import asyncio
import concurrent.futures
import contextlib
import json
import time
from types import SimpleNamespace

import pytest
from aiohttp import web

from tests.backends.rigs import SpecRig
from tests.backends.servers import ThreadedServer
from tests.support.waiting import wait_until
from warmfleet.backends.base import BackendUnreachableError
from warmfleet.backends.kubernetes import KubernetesBackend
from warmfleet.settings import Settings


def refusal(code, reason="", **headers):
    return web.json_response({"kind": "Status", "code": code, "reason": reason}, status=code, headers=headers)


class ScriptedApiServer(ThreadedServer):
    """Lists one pod to a page. `answers` are given before any real one, and `send` feeds the open watch."""

    def __init__(self):
        super().__init__()
        self.pods, self.answers, self.requests = {}, [], []
        self.pod_events = []  # or the response to give instead
        self.token = "first"
        self._events = asyncio.Queue()

    def application(self):
        application = web.Application()
        application.router.add_get("/api/v1/namespaces/default/pods", self._pods)
        application.router.add_get("/api/v1/namespaces/default/pods/deleted", self._not_found)
        application.router.add_get("/api/v1/namespaces/default/events", self._list_events)
        return application

    def add(self, name, version="1"):
        status = {"phase": "Running", "containerStatuses": [{"name": "warmfleet", "state": {"running": {}}}]}
        metadata = {"name": name, "uid": name, "resourceVersion": version}
        self.pods[name] = {"metadata": metadata, "spec": {"containers": []}, "status": status}
        return self.pods[name]

    def send(self, kind=None, found=None):
        self.call(self._events.put(kind and {"type": kind, "object": found}))

    def watches(self):
        return [query["resourceVersion"] for query in self.requests if "watch" in query]

    async def _list_events(self, request):
        if isinstance(self.pod_events, web.Response):
            return self.pod_events
        return web.json_response({"items": self.pod_events, "metadata": {"resourceVersion": "1"}})

    async def _not_found(self, request):
        return refusal(404, "NotFound")

    async def _pods(self, request):
        self.requests.append(dict(request.query))
        if self.answers:
            return self.answers.pop(0)
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            return refusal(401)
        if "watch" not in request.query:
            index, pods = int(request.query.get("continue", 0)), list(self.pods.values())
            more = {"continue": str(index + 1)} if index + 1 < len(pods) else {}
            return web.json_response({"items": pods[index : index + 1], "metadata": {"resourceVersion": "1", **more}})
        response = web.StreamResponse()
        await response.prepare(request)
        while event := await self._events.get():
            await response.write(json.dumps(event).encode() + b"\n")
        return response


@pytest.fixture
def servers():
    with contextlib.closing(ScriptedApiServer()) as first, contextlib.closing(ScriptedApiServer()) as second:
        yield {"first": first.come_up(), "second": second.come_up()}


@pytest.fixture
def server(servers):
    return servers["first"]


@pytest.fixture
def rig(servers, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("first")
    config = {
        "current-context": "first",
        "clusters": [{"name": name, "cluster": {"server": server.url}} for name, server in servers.items()],
        "contexts": [{"name": name, "context": {"cluster": name, "user": "me"}} for name in servers],
        "users": [{"name": "me", "user": {"tokenFile": str(tmp_path / "token")}}],
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    contract = SimpleNamespace(host="127.0.0.1", patience=60, settings=Settings, make_backend=KubernetesBackend)
    with contextlib.closing(SpecRig(contract, tmp_path)) as rig:
        yield rig


def until_states(rig, expected):
    def reached():
        with contextlib.suppress(BackendUnreachableError):
            return rig.states() == expected

    wait_until(reached, what=expected)


def test_it_lists_once_and_then_only_watches_resuming_from_the_last_bookmark(rig, server):
    server.add("a"), server.add("b")
    assert rig.states() == {"a": "running", "b": "running"}
    rig.changed.clear()
    server.send("DELETED", server.pods.pop("a"))
    assert rig.changed.wait(60)
    assert rig.states() == {"b": "running"}
    server.send("BOOKMARK", {"metadata": {"resourceVersion": "9"}})
    server.send()
    wait_until(lambda: server.watches() == ["1", "9"])
    assert len(server.requests) == 4
    assert {query["labelSelector"] for query in server.requests} == {
        f"warmfleet/controller={rig.context.controller_id}"
    }


def test_after_an_expired_watch_it_finds_what_it_missed(rig, server):
    server.add("a")
    assert rig.states() == {"a": "running"}
    server.pods.clear()
    server.add("b")
    server.send("ERROR", {"kind": "Status", "code": 410, "reason": "Expired"})
    wait_until(lambda: rig.states() == {"b": "running"})


def test_throttling_is_waited_out(rig, server):
    server.add("a")
    server.answers = [refusal(429, **{"Retry-After": "0"}) for _ in range(3)]
    assert rig.states() == {"a": "running"}


def test_throttling_that_does_not_end_is_an_outage(rig, server):
    assert rig.states() == {}
    wait_until(server.watches)
    server.answers = [refusal(429, **{"Retry-After": "0"}) for _ in range(7)]
    with pytest.raises(BackendUnreachableError, match="HTTP 429"):
        rig.call(rig.backend.list({"a": {"context": "first", "namespace": "default"}}, ["a"]))
    assert len(server.answers) == 1


@pytest.mark.parametrize(
    ("last_seen", "uid", "may_be_running"),
    [("Running", "deleted", True), ("Succeeded", "deleted", False), (None, "deleted", True), (None, None, False)],
)
def test_a_stop_waits_for_a_pod_without_a_record_only_if_it_may_be_running(rig, server, last_seen, uid, may_be_running):
    assert rig.states() == {}
    if last_seen:
        pod = server.add("deleted")
        pod["spec"].update(nodeName="node", terminationGracePeriodSeconds=600)
        pod["status"]["phase"] = last_seen
        rig.changed.clear()
        server.send("DELETED", server.pods.pop("deleted"))
        assert rig.changed.wait(60)
    stopping = rig.submit(rig.backend.stop("deleted", {"context": "first", "namespace": "default", "uid": uid}, 1))
    if may_be_running:
        with pytest.raises(concurrent.futures.TimeoutError):
            stopping.result(1)
        stopping.cancel()
    else:
        stopping.result(60)


def test_an_expired_token_is_read_again(rig, server, tmp_path):
    assert rig.states() == {}
    (tmp_path / "token").write_text("second")
    server.token = "second"
    server.send()
    wait_until(lambda: len(server.watches()) == 3)
    server.send("ADDED", server.add("a"))
    until_states(rig, {"a": "running"})


def test_an_outage_is_an_error_and_never_an_empty_list(rig, server):
    server.add("a")
    assert rig.states() == {"a": "running"}
    server.go_down()

    def noticed():
        try:
            assert rig.states() == {"a": "running"}
        except BackendUnreachableError:
            return True

    wait_until(noticed)
    with pytest.raises(BackendUnreachableError):
        rig.call(rig.backend.stop("a", {}, 1))
    rig.changed.clear()
    server.come_up()
    assert rig.changed.wait(60)
    assert rig.states() == {"a": "running"}


def test_a_404_that_is_not_kubernetes_own_confirms_no_stop(rig):
    with pytest.raises(BackendUnreachableError, match="HTTP 404"):
        rig.call(rig.backend.stop("a", {"context": "first", "namespace": "default"}, 1))


def test_one_cluster_s_outage_leaves_its_pods_in_doubt_and_the_other_s_in_view(rig, servers):
    servers["first"].add("a")
    servers["second"].go_down()
    known = {"a": {"context": "first", "namespace": "default"}, "b": {"context": "second", "namespace": "default"}}
    found = rig.call(rig.backend.list(known, []))
    assert {name: seen.state for name, seen in found.items()} == {"a": "running", "b": "unreachable"}


def event(reason, age, message="", uid="a"):
    at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - age))
    return {"metadata": {"creationTimestamp": at}, "involvedObject": {"uid": uid}, "reason": reason, "message": message}


def test_capacity_is_coming_from_an_autoscaler_s_promise_until_it_gives_up_or_takes_too_long(rig, server):
    server.add("a")["status"] = {"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False"}]}
    cases = [
        ([], False),
        ([event("TriggeredScaleUp", 200), event("FailedScheduling", 100, "0/3 nodes are available")], True),
        ([event("Nominated", 100), event("NotTriggerScaleUp", 200)], True),
        ([event("TriggeredScaleUp", 200), event("NotTriggerScaleUp", 100)], False),
        ([event("Nominated", 200), event("FailedScheduling", 100, "Failed to schedule pod, no instance type")], False),
        ([event("Nominated", 1000), event("Nominated", 100)], False),
        ([event("Nominated", 100, uid="another")], False),
        (refusal(403, "Forbidden"), False),
        (refusal(503), True),
    ]
    for server.pod_events, coming in cases:
        seen = rig.call(rig.backend.list({}, []))["a"]
        assert (seen.no_capacity, seen.capacity_coming) == (True, coming), server.pod_events
