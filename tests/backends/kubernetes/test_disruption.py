import asyncio

from warmfleet.backends.kubernetes.api import RefusedError
from warmfleet.backends.kubernetes.disruption import DisruptionGuard

KEY = "karpenter.sh/do-not-disrupt"


class Namespace:
    """Stands in for a watch and its API server, and applies each patch at once."""

    root = ""

    def __init__(self, **annotations):
        self.api, self.patches, self.may_patch = self, 0, True
        self.pods = {name: {"metadata": {"annotations": each}} for name, each in annotations.items()}

    async def call(self, method, path, body):
        self.patches += 1
        if not self.may_patch:
            raise RefusedError({"code": 403, "reason": "Forbidden", "message": "User cannot patch pods"})
        metadata = self.pods[path.removeprefix("/pods/")]["metadata"]
        merged = metadata["annotations"] | body["metadata"]["annotations"]
        metadata["annotations"] = {key: value for key, value in merged.items() if value is not None}

    def protected_after(self, guard, busy, now):
        asyncio.run(guard.update([self], busy, now))
        return {name for name, pod in self.pods.items() if pod["metadata"]["annotations"].get(KEY) == "true"}


def test_a_worker_is_protected_until_it_has_been_idle_for_a_minute():
    namespace, guard = Namespace(a={}, b={}), DisruptionGuard()
    for busy, now in [(["a"], 0), ([], 30), (["a"], 31), ([], 90)]:
        assert namespace.protected_after(guard, busy, now) == {"a"}
    assert namespace.protected_after(guard, [], 91) == set()
    assert namespace.patches == 2


def test_a_new_controller_removes_its_own_annotation_and_never_the_user_s():
    namespace = Namespace(ours={}, always={KEY: "true"}, never={KEY: "false"})
    assert namespace.protected_after(DisruptionGuard(), list(namespace.pods), 0) == {"ours", "always"}
    assert namespace.protected_after(DisruptionGuard(), [], 0) == {"always"}


def test_a_role_without_patch_is_reported_once_and_tried_again_later(caplog):
    namespace, guard = Namespace(a={}), DisruptionGuard()
    namespace.may_patch = False
    for now in (0, 1, 300, 301):
        assert namespace.protected_after(guard, ["a"], now) == set()
    assert (namespace.patches, caplog.text.count("rbac.yaml")) == (2, 1)
    namespace.may_patch = True
    assert namespace.protected_after(guard, ["a"], 600) == {"a"}
