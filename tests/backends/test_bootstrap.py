import contextlib
import os
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

from tests.agent.peer import Peer
from tests.balancer.certificates import self_signed
from warmfleet import agent_bundle
from warmfleet.backends import bootstrap
from warmfleet.backends.base import BackendContext
from warmfleet.home import Home
from warmfleet.settings import Settings


@pytest.fixture
def peer():
    with contextlib.closing(Peer()) as peer:
        yield peer


@pytest.fixture
def boot(tmp_path):
    processes = []

    def start(peer, token, script=None, ca_pem=None, path=f"{Path(sys.executable).parent}:{os.environ['PATH']}"):
        context = BackendContext("0000abcd", Settings(), Home(tmp_path), peer.url, ca_pem, print)
        env = {"HOME": str(tmp_path), "PATH": path, "WARMFLEET_AGENT_TOKEN": token}
        env |= bootstrap.variables(context, "~/agent")
        command = [shutil.which("bash"), "-c", script or bootstrap.script()]
        processes.append(subprocess.Popen(command, env=env, cwd=tmp_path, stderr=subprocess.PIPE, text=True))
        return processes[-1]

    yield start
    for process in processes:
        process.terminate()
        process.wait(60)
        process.stderr.close()


def complaint(process):
    output = process.stderr.read()
    assert process.wait(60) != 0
    return bootstrap.failure_reason(output)


def test_it_outwaits_a_controller_that_is_restarting(peer, boot):
    line = peer.expect()
    peer.go_down()
    process = boot(peer, line.token)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.3)
    peer.come_up()
    line.phase("ready")


def test_an_agent_with_another_hash_is_never_written_or_run(peer, boot, tmp_path, monkeypatch):
    script = bootstrap.script()
    monkeypatch.setattr(agent_bundle, "build", lambda: b"print('another agent')")
    assert "is not the one named at launch" in complaint(boot(peer, peer.expect().token, script))
    assert not (tmp_path / "agent").exists()


def test_each_failure_says_why(peer, boot, tmp_path):
    assert "does not know this replica (HTTP 401)" in complaint(boot(peer, "unknown"))
    assert "has no python3" in complaint(boot(peer, "any", path=str(tmp_path)))
    peer.go_down()
    assert "replicas can reach advertise_url" in complaint(boot(peer, "any", bootstrap.script(patience_seconds=0)))
    peer.come_up()


def test_it_verifies_the_controller_against_the_given_authority(boot, tmp_path):
    certificate, key = self_signed()
    (tmp_path / "pair.pem").write_text(certificate + key)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "pair.pem")
    with contextlib.closing(Peer(tls=tls)) as peer:
        line = peer.expect()
        impatient = bootstrap.script(patience_seconds=0)
        assert "CERTIFICATE_VERIFY_FAILED" in complaint(boot(peer, line.token, impatient, self_signed()[0]))
        boot(peer, line.token, ca_pem=certificate)
        line.phase("ready")
