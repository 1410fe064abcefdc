import json

import pytest

from tests.airflow.manual import write_documented_dags
from tests.airflow.scenario import Scenario
from tests.support.airflow import PATIENCE, Airflow
from tests.support.controller import unique_name


@pytest.fixture(scope="session")
def airflow(tmp_path_factory):
    folder = tmp_path_factory.mktemp("airflow")
    write_documented_dags(folder / "dags")
    with Airflow(folder).running() as airflow:
        yield airflow


@pytest.fixture
def run(controller, monkeypatch):
    """A `Runner` whose operators reach `controller`, and defer whenever there is anything to wait for."""
    from tests.airflow.runner import Runner

    connection = {"conn_type": "warmfleet", "host": controller.url, "password": controller.token}
    monkeypatch.setenv("AIRFLOW_CONN_WARMFLEET_DEFAULT", json.dumps(connection))
    monkeypatch.setenv("AIRFLOW__WARMFLEET__WORKER_WAIT_SECONDS", "0")
    monkeypatch.setenv("AIRFLOW__WARMFLEET__MIN_DEFERRAL_SECONDS", "0")
    return Runner()


@pytest.fixture
def pool(client):
    """The name of a ready pool with one worker."""
    name = unique_name("pool")
    client.wait_ready(client.apply_pool(name, {"pool": {"workers": 1}}), timeout=120)
    return name


@pytest.fixture(scope="session")
def start(airflow, tmp_path_factory):
    """Start a `Scenario`. A module starts all of its own at once, so that their waits overlap."""
    airflow.client.wait_ready(airflow.client.apply_pool("scenarios", {"pool": {"workers": 2}}), PATIENCE)
    return lambda dag_id: Scenario(airflow, dag_id, tmp_path_factory.mktemp(dag_id))
