"""The provider as a user gets it: installed elsewhere, with no connection, under Airflow's own commands."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.airflow import ROOT
from tests.support.processes import processes_under
from tests.support.waiting import wait_until
from warmfleet.client import Client, embedded
from warmfleet.home import Home

pytestmark = pytest.mark.timeout(900)

DAG = """
import pathlib
import warmfleet
from airflow.sdk import DAG, task
from warmfleet.airflow import PoolJobOperator, PoolUpOperator

@task
def keep(result):
    pathlib.Path(__file__).with_name("result").write_text(f"{result} {warmfleet.__file__}")

with DAG("installed"):
    pool = PoolUpOperator(task_id="up", spec="pool.yaml")
    keep(PoolJobOperator(task_id="job", worker_pool=pool.handle, run="sleep 3; echo 42 > $WARMFLEET_RESULT").output)
"""


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
    return done.stdout


@pytest.fixture
def checkout(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "provider", source / "provider", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    return source


def install(requirement, folder):
    """Returns a function that runs a module of that installation."""
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--target", folder / "site"]
    call(sys.executable, "-m", "pip", "install", *options, requirement)
    shutil.rmtree(folder / "source")
    env = {
        **os.environ,
        "PYTHONPATH": str(folder / "site"),
        "AIRFLOW_HOME": str(folder / "airflow"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__WARMFLEET__MIN_DEFERRAL_SECONDS": "0",
    }
    return lambda *arguments: call(sys.executable, "-m", *arguments, env=env, cwd=folder)


def wheel_of(checkout):
    call(sys.executable, "-m", "build", "--wheel", "--no-isolation", checkout)
    (wheel,) = checkout.glob("dist/*.whl")
    return wheel


def git_url_of(checkout):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Release"]):
        call("git", *arguments, cwd=checkout)
    return f"git+{checkout.as_uri()}"


def test_airflow_lists_the_installed_provider_and_runs_its_command_line(checkout, tmp_path):
    run = install(wheel_of(checkout), tmp_path)

    providers = json.loads(run("airflow", "providers", "list", "-o", "json"))
    assert "airflow-provider-warmfleet" in [provider["package_name"] for provider in providers]
    assert "validate" in run("airflow", "warmfleet", "--help")
    (tmp_path / "pool.yaml").write_text("pool: {workers: 3}")
    assert json.loads(run("airflow", "warmfleet", "validate", "pool.yaml", "--json"))["min_replicas"] == 3
    assert run("airflow", "config", "get-value", "warmfleet", "outage_seconds").split()[-1] == "300"
    assert (tmp_path / "site/warmfleet/py.typed").exists()


@pytest.mark.slow
@pytest.mark.parametrize("source_of", [wheel_of, git_url_of])
def test_a_dag_runs_on_an_embedded_controller_and_leaves_nothing(checkout, tmp_path, source_of):
    run = install(source_of(checkout), tmp_path)
    dags = tmp_path / "airflow/dags"
    dags.mkdir(parents=True)
    (dags / "installed.py").write_text(DAG)
    (dags / "pool.yaml").write_text("pool: {workers: 1}")
    run("airflow", "db", "migrate")
    try:
        run("airflow", "dags", "test", "installed")

        assert (dags / "result").read_text() == f"42 {tmp_path}/site/warmfleet/__init__.py"
        wait_until(lambda: not Client().fleets(), what="the run's pool to go")
    finally:
        Client().down(pattern="*", cancel_jobs=True)
        embedded.stop(Home.locate())
    wait_until(lambda: not processes_under(tmp_path), what="every process to end")
