import contextlib

import pytest

from tests.backends.kubernetes.cluster import Cluster, require


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    require("KUBECONFIG", "run `make test-kubernetes`, or name a cluster that the tests may disturb")
    with contextlib.closing(Cluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        yield cluster
