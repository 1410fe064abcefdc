"""Short jobs on a warm pool of pods, against the same number of Kubernetes Jobs of the same image.

Both are submitted at once. The Jobs run as many at a time as the cluster admits; the pool has two workers, which
are ready before the clock starts.
"""

import contextlib
import os
import tempfile
import time
from pathlib import Path

from benchmarks._jobs import keyed
from benchmarks.measure import Measure
from tests.backends.kubernetes.cluster import Cluster
from tests.support.controller import Controller

JOBS = 100
WORKERS = 2
LIMIT_SECONDS = 900
POLL_SECONDS = 1


def run() -> list[Measure]:
    if "KUBECONFIG" not in os.environ:
        print("Not run, as it needs a cluster: set KUBECONFIG, or start it with `.ci/kube-node with`.")
        return []
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Cluster(Path(folder))) as cluster:
        start, warm = _on_a_pool(cluster, Path(folder, "controller"))
        cold = _as_kubernetes_jobs(cluster)
    detail = f"{JOBS} Kubernetes Jobs took {cold:.1f} s; the pool took {warm:.2f} s, after {start:.1f} s to start"
    return [
        Measure("speed of a warm pool over Kubernetes Jobs", cold / warm, "times", detail, at_least=20),
        Measure("the same, counting the pool's start", cold / (start + warm), "times"),
    ]


def _on_a_pool(cluster: Cluster, folder: Path) -> tuple[float, float]:
    with contextlib.closing(Controller(folder, **cluster.controller_options())) as controller:
        with controller.start().client() as client:
            began = time.perf_counter()
            client.apply_pool("bench", {"pool": {"workers": WORKERS}})
            client.wait_ready("bench", LIMIT_SECONDS)
            ready = time.perf_counter()
            jobs = client.wait_all(client.submit_many(keyed([{"run": "true"}] * JOBS), pool="bench"), LIMIT_SECONDS)
            done = time.perf_counter()
        if failed := [job for job in jobs if job.status != "SUCCEEDED"]:
            raise RuntimeError(f"A job on the pool failed: {failed[0].reason}")
    return ready - began, done - ready


def _as_kubernetes_jobs(cluster: Cluster) -> float:
    container = {"name": "job", "image": cluster.image, "command": ["bash", "-c", "true"]}
    pod = {"restartPolicy": "Never", "automountServiceAccountToken": False, "containers": [container]}
    jobs = [
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": f"job-{n}"}, "spec": {"template": {"spec": pod}}}
        for n in range(JOBS)
    ]
    began = time.perf_counter()
    cluster.kubectl("create", "-f", "-", send={"apiVersion": "v1", "kind": "List", "items": jobs})
    while True:
        # The time before the question, so that asking is not charged to Kubernetes.
        seconds = time.perf_counter() - began
        if len(cluster.kubectl("get", "jobs", "--field-selector=status.successful=1", "-o", "name").split()) == JOBS:
            return seconds
        if seconds > LIMIT_SECONDS:
            raise RuntimeError(f"The Kubernetes Jobs did not finish within {LIMIT_SECONDS} s.")
        time.sleep(POLL_SECONDS)
