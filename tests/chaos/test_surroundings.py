"""A full disk, a clock that jumps and a network that breaks, each for real."""

import contextlib
import glob
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.support.board import Board
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

PRIVATE_MOUNTS = ("unshare", "--map-root-user", "--mount")


def need(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def test_a_full_disk_pauses_the_controller_and_loses_nothing(start_controller, tmp_path):
    need(subprocess.run(f"{' '.join(PRIVATE_MOUNTS)} true", shell=True).returncode == 0, "user namespaces")
    small, board = tmp_path / "small", Board(tmp_path)
    small.mkdir()
    mount = 'mount -t tmpfs -o size=4m small "$0" && ln -s "$0" "$WARMFLEET_HOME/logs" && exec "$@"'
    command = (*PRIVATE_MOUNTS, "sh", "-c", mount, str(small), sys.executable, "-m", "warmfleet.controller")
    controller = start_controller(command=command, database_url=f"sqlite:///{small}/state.db")
    filler = Path(f"/proc/{controller.process.pid}/root{small}/filler")
    with controller.client() as client:
        client.apply_pool("pool", {"pool": {}})
        job = client.submit({"run": board.hold("job", "seq 20000; echo 7 > $WARMFLEET_RESULT")}, pool="pool")
        board.wait_for("job")
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(5 * 2**20))
        board.open("job")
        body = {"jobs": [{"spec": {"run": board.say("once")}}], "pool": "pool", "request_id": "one call"}
        refused = controller.request("POST", "/v1/jobs", json=body)
        assert (refused.status_code, "full" in refused.text) == (503, True)
        filler.unlink()
        wait_until(lambda: controller.request("GET", "/readyz").ok)
        (second,) = controller.request("POST", "/v1/jobs", json={**body, "repeat": True}).json()["jobs"]
        assert [each.result for each in client.wait_all([job, second["id"]], timeout=90)] == [7, None]
        assert client.logs(job).split() == [str(number) for number in range(1, 20001)]
        assert board.said == ["job", "once"]


def test_a_clock_that_jumps_expires_nothing(start_controller, tmp_path):
    libraries = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    need(libraries, "libfaketime")
    offset, board = tmp_path / "offset", Board(tmp_path)
    offset.write_text("+0")
    env = {
        "LD_PRELOAD": libraries[0],
        "FAKETIME_TIMESTAMP_FILE": str(offset),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }
    controller = start_controller(env=env, local={"inherit_env": list(env)}, agent_poll_seconds=1)
    with controller.client() as client:
        client.apply_pool("pool", {"pool": {"workers": 2, "max_lifetime": "1h", "idle_timeout": "10m"}})
        long = client.submit({"run": board.hold("job"), "timeout": "30m"}, pool="pool", deadline_seconds=1800)
        board.wait_for("job")
        for days in (30, -30):
            (tmp_path / "next").write_text(f"{days:+}d")
            (tmp_path / "next").replace(offset)
            # It outlasts a poll, so that every timer has had its chance to fire.
            job = client.wait(client.submit({"run": "sleep 2; date +%s > $WARMFLEET_RESULT"}, pool="pool"), timeout=90)
            assert round((job.result - job.ended_at) / 86400) == days
        board.open("job")
        assert (client.wait(long, timeout=60).status, board.said) == ("SUCCEEDED", ["job"])
        assert [replica.id for replica in client.status("pool").replicas] == [1, 2]


class Relay:
    """The network between agents and the controller. While it is cut, whatever is sent vanishes."""

    def __init__(self):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.port, self.cut, self.sockets = None, False, []
        threading.Thread(target=self._accept, daemon=True).start()

    def mend(self):
        self.cut = False
        self.close(self.sockets)

    def close(self, sockets=None):
        for each in [self.listener, *self.sockets] if sockets is None else list(sockets):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.create_connection(("127.0.0.1", self.port))
                self.sockets += [near, far]
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self._pump, args=pair, daemon=True).start()

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if not self.cut:
                    sink.sendall(data)
        self.close([source, sink])


def test_an_agent_that_is_cut_off_and_returns_keeps_its_job_and_its_output(start_controller, tmp_path):
    board = Board(tmp_path)
    with contextlib.closing(Relay()) as relay:
        controller = start_controller(advertise_url=relay.url, agent_poll_seconds=1)
        relay.port = int(controller.url.rpartition(":")[2])
        with controller.client() as client:
            client.apply_pool("pool", {"pool": {}})
            job = client.submit({"run": board.hold("job", f"echo meanwhile; {board.say('done')}")}, pool="pool")
            board.wait_for("job")
            relay.cut = True
            board.open("job")
            wait_until(lambda: "stopped reporting" in (client.status("pool").reason or ""))
            relay.mend()
            job = client.wait(job, timeout=90)
            assert (job.status, job.attempts, client.logs(job)) == ("SUCCEEDED", 1, "meanwhile\n")
            assert client.wait_ready("pool", timeout=60).replicas[0].id == 1
