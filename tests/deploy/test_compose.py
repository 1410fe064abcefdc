import contextlib
import json
import subprocess

import pytest

from tests.deploy.compose import PATIENCE, Topology, compose_config, make_env
from tests.support.waiting import wait_until

# Run beside the scheduler, as a task would be. Arguments: URL, then optionally a token and a body.
REQUEST = """
import json, sys, urllib.request
url, token, body = [*sys.argv[1:], "", ""][:3]
headers = {"Content-Type": "application/json", **({"Authorization": "Bearer " + token} if token else {})}
print(urllib.request.urlopen(urllib.request.Request(url, body.encode() or None, headers)).read().decode())
"""
APPLY = """
from warmfleet import Client
client = Client("http://controller:7400")
client.apply_service("files", {"run": "python3 -m http.server $PORT", "service": {"ports": 8000}})
print(client.wait_ready("files", timeout=300).endpoint)
"""


def test_the_secrets_are_private_random_and_never_overwritten(tmp_path):
    first, second = make_env(tmp_path / "first"), make_env(tmp_path / "second")
    assert len({*first.values(), *second.values()}) == 2 * len(first)
    assert (tmp_path / "first").stat().st_mode & 0o777 == 0o600
    with pytest.raises(subprocess.CalledProcessError):
        make_env(tmp_path / "first")
    assert first["WARMFLEET_TOKEN"] in (tmp_path / "first").read_text()


@pytest.mark.slow
def test_compose_accepts_the_file_and_publishes_only_on_loopback(tmp_path):
    secrets = make_env(tmp_path / "env")
    done = compose_config(tmp_path / "env")
    assert (done.returncode, done.stderr) == (0, "")
    services = json.loads(done.stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["migrate"]

    for missing in secrets:
        (tmp_path / "env").write_text("".join(f"{name}=x\n" for name in secrets if name != missing))
        assert "make_env.py" in compose_config(tmp_path / "env").stderr, missing


@pytest.mark.slow
@pytest.mark.timeout(2400)
@pytest.mark.long
def test_the_example_dag_runs_on_the_topology_and_a_service_outlives_the_controller_s_container(tmp_path):
    with contextlib.closing(Topology(tmp_path)) as topology:
        topology.up()

        def request(url, token="", body=None):
            done = topology.execute("scheduler", "python", "-c", REQUEST, url, token, json.dumps(body) if body else "")
            return done.stdout if done.returncode == 0 else None

        login = {"username": "admin", "password": topology.secrets["AIRFLOW_ADMIN_PASSWORD"]}
        token = json.loads(request("http://api-server:8080/auth/token", body=login))["access_token"]
        dag = "http://api-server:8080/api/v2/dags/search_index"
        wait_until(lambda: request(dag, token), PATIENCE, "the DAG to be parsed")
        assert topology.execute("scheduler", "airflow", "dags", "unpause", "search_index").returncode == 0
        assert request(f"{dag}/dagRuns", token, {"dag_run_id": "test", "logical_date": None})

        def outcome():
            state = json.loads(request(f"{dag}/dagRuns/test", token))["state"]
            return state in ("success", "failed") and state

        assert wait_until(outcome, 3 * PATIENCE) == "success", request(f"{dag}/dagRuns/test/taskInstances", token)
        found = json.loads(request(f"{dag}/dagRuns/test/taskInstances/query/xcomEntries/return_value", token))
        assert found["value"]["hits"]
        assert json.loads(request("http://controller:7400/v1/fleets", topology.secrets["WARMFLEET_TOKEN"])) == []

        variable = f"WARMFLEET_TOKEN={topology.secrets['WARMFLEET_TOKEN']}"
        applied = topology.execute("scheduler", "env", variable, "python", "-c", APPLY)
        endpoint = applied.stdout.strip()
        assert endpoint.startswith("http://controller:300"), applied.stderr
        assert "Directory listing" in request(endpoint)
        assert endpoint in topology.execute("controller", "warmfleet", "serve", "status").stdout
        topology.recreate("controller")
        assert "Directory listing" in wait_until(lambda: request(endpoint), PATIENCE, "the endpoint to be back")
