import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.client.specs import SLEEPING_POOL, ready_pool, service
from tests.support.embedded import embedded_home
from tests.support.processes import processes_under
from tests.support.waiting import wait_until
from warmfleet import AsyncClient, Client
from warmfleet.backends.local.environment import INHERITED
from warmfleet.client import embedded
from warmfleet.client.embedded.environment import controller_environment
from warmfleet.home import Home
from warmfleet.model import errors

# Forked after the imports, so that the twenty really do start at once.
RACE = """
import os
from warmfleet import Client

gate, opener = os.pipe()
for _ in range(20):
    if os.fork() == 0:
        os.close(opener)
        os.read(gate, 1)
        os.write(1, b"%d\\n" % Client().info().pid)
        os._exit(0)
os.close(opener)
for _ in range(20):
    os.wait()
"""


@pytest.fixture
def home():
    with embedded_home() as home:
        yield home


def test_twenty_racing_tasks_start_one_controller_that_keeps_nothing_of_theirs(home):
    reader, writer = os.pipe()
    task_environment = {**os.environ, "AIRFLOW__CORE__FERNET_KEY": "marker", "AIRFLOW_CONN_DB": "marker"}
    # It returns only once nothing holds the task's output open.
    output = subprocess.check_output([sys.executable, "-c", RACE], env=task_environment, pass_fds=[writer])
    os.close(writer)
    assert os.read(reader, 1) == b""
    os.close(reader)

    pids = output.split()
    assert pids == pids[:1] * 20
    controller = psutil.Process(int(pids[0]))
    assert set(processes_under(home.path)) == {controller, controller.parent()}
    assert os.getsid(controller.pid) == controller.ppid()
    assert "marker" not in controller.environ().values()
    assert home.token.stat().st_mode & 0o777 == 0o600


def test_it_comes_back_after_any_crash_with_its_state_and_port(home):
    async def ask():
        async with AsyncClient() as client:
            return await client.info()

    with Client() as client:
        client.apply_pool("kept", SLEEPING_POOL)
        first = client.info()
        assert first.embedded
        assert psutil.Process(first.pid) not in psutil.Process().children(recursive=True)

        psutil.Process(first.pid).kill()
        wait_until(lambda: embedded.last_address(home).pid != first.pid, what="the supervisor to restart it")
        second = psutil.Process(client.info().pid)

        second.parent().kill()
        second.kill()
        third = asyncio.run(ask())
        assert third.pid not in (first.pid, second.pid)
        assert (third.id, third.url) == (first.id, first.url)
        assert client.status("kept").kind == "pool"


def test_it_exits_when_idle_and_the_same_client_starts_it_again(home, monkeypatch):
    with Client() as client:
        with monkeypatch.context() as briefly:
            briefly.setenv("WARMFLEET_IDLE_EXIT_SECONDS", "1")
            first = client.info()
        wait_until(lambda: not processes_under(home.path), what="it to exit")
        assert client.info().pid != first.pid


def test_fleets_left_in_it_are_pointed_to_when_another_controller_finds_nothing(home, controller):
    Client().apply_pool("stranded", SLEEPING_POOL)
    embedded.stop(home)
    with pytest.raises(errors.NotFoundError, match=f"Asked the controller at {controller.url}.*still holds 1 fleet"):
        controller.client().status("stranded")


def test_bad_settings_are_shown_at_once(home):
    home.config.write_text("listn: 127.0.0.1:0")
    with pytest.raises(errors.InvalidInputError, match="listn is unknown; the nearest is listen"):
        Client().info()


def test_the_controllers_own_refusal_to_start_is_shown(home):
    home.config.write_text(json.dumps({"tls_cert_file": "/missing/cert.pem", "tls_key_file": "/missing/key.pem"}))
    with pytest.raises(errors.InvalidInputError, match=r"(?s)refuses to start.*/missing/"):
        Client().info()
    wait_until(lambda: not processes_under(home.path))


def test_a_state_folder_that_cannot_be_made_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("WARMFLEET_HOME", str(tmp_path / "file/home"))
    with pytest.raises(errors.InvalidInputError, match=r"file/home.*WARMFLEET_HOME"):
        Client().info()


def test_it_gets_its_settings_and_what_replicas_inherit_but_no_other_variable(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wanted = {pattern.replace("*", "X"): "1" for pattern in INHERITED} | {
        "WARMFLEET_LOCAL_INHERIT_ENV": "MY_*",
        "MY_X": "1",
    }
    given = {**wanted, "KUBECONFIG": "kube.yaml", "AIRFLOW_CONN_DB": "1", "AWS_SECRET_ACCESS_KEY": "1", "HF_TOKEN": "1"}
    added = {"KUBECONFIG": str(tmp_path / "kube.yaml"), "WARMFLEET_HOME": str(Home.locate().path)}
    assert controller_environment(Home.locate(), given) == wanted | added


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux lets a process rename itself.")
def test_a_clean_up_of_python_processes_would_find_only_the_user_s(home):
    with Client() as client:
        client.apply_service("web", service("hello"))
        job = client.submit(pool=ready_pool(client), function={"function": {"name": "f", "source": "def f(): pass"}})
        assert client.wait(job, timeout=120).status == "SUCCEEDED"
        client.wait_ready("web", timeout=120)
        # `pkill` and `killall` match the first file, and `pkill -f` the second.
        names = [
            [Path(f"/proc/{process.pid}/{file}").read_text().strip("\0\n") for file in ("comm", "cmdline")]
            for process in processes_under(home.path, where=lambda each: "http.server" not in str(each.cmdline()))
        ]
    ours = ["agent", "agent", "balancer", "controller", "controller.supervisor", "resident"]
    assert sorted(names) == [[f"warmfleet.{name}"[:15], f"warmfleet.{name}"] for name in ours]
