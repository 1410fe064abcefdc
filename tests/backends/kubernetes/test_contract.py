import pytest

from tests.backends.contract import BackendContract
from tests.backends.kubernetes.cluster import PATIENCE
from warmfleet.backends.kubernetes import KubernetesBackend
from warmfleet.settings import Settings

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(400)]


class TestKubernetes(BackendContract):
    patience = PATIENCE
    network_delay = 0.05
    settle_seconds = 1

    @pytest.fixture(autouse=True)
    def _on_the_cluster(self, cluster):
        self.cluster, self.host = cluster, cluster.host
        with cluster.as_controller():
            yield
        cluster.until_empty()

    def make_backend(self, context):
        return KubernetesBackend(context)

    def settings(self):
        return Settings(stop_grace_seconds=1, kubernetes={"image": self.cluster.image})

    def kill_agent(self, rig, replica):
        # The hardest case: the record goes at once, while the containers still run.
        self.cluster.kubectl("delete", "pod", replica.name, "--force", "--grace-period=0")
