"""A real Airflow on loopback, with all of its state in one folder.

`airflow standalone` would do, but its log servers listen on every interface and its parts cannot be stopped singly.
"""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import psutil
import requests

COMMANDS = {
    "api-server": ["api-server"],
    "scheduler": ["scheduler", "--skip-serve-logs"],
    "dag-processor": ["dag-processor"],
    "triggerer": ["triggerer", "--skip-serve-logs"],
}
USERS = ("admin", "viewer")
_STOP_SECONDS = 5
_TRIES = 20


class AirflowError(Exception):
    pass


class PortTakenError(AirflowError):
    pass


def free_port(preferred: int = 0) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class LocalAirflow:
    """`options` are Airflow's, as in `{"core.parallelism": 4}`. `env` adds variables."""

    python = sys.executable
    commands: Mapping[str, list[str]] = COMMANDS

    def __init__(
        self,
        home: Path,
        dags: Path,
        port: int = 0,
        options: Mapping[str, object] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.home = home
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._tokens: dict[str, str] = {}
        self._passwords = home / "passwords.json"
        if not self._passwords.exists():
            self._passwords.write_text(json.dumps({user: secrets.token_hex(8) for user in USERS}))
        options = {
            "api.host": "127.0.0.1",
            "api.workers": 1,
            "api_auth.jwt_secret": secrets.token_hex(64),
            "core.dags_are_paused_at_creation": False,
            "core.dags_folder": dags,
            "core.load_examples": False,
            "core.parallelism": 8,
            "core.simple_auth_manager_passwords_file": self._passwords,
            "core.simple_auth_manager_users": ",".join(f"{user}:{user}" for user in USERS),
            "dag_processor.parsing_processes": 1,
            # On a busy machine, Airflow's own limits fail healthy tasks.
            "core.dagbag_import_timeout": 180,
            "dag_processor.dag_file_processor_timeout": 240,
            "workers.execution_api_timeout": 120,
            **(options or {}),
        }
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "WARMFLEET"))}
        self._use_port(free_port(port))
        self.env |= {f"AIRFLOW__{name.replace('.', '__').upper()}": str(value) for name, value in options.items()}
        unproxied = ",".join(filter(None, ["127.0.0.1", "localhost", os.environ.get("no_proxy")]))
        self.env |= {
            "AIRFLOW_HOME": str(home),
            "PATH": os.pathsep.join([str(Path(self.python).parent), os.environ.get("PATH", os.defpath)]),
            "no_proxy": unproxied,
            **(env or {}),
        }

    def start(self, timeout: float = 300) -> None:
        migration = self.cli("db", "migrate")
        if migration.returncode:
            raise AirflowError(f"Airflow could not set up its database:\n{migration.stdout}{migration.stderr}")
        # The API server binds its port long after the port was chosen, so another program may have been quicker.
        while True:
            for name in self.commands:
                self.launch(name)
            try:
                return self.wait_healthy(timeout)
            except PortTakenError:
                self.stop(*self.commands)
                self._use_port(free_port())

    def wait_healthy(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while not (self._listens() and self._healthy()):
            self.check()
            if time.monotonic() > deadline:
                raise AirflowError(f"Airflow did not start within {timeout:g} s. Its logs are in {self.home}.")
            time.sleep(0.5)

    def launch(self, part: str, name: str | None = None) -> None:
        """Start one part; `name` tells a second copy from the first."""
        # The API server can block its own loop on SQLite's lock, and only SQLite's five-second limit frees it.
        # The other parts must outwait that, or they crash.
        patient = {"AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{self.home / 'airflow.db'}?timeout=120"}
        with (self.home / f"{name or part}.log").open("ab") as log:
            self.processes[name or part] = subprocess.Popen(
                [self.python, "-m", "airflow", *self.commands[part]],
                env=self.env if part == "api-server" else patient | self.env,
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def check(self) -> None:
        for name, process in self.processes.items():
            if process.poll() is not None:
                log = (self.home / f"{name}.log").read_text(errors="replace")
                raise AirflowError(f"Airflow's {name} has exited. The end of its log:\n{log[-3000:]}")

    def family(self, name: str) -> list[psutil.Process]:
        """A part's process and its descendants."""
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.processes[name].poll() is None:
                parent = psutil.Process(self.processes[name].pid)
                return [parent, *parent.children(recursive=True)]
        return []

    def stop(self, *names: str) -> None:
        """Stop these parts, or all of them."""
        names = names or tuple(self.processes)
        family = [process for name in names for process in self.family(name)]
        parents = [self.processes.pop(name) for name in names]
        for parent in parents:
            parent.terminate()
        deadline = time.monotonic() + _STOP_SECONDS
        for parent in parents:
            with contextlib.suppress(subprocess.TimeoutExpired):
                parent.wait(max(0, deadline - time.monotonic()))
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        for parent in parents:
            parent.wait()

    def cli(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [self.python, "-m", "airflow", *arguments]
        return subprocess.run(command, env=self.env, cwd=self.home, capture_output=True, text=True, check=False)

    def password(self, user: str = "admin") -> str:
        return str(json.loads(self._passwords.read_text())[user])

    def token(self, user: str = "admin") -> str:
        if user not in self._tokens:
            answer = self._send("POST", "/auth/token", json={"username": user, "password": self.password(user)})
            answer.raise_for_status()
            self._tokens[user] = answer.json()["access_token"]
        return self._tokens[user]

    def request(self, method: str, path: str, user: str = "admin", **options: Any) -> requests.Response:
        headers = {"Authorization": f"Bearer {self.token(user)}", **options.pop("headers", {})}
        return self._send(method, path, headers=headers, **options)

    def api(self, method: str, path: str, **options: Any) -> Any:
        """Call a route under /api/v2, and return its JSON."""
        # On SQLite, Airflow's audit entry for a change can lock with a task's own write. Nothing is changed then.
        for _ in range(_TRIES):
            if (answer := self.request(method, f"/api/v2{path}", **options)).status_code != 500:
                break
            time.sleep(1)
        if not answer.ok:
            raise AirflowError(f"{method} {path} got {answer.status_code}: {answer.text}")
        return answer.json() if answer.content else None

    def trigger(self, dag_id: str, conf: Mapping[str, object] | None = None, timeout: float = 180) -> str:
        """Start a run as soon as the DAG has been parsed, and return the run's path in the API."""
        deadline = time.monotonic() + timeout
        while not self.request("GET", f"/api/v2/dags/{dag_id}").ok:
            self.check()
            if time.monotonic() > deadline:
                raise AirflowError(f"The DAG {dag_id} did not appear: {self.api('GET', '/importErrors')}")
            time.sleep(0.5)
        run = self.api("POST", f"/dags/{dag_id}/dagRuns", json={"logical_date": None, "conf": conf or {}})
        return f"/dags/{dag_id}/dagRuns/{quote(run['dag_run_id'], safe='')}"

    def _send(self, method: str, path: str, **options: Any) -> requests.Response:
        with requests.Session() as session:
            session.trust_env = False  # no proxy for loopback
            return session.request(method, self.url + path, timeout=120, **options)

    def _use_port(self, port: int) -> None:
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self.env |= {"AIRFLOW__API__PORT": str(port), "AIRFLOW__API__BASE_URL": self.url}

    def _listens(self) -> bool:
        """Tell whether the API server listens on its port yet, and raise if another program does."""
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", self.port)):
                return False
        for process in self.family("api-server"):
            with contextlib.suppress(psutil.NoSuchProcess):
                sockets = process.net_connections("tcp")
                if any(each.status == psutil.CONN_LISTEN and each.laddr.port == self.port for each in sockets):
                    return True
        raise PortTakenError(f"Another program has taken port {self.port}.")

    def _healthy(self) -> bool:
        try:
            health = self._send("GET", "/api/v2/monitor/health").json()
        except requests.RequestException:
            return False
        return all(health[part]["status"] == "healthy" for part in ("scheduler", "triggerer", "dag_processor"))
