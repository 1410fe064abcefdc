"""The services of a compose file as processes, each with a network, host name, mounts and pids of its own.

This environment stands in for the image, and Debian's PostgreSQL for the official one. It needs root.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import psutil
import pytest

from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
PATIENCE = 400

# What the official image does on its first start.
_POSTGRES = """
data=/var/lib/postgresql/data
chown postgres $data /var/lib/postgresql && chmod 700 $data
exec setpriv --reuid postgres --regid postgres --clear-groups bash -ec "
    initdb --pgdata $data --encoding UTF8 --auth-local trust --auth-host scram-sha-256
    echo 'host all all all scram-sha-256' >> $data/pg_hba.conf
    pg_ctl --pgdata $data --options '-h \\"\\" -k $data' start
    psql --host $data --set ON_ERROR_STOP=1 --file /opt/docker-entrypoint-initdb.d/*.sql
    pg_ctl --pgdata $data stop
    exec postgres -D $data -h '*' -k $data"
"""


def need(what, found):
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")
    return found


def compose_config(env_file):
    program = need("docker-compose, which conda-forge has", shutil.which("docker-compose"))
    command = [program, "--env-file", str(env_file), "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True)


def make_env(path):
    subprocess.run([sys.executable, ROOT / "deploy/compose/make_env.py", path], check=True, capture_output=True)
    return dict(line.split("=", 1) for line in path.read_text().splitlines())


def _ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


class Topology:
    def __init__(self, folder):
        need("root and iproute2", os.geteuid() == 0 and shutil.which("ip"))
        postgres = need("PostgreSQL", sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")))[-1].parent
        self.folder = folder
        self.secrets = make_env(folder / "env")
        self.services = json.loads(compose_config(folder / "env").stdout)["services"]
        self._image_env = dict(re.findall(r"^ENV (\w+)=(.*)$", (ROOT / "Dockerfile").read_text(), re.MULTILINE))
        self._image_env["PATH"] = f"{Path(sys.executable).parent}:{postgres}:/usr/sbin:/usr/bin:/sbin:/bin"
        self._network = f"compose-{uuid.uuid4().hex[:8]}"
        self._namespaces = []
        self._processes = {}

    def up(self):
        self._connect()
        self._wait_for(list(self.services))

    def recreate(self, name):
        """As after an upgrade: only its volumes are left."""
        self._kill(name)
        self._wait_for([name])

    def execute(self, name, *command):
        inside = psutil.Process(self._processes[name].pid).children()[0].pid
        enter = ["nsenter", f"--target={inside}", "--net", "--mount", "--uts", "--pid", "--wd"]
        return subprocess.run([*enter, *command], env=self._env(name), capture_output=True, text=True, timeout=PATIENCE)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def close(self):
        for name in reversed(list(self._processes)):
            self._kill(name)
        for namespace in self._namespaces:
            _ip("netns", "delete", namespace)

    def _connect(self):
        """One bridge, in a namespace that has no other link."""
        self._add_namespace(self._network)
        _ip("-n", self._network, "link", "add", "switch", "up", "type", "bridge")
        hosts = ["127.0.0.1 localhost"]
        for number, name in enumerate(self.services, start=2):
            namespace, address = f"{self._network}-{name}", f"10.202.0.{number}"
            self._add_namespace(namespace)
            cable = ["type", "veth", "peer", "name", "eth0", "netns", namespace]
            _ip("-n", self._network, "link", "add", f"port{number}", "up", "master", "switch", *cable)
            _ip("-n", namespace, "address", "add", f"{address}/24", "dev", "eth0")
            _ip("-n", namespace, "link", "set", "eth0", "up")
            _ip("-n", namespace, "link", "set", "lo", "up")
            hosts.append(f"{address} {name}")
        (self.folder / "hosts").write_text("\n".join(hosts) + "\n")

    def _add_namespace(self, namespace):
        _ip("netns", "add", namespace)
        self._namespaces.append(namespace)

    def _wait_for(self, names):
        for name in names:
            if name not in self._processes:
                self._wait_for(list(self.services[name].get("depends_on", ())))
                self._start(name)
        for name in names:
            wait_until(lambda name=name: self._is_ready(name), PATIENCE, f"{name} to be healthy")

    def _is_ready(self, name):
        process, check = self._processes[name], self.services[name].get("healthcheck")
        assert process.poll() in ((None,) if check else (None, 0)), self.log(name)[-4000:]
        if check is None:
            return process.poll() == 0
        with contextlib.suppress(IndexError):  # it has no child yet
            return self.execute(name, *check["test"][1:]).returncode == 0

    def _env(self, name):
        return {"HOME": str(self.folder), **self._image_env, **self.services[name]["environment"]}

    def _start(self, name):
        service, layers = self.services[name], self.folder / f"layers-{uuid.uuid4().hex}"
        steps = [["hostname", name], ["mount", "--bind", self.folder / "hosts", "/etc/hosts"]]
        for parent in ("opt", "var/lib"):  # so that mount points are made in a layer, and not on this machine
            upper, work = layers / parent / "upper", layers / parent / "work"
            options = f"lowerdir=/{parent},upperdir={upper},workdir={work}"
            steps += [["mkdir", "-p", upper, work], ["mount", "-t", "overlay", "overlay", "-o", options, f"/{parent}"]]
        for volume in service["volumes"]:
            source = self.folder / "volumes" / volume["source"]
            target = Path(re.sub("^/docker-", "/opt/docker-", volume["target"]))
            steps.append(
                ["install", "-D", "/dev/null", target] if source.is_file() else ["mkdir", "-p", source, target]
            )
            steps.append(["mount", "-o", "bind,ro" if volume.get("read_only") else "bind", source, target])
        command = [word.replace("$$", "$") for word in service["command"] or ("bash", "-ec", _POSTGRES)]
        script = "\n".join(shlex.join(map(str, step)) for step in [*steps, ["cd", "/"], ["exec", *command]])
        isolate = ["unshare", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with (self.folder / f"{name}.log").open("ab") as log:
            self._processes[name] = subprocess.Popen(
                ["ip", "netns", "exec", f"{self._network}-{name}", *isolate, "bash", "-ec", script],
                env=self._env(name),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _kill(self, name):
        """The end of its first process ends all the others."""
        process = self._processes.pop(name)
        if process.poll() is None:
            for child in psutil.Process(process.pid).children():
                child.kill()
        process.wait(PATIENCE)
