"""No-op tasks on a warm pool of pods, against the Kubernetes executor, in turn under one scheduler.

Both kinds of pod have the same image and the same Airflow, and neither has to pull anything.
"""

import contextlib
import json
import os
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from benchmarks._executors import SLOTS, WARM, ExecutorsAirflow, task_count
from benchmarks.measure import Measure
from tests.backends.kubernetes import airflow_pods
from tests.backends.kubernetes.cluster import Cluster
from tests.support.controller import Controller
from tests.support.postgres import Postgres, find_programs
from tests.support.providers import ENVIRONMENT

MAPPED = task_count(30)
WORKERS = 2
ROUNDS = {"mapped_kubernetes": 2, "mapped_warmfleet": 3}
LIMIT_SECONDS = 300


def run() -> list[Measure]:
    if "KUBE_TEST_NODE_SCRIPT" not in os.environ:
        print("Skipped: this needs the test cluster. docs/reference/performance.md says how to run it there.")
        return []
    if not find_programs():
        print("Skipped: this needs PostgreSQL (apt-get install postgresql).")
        return []
    if not list(ENVIRONMENT.glob("lib/*/site-packages/airflow/providers/cncf")):
        print("Skipped: the test cluster has no network, so first run `make bench-providers` outside it.")
        return []
    with (
        tempfile.TemporaryDirectory() as folder,
        Postgres() as postgres,
        contextlib.closing(Cluster(Path(folder))) as cluster,
    ):
        theirs, ours = _median_seconds(Path(folder), postgres, cluster)
    detail = (
        f"{ours:.1f} s, the median of {ROUNDS['mapped_warmfleet']}, against {theirs:.1f} s, "
        f"the mean of {ROUNDS['mapped_kubernetes']}, for the whole DAG run"
    )
    name = f"{MAPPED} mapped no-op tasks on warm pods, against the Kubernetes executor"
    return [Measure(name, theirs / ours, "times as fast", detail, at_least=4)]


def _median_seconds(folder: Path, postgres: Postgres, cluster: Cluster) -> list[float]:
    template = folder / "pod.json"
    options = {
        **airflow_pods.OPTIONS,
        "core.executor": f"KubernetesExecutor,{WARM}",
        "kubernetes_executor.in_cluster": False,
        "kubernetes_executor.config_file": os.environ["KUBECONFIG"],
        "kubernetes_executor.namespace": cluster.namespace,
        "kubernetes_executor.pod_template_file": template,
        # By default it creates one pod in each of the scheduler's loops, which would hold it back.
        "kubernetes_executor.worker_pods_creation_batch_size": SLOTS,
    }
    airflow = ExecutorsAirflow(folder, postgres.new_database(), options)
    airflow.controller = Controller(folder / "cluster-controller", **cluster.controller_options())
    airflow.add_mapped("warm_up_kubernetes", "KubernetesExecutor", 1)
    airflow.add_mapped("mapped_kubernetes", "KubernetesExecutor", MAPPED)
    airflow.add_mapped("warm_up_warmfleet", "warm", SLOTS)  # enough to reach every worker
    airflow.add_mapped("mapped_warmfleet", "warm", MAPPED)

    packages = Path(sysconfig.get_path("purelib", vars={"base": str(ENVIRONMENT)}))
    pod, envs = airflow_pods.pod_config(packages, folder), airflow_pods.envs(airflow, cluster)
    template.write_text(json.dumps(_pod_template(pod, envs, cluster.image, folder / "dags")))
    pool = {"workers": WORKERS, "tasks_per_worker": SLOTS // WORKERS}
    with airflow.running():
        spec = {"pool": pool, "envs": envs, "config": {"kubernetes": {"pod_config": pod}}}
        airflow.client.wait_ready(airflow.client.apply_pool("default", spec), LIMIT_SECONDS)
        for dag_id in ("warm_up_warmfleet", "warm_up_kubernetes"):
            airflow.run(dag_id).wait()
        return list(airflow.median_seconds(ROUNDS).values())


def _pod_template(pod_config: dict[str, Any], envs: dict[str, str], image: str, dags: Path) -> dict[str, Any]:
    """Return the Kubernetes executor's pod, which has what a worker's pod has, and the DAG folder."""
    envs = {**envs, "AIRFLOW__CORE__DAGS_FOLDER": "/dags", "AIRFLOW__CORE__EXECUTOR": "KubernetesExecutor"}
    container = {
        "name": "base",
        "image": image,
        # The executor's arguments begin with `python`, which this image calls `python3`.
        "command": ["bash", "-c", 'exec python3 "$@"'],
        "env": [{"name": name, "value": value} for name, value in envs.items()],
        "volumeMounts": [{"name": "dags", "mountPath": "/dags", "readOnly": True}],
    }
    spec = {"restartPolicy": "Never", "automountServiceAccountToken": False, "containers": [container]}
    spec["volumes"] = [{"name": "dags", "hostPath": {"path": str(dags)}}, *pod_config["spec"]["volumes"]]
    container["volumeMounts"] += pod_config["spec"]["containers"][0]["volumeMounts"]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "task"}, "spec": spec}
