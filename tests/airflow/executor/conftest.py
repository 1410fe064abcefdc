import pytest

from tests.airflow.executor.deployment import ExecutorAirflow, TaskRun


@pytest.fixture(scope="package")
def airflow(tmp_path_factory):
    with ExecutorAirflow(tmp_path_factory.mktemp("executor")).running() as airflow:
        yield airflow


@pytest.fixture(scope="package")
def start(airflow, tmp_path_factory):
    return lambda dag_id: TaskRun(airflow, dag_id, tmp_path_factory.mktemp(dag_id))
