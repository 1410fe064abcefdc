import contextlib
import os
import subprocess
import sys

import pytest
import requests

from tests.client.specs import POOL, SLEEPING_POOL, service

pytestmark = pytest.mark.usefixtures("connected")


def on_a_terminal(*words):
    ours, theirs = os.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": ""}
    command = [sys.executable, "-m", "warmfleet.cli", *words]
    with subprocess.Popen(command, env=environment, stdout=theirs, stderr=theirs), open(ours, "rb", 0) as screen:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while block := screen.read(4096):
                shown += block
    return shown.decode()


def test_a_service_from_up_to_down(run, spec_file):
    endpoint = run("serve", "up", spec_file(service("one")), "-n", "api", "--json").json["endpoint"]
    assert run("serve", "status", "api", "--endpoint").out == f"{endpoint}\n"
    assert {"api", "READY", "1/1", endpoint} <= set(run("serve", "status").rows[1])
    assert "unchanged" in run("serve", "up", spec_file(service("one")), "-n", "api").err
    assert "serve update" in run("serve", "up", spec_file(service("two")), "-n", "api", status=1).err

    assert "warmfleet serve promote api" in run("serve", "update", "api", spec_file(service("two")), "--no-promote").err
    assert "Discarded version 2" in run("serve", "rollback", "api", typed="y\n").out
    assert "--to-version" in run("serve", "rollback", "api").err
    run("serve", "update", "api", spec_file(service("three")), "--no-promote")
    assert requests.get(endpoint, timeout=60).text == "one\n"
    run("serve", "promote", "api")
    assert requests.get(endpoint, timeout=60).text == "three\n"

    assert "GET /" in run("serve", "logs", "api", 1, "--no-follow").out
    assert run("serve", "logs", "api", "--controller", "--json").json["text"]
    assert "99" in run("serve", "logs", "api", 99, status=1).err
    assert "is a service" in run("pool", "down", "api", "--yes", status=1).err
    assert "is gone" in run("serve", "down", "api", "--yes").out
    assert "warmfleet serve status" in run("serve", "status", "api", status=1).err
    assert run("serve", "down", "api", "--json").json == []


def test_a_roll_back_that_would_undo_a_resize_warns_and_can_keep_the_size(run, client):
    def roll_back(*options):
        error = run("serve", "rollback", "api", "--to-version", 1, "--yes", "--detach", *options).err
        return "0 to 3 now, 0 to 1 then" in error, client.status("api").max_replicas

    policy = {"min_replicas": 0, "max_replicas": 1, "target_qps_per_replica": 10}
    spec = {"run": "true", "service": {"ports": 8080, "readiness_probe": "/", "replica_policy": policy}}
    client.wait_ready(client.apply_service("api", spec), 120)
    client.wait_ready(client.resize("api", 0, 3), 120)
    assert roll_back("--keep-size") == (False, 3)
    assert roll_back() == (True, 1)


def test_a_pool_that_fails_shows_its_log_and_what_to_run_next(run, spec_file):
    spec = spec_file({**POOL, "setup": "echo no such package; exit 1"})
    error = run("pool", "apply", spec, "--pool", "my pool; x", status=1).err
    assert "no such package" in error
    assert "warmfleet pool logs 'my pool; x'" in error
    assert "no such package" in run("pool", "logs", "my pool; x", "--no-follow").out


def test_a_pool_is_resized_with_progress_and_colour_only_on_a_terminal(run, spec_file):
    run("pool", "apply", spec_file("# as written\npool: {min_workers: 1, max_workers: 5}"), "-p", "etl", "--workers", 0)
    assert "# as written" in run("pool", "status", "etl", "--yaml").out
    assert "of 1 ready" in on_a_terminal("pool", "apply", "-p", "etl", "--workers", "1")
    assert run("pool", "status", "--json").json[0]["ready_replicas"] == 1
    assert "\x1b[32mREADY" in on_a_terminal("pool", "status")
    assert "\x1b" not in run("pool", "status").out
    assert "Taking down worker 1" in run("pool", "down", "etl", "--worker-id", 1, "--yes").out


def test_down_asks_first_and_refuses_a_pool_with_jobs(run, client):
    for name in ("etl-1", "etl-2", "other"):
        client.apply_pool(name, SLEEPING_POOL)
    client.submit({"run": "sleep 600"}, pool="other")
    assert "--yes" in run("pool", "down", "--all", status=2).err
    assert "3 pools" in run("pool", "down", "--all", typed="\n", status=1).err
    assert "--pattern" in run("pool", "down", "etl-*", "--yes").err
    assert len(client.fleets()) == 3

    assert {each["name"] for each in run("pool", "down", "--pattern", "etl-*", "--json", typed="yes\n").json} == {
        "etl-1",
        "etl-2",
    }
    assert "warmfleet pool down other --cancel-jobs" in run("pool", "down", "other", "--yes", status=1).err
    assert "cancel 1 job" in run("pool", "down", "other", "--cancel-jobs", typed="y\n").err
    assert client.fleets() == []
