"""A real scheduler whose only executor is Warmfleet's, and whose default queue is a pool of pods that starts empty."""

import configparser
import shutil
import sysconfig
from pathlib import Path

import pytest

from tests.airflow.executor.deployment import STANDARD_EXAMPLES, TaskRun
from tests.backends.kubernetes import airflow_pods
from tests.backends.kubernetes.cluster import require
from tests.support.airflow import PATIENCE, Airflow
from tests.support.controller import Controller
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(2 * PATIENCE)]


@pytest.fixture(scope="module")
def airflow(cluster, tmp_path_factory):
    require("KUBE_TEST_NODE_SCRIPT", "it mounts this machine's packages, which only .ci/kube-node can")
    folder = tmp_path_factory.mktemp("executor")
    options = {
        **airflow_pods.OPTIONS,
        "core.executor": "warmfleet.airflow.WarmfleetExecutor",
        "core.dags_are_paused_at_creation": True,
    }
    airflow = Airflow(folder, [Path(__file__).parent / "dags"], options)
    airflow.controller = Controller(folder / "cluster-controller", **cluster.controller_options())
    shutil.copy(STANDARD_EXAMPLES / "example_bash_operator.py", folder / "dags")
    spec = {
        "pool": {"min_workers": 0, "max_workers": 1, "tasks_per_worker": 4},
        "envs": airflow_pods.envs(airflow, cluster),
        "config": {"kubernetes": {"pod_config": airflow_pods.pod_config(Path(sysconfig.get_path("purelib")), folder)}},
    }
    with airflow.running():
        airflow.client.apply_pool("default", spec)
        airflow.api("POST", "/connections", json={"connection_id": "warehouse", "conn_type": "http", "login": "ada"})
        yield airflow


@pytest.fixture(scope="module")
def run(airflow):
    airflow.unpause("on_pods")
    return TaskRun(airflow, "on_pods", airflow.folder).wait()


def test_tasks_map_defer_and_read_connections_on_a_pod(cluster, run):
    seen = run.xcom("look_around")
    assert [seen["pod"]] == cluster.names("pods")
    assert (run.xcom("total"), seen["login"]) == (6, "ada")
    run.wait_statuses("deferring", "SUCCEEDED", "SUCCEEDED")
    assert run.events("state mismatch") == []


def test_a_pod_has_no_database_no_key_and_no_shared_disk(airflow, run):
    seen = run.xcom("look_around")
    assert (seen["sees_the_schedulers_folder"], seen["has_warmfleet"]) == (False, False)
    assert str(airflow.home) not in seen["database"]
    written = configparser.ConfigParser(interpolation=None)
    written.read(airflow.home / "airflow.cfg")
    keys = {airflow.env["AIRFLOW__API_AUTH__JWT_SECRET"], written["core"]["fernet_key"], written["api"]["secret_key"]}
    assert [name for name, value in seen["variables"].items() if any(key in value for key in keys)] == []


def test_an_example_of_the_standard_provider_runs_unchanged(airflow):
    airflow.unpause("example_bash_operator")
    sql = "select state from dag_run where dag_id = 'example_bash_operator' and state in ('success', 'failed')"
    assert wait_until(lambda: airflow.query(sql), PATIENCE, "the scheduled run") == [("success",)]


def test_a_log_outlives_its_pod(airflow, cluster, run):
    airflow.controller.remove_fleets()
    cluster.until_empty()
    assert "said in a pod" in run.log("look_around")
