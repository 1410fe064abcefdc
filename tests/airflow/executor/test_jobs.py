"""What a task's settings and the scheduler's options become in its job."""

import io
import tarfile

import pytest

from tests.support.waiting import wait_until
from warmfleet.airflow import config
from warmfleet.airflow.executor.environment import worker_variables
from warmfleet.airflow.executor.jobs import priority_of, read_executor_config
from warmfleet.airflow.executor.uploads import Uploads
from warmfleet.model.errors import SpecError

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
    for option in [*kept, "CELERY__BROKER_URL", "SECRETS__BACKEND_KWARGS"]:
        monkeypatch.setenv(f"AIRFLOW__{option}", "stays-here")
    sent = {"AIRFLOW__COMPANY__REGION": "100% north", "AIRFLOW__COMPANY__USE_TOKEN": "True"}
    hidden = {"AIRFLOW__COMPANY__API_TOKEN": "hidden", "AIRFLOW__SMTP__SMTP_PASSWORD": "also hidden"}
    for name, value in {**sent, **hidden}.items():
        monkeypatch.setenv(name, value)

    envs, secrets = worker_variables(embedded=False)

    assert secrets == hidden
    assert sent.items() <= envs.items()
    assert "stays-here" not in str(envs)
    assert [name for name, value in envs.items() if "airflow-home-" in value] == []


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
    for file in (dags / "airflow.cfg", dags / "left-out.py", team / "lib/etl.py"):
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
