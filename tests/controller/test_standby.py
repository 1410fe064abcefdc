"""A standby on another host takes over while a job runs on the first host's local backend."""

import contextlib
import subprocess
import sys

import psutil
import pytest

from tests.support.controller import Controller
from tests.support.processes import processes_under
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

# A host name and a boot id of its own. The two controllers even share their state folder, as they might over a network.
DISGUISE = "hostname standby && mount --bind /proc/sys/kernel/random/uuid /proc/sys/kernel/random/boot_id"
ELSEWHERE = ("unshare", "--uts", "--mount", "sh", "-c", f'{DISGUISE} && exec "$@"', "sh")


@pytest.fixture(params=["another host", "another state folder"])
def hosts(request, postgres, tmp_path):
    """Return a running controller, and its standby, which is not started."""
    if request.param == "another host" and subprocess.run(["env", *ELSEWHERE, "true"]).returncode:
        pytest.skip("needs the right to make UTS and mount namespaces")
    settings = {
        "database_url": postgres.new_database(),
        "secret_key": "the key that both controllers have",
        "agent_poll_seconds": 1,
        "agent_lost_seconds": 5,
    }
    first = Controller(tmp_path / "first", **settings)
    if request.param == "another host":
        command = (*ELSEWHERE, sys.executable, "-m", "warmfleet.controller")
        # It listens elsewhere, so the first host's agents do not reach it.
        standby = Controller(first.home.path, {"WARMFLEET_LISTEN": "127.0.0.2:0"}, command, **settings)
    else:
        standby = Controller(tmp_path / "standby", **settings)
    with contextlib.closing(first), contextlib.closing(standby):
        yield first.start(), standby


def take_over_during_a_job(first, standby, board):
    """Return the job once the standby has given its worker up for lost, and has tried to stop that."""
    with first.client() as client:
        client.apply_pool("pool", {"pool": {}})
        job = client.submit({"run": board.hold("job")}, pool="pool")
        board.wait_for("job")
    processes = processes_under(first.home.replicas)
    first.kill()
    with standby.start("--wait-for-lock").client() as client:
        wait_until(lambda: "cannot be confirmed" in (client.job(job).reason or "") or board.said != ["job"])
        wait_until(lambda: client.status("pool").ready_replicas, what="a free worker on the standby")
        waiting = client.job(job)
    assert (waiting.status, waiting.attempts, board.said) == ("RECOVERING", 1, ["job"])
    assert f"in {first.home.replicas}" in waiting.reason
    return job, processes


def test_the_job_waits_until_a_purge_says_that_its_host_is_gone_for_good(hosts, board):
    first, standby = hosts
    job, processes = take_over_during_a_job(first, standby, board)
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    first.process = None
    with standby.client() as client:
        client.replica_down("pool", 1, purge=True)
        board.wait_for("job", times=2)
        board.open("job")
        assert client.wait(job, timeout=60).status == "SUCCEEDED"
