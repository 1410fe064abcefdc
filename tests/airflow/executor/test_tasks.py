"""Ordinary tasks under a real scheduler whose only executor is Warmfleet's."""

import re
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from airflow import __version__ as airflow_version

from tests.airflow.executor.deployment import TaskRun
from tests.support.airflow import PATIENCE
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("executor"), pytest.mark.timeout(3 * PATIENCE)]


@pytest.fixture(scope="module")
def features(airflow, start):
    airflow.api("POST", "/connections", json={"connection_id": "warehouse", "conn_type": "http", "password": "s3same"})
    airflow.api("POST", "/variables", json={"key": "colour", "value": "green"})
    airflow.unpause("consumer")
    return start("features").wait()


def test_mapped_tasks_pass_xcoms_on_the_default_pool(features):
    assert features.xcom("total") == 12
    assert {job["pool"] for job in features.jobs()} == {"default"}
    assert [job["work"]["map_index"] for job in features.jobs("double")] == [0, 1, 2]


def test_a_task_has_connections_variables_options_plugins_and_policies(features):
    seen = features.xcom("surroundings")
    assert (seen["password"], seen["variable"], seen["option"]) == ("emas3s", "green", "hello")
    assert (seen["python"], seen["policy"]) == (sys.executable, "seen by the cluster policy")
    assert features.xcom("macro") == "QUIET"


def test_a_task_gets_a_copy_of_its_dag_and_no_key(airflow, features):
    seen = features.xcom("surroundings")
    assert seen["file"].startswith(str(airflow.controller.home.path))
    assert [name for name in seen["variables"] if re.search("^AIRFLOW.*(JWT|FERNET|SECRET)", name)] == []


def test_a_task_on_the_default_pool_has_the_schedulers_variables(features):
    # The scheduler has this one from pytest, and no controller passes it on.
    assert "PYTEST_VERSION" in features.xcom("surroundings")["variables"]


def test_a_try_that_defers_or_is_rescheduled_is_several_jobs_and_one_log(features):
    assert features.statuses("deferring") == ["SUCCEEDED"] * 2
    assert features.statuses("third_poke") == ["SUCCEEDED"] * 3
    log = features.log("deferring")
    assert log.index("before the deferral") < log.index("Trigger fired event") < log.index("after the deferral")
    assert features.events("state mismatch") == []


def test_each_try_has_its_own_job_and_log(features):
    assert features.statuses("flaky") == ["FAILED", "SUCCEEDED"]
    assert features.starts("on_retry") == [1]
    assert "the first try fails" in features.log("flaky", attempt=1)
    assert "the first try fails" not in features.log("flaky", attempt=2)
    assert re.search(r"Job \d+ used [\d.]+ CPU seconds, peak memory [1-9][\d,]+ MiB", features.log("flaky", attempt=2))


def test_secrets_are_masked_in_the_log(features):
    assert "the password is ***" in features.log("surroundings")
    assert "[supervisor]" not in features.log("surroundings")


def test_our_own_operators_reach_the_embedded_controller(features):
    assert "from a job" in features.log("ours")


def test_an_asset_starts_its_consumer(airflow, features):
    sql = "select 1 from dag_run where dag_id = 'consumer' and state = 'success'"
    wait_until(lambda: airflow.query(sql), PATIENCE, "the consumer to run")


def test_the_end_of_a_run_spares_the_callback_of_its_last_task(airflow, start):
    run = start("late_callback").wait()
    with airflow.controller.client() as client:
        (owner,) = {job.owner for job in client.jobs(dag_id=run.dag_id).jobs if not job.workload}
        client.end_owner(owner)
    run.go().wait_started("on_success")


def test_a_deadlines_callback_runs_on_the_default_pool_and_a_log_shows_live(airflow, start):
    run = start("deadline")
    run.wait_started("hold")
    wait_until(lambda: "try 1 is holding" in run.log("hold"), what="the live log")
    assert "Could not read" not in run.log("hold")
    wait_until(lambda: airflow.query("select 1 from callback where state = 'success'"), PATIENCE, "the callback")
    with airflow.controller.client() as client:
        assert client.job(int((airflow.home / "missed-deadline").read_text())).name == "missed_deadline"
    run.go().wait()


def test_an_edit_reaches_the_next_task_without_a_new_resident_process(airflow, start):
    first = start("edition").wait().xcom("read")
    parts = airflow.folder / "dags/executor_parts.py"
    (airflow.folder / "dags/.gitignore").write_text(parts.name)
    parts.write_text(parts.read_text().replace('"first"', '"other"'))
    assert [first, start("edition").wait().xcom("read")] == [["first", first[1]], ["other", first[1]]]


def test_a_versioned_bundle_is_read_at_the_runs_version(airflow, start):
    run = start("versioned")
    run.wait_for("wait_for_go", "running")
    airflow.commit_version(2)
    assert run.go().wait().xcom("version") == 1


