"""What a task's settings and the scheduler's options become in its job."""

import io
import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support.controller import unique_name
from tests.support.waiting import wait_until
from warmfleet.airflow import config
from warmfleet.airflow.executor import pools
from warmfleet.airflow.executor.environment import worker_variables
from warmfleet.airflow.executor.jobs import priority_of, read_executor_config
from warmfleet.airflow.executor.local_variables import LocalVariables
from warmfleet.airflow.executor.uploads import Uploads
from warmfleet.model.errors import FleetFailedError, SpecError
from warmfleet.runtime.workloads import loading

OURS = "warmfleet.airflow.WarmfleetExecutor"


def test_every_weight_has_a_priority_and_they_keep_their_order():
    weights = [-(2**40), -5000, -500, -1, 0, 1, 2, 500, 501, 1000, 1040, 10**6, 2**31]
    priorities = [priority_of(weight) for weight in weights]

    assert priorities == sorted(set(priorities))
    assert (priorities[0], priorities[2:8], priorities[-1]) == (-1000, weights[2:8], 1000)


@pytest.mark.parametrize(
    ("given", "priority"),
    [(None, 3), ({"priority": 0}, 0), ({"resources": {"priority": 9}}, 9), ({"pod_override": object()}, 3)],
)
def test_a_priority_takes_the_place_of_the_weight(given, priority):
    assert read_executor_config(given, 3)[1] == priority


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"resource": {}}, "unknown key 'resource'"),
        ({"priority": "high"}, "`priority` is 'high'"),
        ({"priority": True}, "`priority` is True"),
        ({"priority": 1001}, "from -1000 to 1000"),
        ({"resources": {"cpus": "many"}}, "resources.cpus"),
        ({"resources": 4}, "resources"),
    ],
)
def test_a_mistake_in_executor_config_is_named(given, message):
    with pytest.raises(SpecError, match=f"^executor_config: .*{message}"):
        read_executor_config(given, 1)


def test_options_travel_but_keys_do_not_and_passwords_are_secrets(monkeypatch):
    kept = ["DATABASE__SQL_ALCHEMY_CONN", "API_AUTH__JWT_SECRET", "API__SECRET_KEY", "CORE__FERNET_KEY"]
    for option in [*kept, "CELERY__BROKER_URL", "SECRETS__BACKEND_KWARGS", "TEAM___CELERY__BROKER_URL"]:
        monkeypatch.setenv(f"AIRFLOW__{option}", "stays-here")
    sent = {"AIRFLOW__COMPANY__REGION": "100% north", "AIRFLOW__COMPANY__USE_TOKEN": "True"}
    hidden = {"AIRFLOW__COMPANY__API_TOKEN": "hidden", "AIRFLOW__SMTP__SMTP_PASSWORD": "also hidden"}
    hidden["AIRFLOW__COMPANY__WAREHOUSE"] = "postgresql://etl:hunter2@warehouse/sales"
    for name, value in {**sent, **hidden}.items():
        monkeypatch.setenv(name, value)

    envs, secrets = worker_variables(None)

    assert secrets == hidden
    assert sent.items() <= envs.items()
    assert "stays-here" not in str(envs)
    assert [name for name, value in envs.items() if "airflow-home-" in value] == []


def test_the_schedulers_variables_are_in_a_private_file_and_not_in_the_job(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    given = {"CLOUD_KEY": "stays-here", "AIRFLOW__CORE__FERNET_KEY": "a key", "WARMFLEET_HOME": str(tmp_path / "state")}
    for name, value in {**given, "PYTHONPATH": "lib"}.items():
        monkeypatch.setenv(name, value)
    local = LocalVariables()
    file = Path(local.describe()["variables_file"])
    file.unlink()
    local.restore()

    assert "stays-here" not in str(worker_variables(local))
    written = json.loads(file.read_text())
    assert [written.get(name) for name in (*given, "PYTHONPATH")] == ["stays-here", None, None, str(tmp_path / "lib")]
    assert file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("pool", "gpus"), [({}, ""), ({"WARMFLEET_SCHEDULER_GPUS": "1"}, "0,1")])
