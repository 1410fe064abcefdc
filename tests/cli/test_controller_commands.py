import os
import subprocess
import sys

import psutil
import pytest

from tests.support.embedded import embedded_home
from tests.support.processes import processes_under
from tests.support.waiting import wait_until
from warmfleet import Client
from warmfleet.client import embedded
from warmfleet.model.errors import AuthenticationError, ForbiddenError

RUN = [sys.executable, "-m", "warmfleet.cli", "controller", "run"]


@pytest.fixture
def home():
    with embedded_home() as home:
        yield home


def test_start_status_logs_and_stop(run, home):
    assert run("controller", "status", "--json", status=1).json == {"running": False}
    assert not processes_under(home.path)
    started = run("controller", "start", "--json").json
    assert (
        run("controller", "status", "--json").json.items()
        >= {key: started[key] for key in ("id", "pid", "url")}.items()
    )
    assert ["mode:", "embedded"] in run("controller", "status").rows
    assert started["url"] in run("controller", "logs").out
    assert len(run("controller", "logs", "--tail", 1).rows) == 1
    assert run("controller", "stop", "--json").json == {"stopped": True}
    assert not processes_under(home.path)
    assert run("controller", "stop", "--json").json == {"stopped": False}


def test_run_supervises_a_dedicated_controller_until_it_is_told_to_stop(run, home):
    with subprocess.Popen([*RUN, "--listen", "127.0.0.1:0"]) as supervisor:
        try:
            first = wait_until(lambda: embedded.running(home))
            assert psutil.Process(first.pid).ppid() == supervisor.pid
            psutil.Process(first.pid).kill()
            wait_until(lambda: embedded.last_address(home).pid != first.pid)
            assert run("controller", "status", "--json").json.items() >= {"url": first.url, "embedded": False}.items()
        finally:
            supervisor.terminate()
    assert supervisor.returncode == 0


def test_run_exits_2_on_bad_settings(home):
    refused = subprocess.run(RUN, env={**os.environ, "WARMFLEET_MAX_FLEETS": "many"}, capture_output=True, text=True)
    assert refused.returncode == 2
    assert "max_fleets" in refused.stderr
    assert "Traceback" not in refused.stderr


def test_tokens_are_rotated_while_the_controller_runs(run, home):
    local = Client()
    url, first = local.info().url, home.token.read_text().strip()

    def works(token):
        try:
            return bool(Client(url, token).info())
        except AuthenticationError:
            return False

    second = run("controller", "rotate-token", "--keep-old").out.strip()
    wait_until(lambda: works(second))
    assert works(first)
    run("controller", "rotate-token", "--drop-old", "--yes")
    wait_until(lambda: not works(first))

    run("controller", "rotate-token", status=2)
    assert works(second)
    third = run("controller", "rotate-token", "--yes", "--json").json["token"]
    wait_until(lambda: works(third) and not works(second))
    assert local.info().url == url

    reader = run("controller", "rotate-token", "--read-only").out.strip()
    wait_until(lambda: works(reader))
    with pytest.raises(ForbiddenError):
        Client(url, reader).cancel_jobs(name="any")
    assert home.read_only_token.stat().st_mode & 0o777 == 0o600
