import contextlib
import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.agent.peer import Peer
from tests.support.processes import processes_under
from warmfleet import agent_bundle
from warmfleet.agent.service import ports

# Python 3.9 mistakes a TLS connection that its peer has closed for a leak.
WARNINGS = ("-Wdefault", "-Wignore::ResourceWarning:asyncio.sslproto")


@functools.cache
def oldest_python():
    """Python 3.9 where there is one, since that is all that the agent may rely on."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    for python in filter(None, [*pyenv.glob("versions/3.9.*/bin/python"), shutil.which("python3.9")]):
        if subprocess.run([python, "-c", "import ssl"], capture_output=True, check=False).returncode == 0:
            return str(python)
    return sys.executable


class Agent:
    """The bundled agent in a process of its own."""

    def __init__(self, folder, peer, env=None, wrapper=(), **plan):
        self.folder = folder.resolve()
        self.home = self.folder / "home"
        self.workdir = self.home / "sky_workdir"
        self.line = peer.expect(**plan)
        self.home.mkdir()
        (folder / "agent.pyz").write_bytes(agent_bundle.build())
        env = {
            "PATH": f"{Path(oldest_python()).parent}:{os.environ['PATH']}",
            "HOME": str(self.home),
            "WARMFLEET_AGENT_URL": peer.url,
            "WARMFLEET_AGENT_TOKEN": self.line.token,
            "WARMFLEET_AGENT_FOLDER": str(self.folder),
            **(env or {}),
        }
        with (folder / "output").open("wb") as output:
            command = [*wrapper, oldest_python(), "-IS", *WARNINGS, folder / "agent.pyz"]
            self.process = subprocess.Popen(command, env=env, stdout=output, stderr=output, start_new_session=True)

    @property
    def output(self):
        return (self.folder / "output").read_text()

    def pid_in(self, name):
        """The process whose pid a script has written to this file in its home."""
        return psutil.Process(int((self.home / name).read_text()))

    def job_files(self):
        """All but the empty output folders that it keeps for the next jobs."""
        entries = (name for _, folders, files in os.walk(self.folder / "jobs") for name in folders + files)
        return [name for name in entries if not name.endswith(".outputs")]

    def close(self):
        with self.line.changing():
            self.line.gone = True
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(60)
        leaked = processes_under(self.folder)
        for process in leaked:
            with contextlib.suppress(psutil.Error):
                process.kill()
        assert not leaked
        assert "Traceback" not in self.output, self.output
        assert "Warning: " not in self.output, self.output


@pytest.fixture
def peer():
    with contextlib.closing(Peer()) as peer:
        yield peer


@pytest.fixture
def start_agent(tmp_path_factory, peer):
    with contextlib.ExitStack() as stack:

        def start(peer=peer, **options):
            return stack.enter_context(contextlib.closing(Agent(tmp_path_factory.mktemp("agent"), peer, **options)))

        yield start


@pytest.fixture
def start_worker(start_agent):
    def start(**options):
        agent = start_agent(**options)
        agent.line.phase("ready")
        return agent

    return start


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    """Shared by a module's tests, which also shows that one job's trouble does not reach the next."""
    with contextlib.closing(Peer()) as peer:
        plan = {"envs": {"POOL": "pool value"}, "secrets": {"POOL_KEY": "pool-secret-value"}}
        with contextlib.closing(Agent(tmp_path_factory.mktemp("agent"), peer, **plan)) as agent:
            agent.peer = peer
            agent.line.phase("ready")
            yield agent


@pytest.fixture
def declared():
    """A free port for a service to declare."""
    claims = ports.PortClaims()
    port = claims.free_port(besides=0)
    claims.release(port)
    return port


@pytest.fixture
def make_folder(tmp_path_factory):
    def make(files):
        folder = tmp_path_factory.mktemp("files")
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        return folder

    return make