def test_a_worker_that_borrows_the_schedulers_python_takes_its_variables_but_keeps_the_pools(tmp_path, pool, gpus):
    python, file = tmp_path / "python", tmp_path / "variables.json"
    python.write_text("#!/bin/sh\n/usr/bin/env")
    python.chmod(0o755)
    theirs = {"HOME": "/home/airflow", "CLOUD_KEY": "key", "REGION": "north", "CUDA_VISIBLE_DEVICES": "0,1"}
    file.write_text(json.dumps(theirs))
    worker = {"HOME": "/w", "VIRTUAL_ENV": "/w/python", "HF_TOKEN_PATH": "/w/token", "CUDA_VISIBLE_DEVICES": ""}
    worker |= {"WARMFLEET_SCHEDULER": json.dumps({"python": str(python), "variables_file": str(file)})}
    borrow = f"import runpy; runpy.run_path({loading.__file__!r})['borrow_schedulers_python']()"

    printed = subprocess.check_output(
        [sys.executable, "-S", "-I", "-c", borrow], env=worker | pool | {"REGION": "south"}
    )

    seen = dict(line.split("=", 1) for line in printed.decode().splitlines())
    assert [seen[name] for name in theirs] == ["/home/airflow", "key", "south", gpus]
    assert not {"VIRTUAL_ENV", "HF_TOKEN_PATH"} & seen.keys()


@pytest.mark.parametrize(
    ("executors", "names", "embedded"),
    [
        ("LocalExecutor", set(), True),
        (OURS, {None, OURS, "WarmfleetExecutor"}, True),
        (f"LocalExecutor, warm:{OURS}", {"warm", OURS, "WarmfleetExecutor"}, True),
        (f"CeleryExecutor,{OURS}", {OURS, "WarmfleetExecutor"}, False),
    ],
)
def test_which_tasks_are_ours_and_whether_the_controller_may_be_embedded(monkeypatch, executors, names, embedded):
    monkeypatch.setenv("AIRFLOW__CORE__EXECUTOR", executors)
    assert (config.warmfleet_executor_names(), config.allow_embedded()) == (names, embedded)


def test_links_in_a_dag_folder_are_followed_but_not_in_circles_and_keys_stay(client, tmp_path):
    dags, team = tmp_path / "dags", tmp_path / "team"
    for file in (dags / "airflow.cfg", dags / "airflow.db-wal", dags / "left-out.py", team / "lib/etl.py"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(file.name)
    (dags / ".skyignore").write_text("left-out.py")
    for link, target in {
        dags / "team": team,
        dags / "up": "..",
        dags / "gone": "/no/where",
        team / "back": dags,
    }.items():
        link.symlink_to(target)

    client.download(Uploads(client).of(dags).digest, archive := io.BytesIO())

    with tarfile.open(fileobj=io.BytesIO(archive.getvalue())) as opened:
        assert opened.getnames() == [".skyignore", "team", "team/lib", "team/lib/etl.py"]
        assert opened.extractfile("team/lib/etl.py").read() == b"etl.py"


def test_a_folder_is_sent_again_when_a_file_changes_even_one_that_git_ignores(client, tmp_path):
    (tmp_path / ".gitignore").write_text("generated.py")
    (tmp_path / "generated.py").write_text("a = 1")
    uploads = Uploads(client)
    first = uploads.of(tmp_path)

    (tmp_path / "generated.py").write_text("a = 22")
    wait_until(lambda: uploads.of(tmp_path) != first)


@pytest.mark.parametrize(("envs", "revived"), [(pools._DEFAULT_POOL["envs"], True), ({"MINE": "1"}, False)])
def test_a_failed_pool_with_no_spec_file_is_revived_only_if_the_executor_made_it(client, envs, revived):
    name = unique_name("queue")
    client.apply_pool(name, {"pool": {}, "envs": envs, "setup": "exit 1"})
    with pytest.raises(FleetFailedError):
        client.wait_ready(name, timeout=90)
    queues = pools.QueuePools(client, runs_locally=True)
    queues.note_failure(name)
    queues.revive(name)
    assert len(client.versions(name)) == 1 + revived
    client.down(name)