@pytest.fixture(scope="module")
def bare(airflow, start, tmp_path_factory):
    """A run on a pool that was made by a client, whose Python has all of our packages but Warmfleet."""
    environment = tmp_path_factory.mktemp("environment")
    venv.create(environment, symlinks=True)
    (packages,) = environment.glob("lib/*/site-packages")
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if "warmfleet" not in package.name:
            (packages / package.name).symlink_to(package)
    envs = {"WARMFLEET_PYTHON": str(environment / "bin/python"), "AIRFLOW__COMPANY__GREETING": "bonjour"}
    start("edition").wait()  # which starts the controller
    with airflow.controller.client() as client:
        client.apply_pool("bare", {"pool": {"min_workers": 0, "max_workers": 1}, "envs": envs})
    return start("remote_log").wait()


def test_a_worker_needs_no_warmfleet_and_no_database_and_its_own_options_win(bare):
    seen = bare.xcom("look_around")
    assert seen == {"has_warmfleet": False, "home": [], "airflow_home": None, "greeting": "bonjour", "macros": True}


def test_a_remote_log_takes_the_place_of_the_jobs_log(bare):
    bare.wait_statuses("look_around", "SUCCEEDED")
    log = bare.log("look_around")
    assert ("the remote store" in log, "Warmfleet job" in log, log.count("said on a bare worker")) == (True, False, 1)


def test_a_connection_is_tested_on_a_worker(airflow):
    body = {"connection_id": "files", "conn_type": "fs", "extra": '{"path": "/"}'}
    headers = {"Airflow-Connection-Test-Token": airflow.api("POST", "/connections/enqueue-test", json=body)["token"]}

    def outcome():
        state = airflow.api("GET", "/connections/enqueue-test", headers=headers)["state"]
        return state in ("success", "failed") and state

    assert wait_until(outcome, PATIENCE) == "success"


@pytest.fixture(scope="module")
def mistakes(airflow, start, tmp_path_factory):
    packages = tmp_path_factory.mktemp("packages")
    (packages / "apache_airflow_core-3.0.6.dist-info").mkdir()
    (packages / "apache_airflow_core-3.0.6.dist-info/METADATA").write_text("Name: apache-airflow-core\nVersion: 3.0.6")
    airflow.write_pool("old", {"pool": {"workers": 1}, "envs": {"PYTHONPATH": str(packages)}})
    airflow.write_pool("misspelt", {"pool": {"wrokers": 1}})
    return start("mistakes").wait("failed")


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("unknown_queue", "The queue 'nowhere' has no pool. Put a pool's spec named nowhere.yaml in"),
        ("bad_spec", "Did you mean `workers`?"),
        ("bad_config", "Did you mean `cpus`?"),
        ("too_large", "it needs H100:8, and a worker has no accelerator"),
        ("other_airflow", f"The worker has Airflow 3.0.6, but the scheduler has Airflow {airflow_version}."),
    ],
)
def test_a_mistake_fails_its_task_and_its_log_says_why(mistakes, task, message):
    assert mistakes.states[task] == "failed"
    assert message in mistakes.log(task)


def test_a_pool_that_has_failed_gets_a_fresh_start_with_the_next_task(airflow, start):
    requirements = airflow.pools / "requirements.txt"
    requirements.write_text("--no-index\nmisspelt")
    airflow.write_pool("mended", {"pool": {"workers": 1}, "requirements": requirements.name})
    assert "The requirements cannot be resolved" in start("mended_pool").wait("failed").log("any")
    requirements.write_text("")
    start("mended_pool").wait()


def test_executor_config_sets_resources_and_priority(mistakes):
    (job,) = mistakes.jobs("fine")
    assert (mistakes.states["fine"], job["resources"], job["priority"]) == ("success", "0.5 CPUs", 7)


def test_priority_weight_orders_the_queue_of_a_pool_with_one_slot(airflow, start):
    airflow.write_pool("narrow", {"pool": {"workers": 0, "tasks_per_worker": 1}})
    run = start("ordered")
    run.wait_statuses(None, *["PENDING"] * 3)
    assert "has a maximum of 0 workers" in run.log("weight_1")
    airflow.write_pool("narrow", {"pool": {"workers": 1, "tasks_per_worker": 1}})
    run.go().wait()
    wait_until(lambda: run.statuses() == ["SUCCEEDED"] * 3)
    jobs = sorted(run.jobs(), key=lambda job: job["started_at"])
    assert [job["name"] for job in jobs] == ["weight_20000", "weight_5000", "weight_1"]
    assert jobs[0]["ended_at"] <= jobs[1]["started_at"]


def test_the_standard_providers_examples_run_unchanged(airflow, tmp_path):
    # Each of these has a schedule, or needs a logical date.
    dags = ["example_bash_operator", "example_branch_datetime_operator", "latest_only"]
    for dag_id in dags:
        airflow.unpause(dag_id)
    runs = [
        TaskRun(airflow, name, tmp_path) for name in ("example_sensor_decorator", "example_short_circuit_decorator")
    ]
    for run in runs:
        run.wait()
    sql = "select state from dag_run where dag_id = ? and state in ('success', 'failed')"
    for dag_id in dags:
        assert wait_until(lambda: airflow.query(sql, dag_id), PATIENCE, dag_id) == [("success",)]  # noqa: B023
