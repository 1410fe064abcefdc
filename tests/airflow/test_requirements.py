"""`requirements=` on operators: what the task's log shows, and that a conflict uses none of its retries."""

import uuid

import pytest
from airflow.sdk import DAG
from airflow.sdk.exceptions import AirflowFailException

from tests.support.packages import build_wheel
from warmfleet.airflow import PoolBatchOperator, PoolJobOperator, PoolUpOperator
from warmfleet.airflow.triggers import FleetTrigger
from warmfleet.model.errors import SpecError


@pytest.fixture
def package():
    return f"p{uuid.uuid4().hex[:8]}"


@pytest.fixture
def envs(package, tmp_path):
    """The variables with which a worker finds only the version 1.0 of `package`."""
    build_wheel(tmp_path / "wheels", package, "1.0")
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path / "wheels")}


@pytest.mark.parametrize("deferrable", [False, True])
def test_the_log_of_a_pools_task_shows_the_versions_from_a_file_beside_the_dag(
    run, package, envs, tmp_path, monkeypatch, deferrable
):
    (tmp_path / "requirements.txt").write_text(package)
    with DAG("d") as dag:
        dag.fileloc = str(tmp_path / "dag.py")
        up = PoolUpOperator(task_id="up", name="p", requirements="requirements.txt", envs=envs, deferrable=deferrable)
    records = []
    monkeypatch.setattr(PoolUpOperator, "write", staticmethod(records.append))
    monkeypatch.setattr(FleetTrigger, "_write", staticmethod(records.append))
    run(up)
    # The worker's own output names them too, but that is folded away.
    unfolded, _, _ = "\n".join(records).partition("::group::Setup")
    assert unfolded.count(f"{package}==1.0") == 1


def test_a_jobs_requirements_are_templated(run, pool, package, envs):
    job = PoolJobOperator(
        task_id="t", worker_pool=pool, run=f"{package} > $WARMFLEET_RESULT", requirements=["{{ p }}"], envs=envs
    )
    assert run(job, p=package) == 1.0


def test_a_conflict_fails_each_kind_of_task_for_good(run, pool, package, envs):
    common = {"task_id": "t", "envs": envs, "requirements": [f"{package}==1.0", f"{package}>1"]}
    for operator in (
        PoolUpOperator(name="p", **common),
        PoolJobOperator(worker_pool=pool, run="true", **common),
        PoolBatchOperator(worker_pool=pool, run="true", items=range(50), max_failures=50, **common),
    ):
        with pytest.raises(AirflowFailException, match="unsatisfiable"):
            run(operator)


def test_a_line_that_is_no_requirement_shows_when_the_dag_is_parsed():
    with pytest.raises(SpecError, match="is not a requirement"):
        PoolJobOperator(task_id="t", worker_pool="p", run="true", requirements=["pandas=2"])
