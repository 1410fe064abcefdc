"""A service as its user sees it, and steady traffic for it."""

import contextlib
import shutil
import socket
import threading
from pathlib import Path

import requests

from tests.support.controller import unique_name
from tests.support.processes import processes_under
from tests.support.waiting import wait_until

LIMIT_SECONDS = 90


class Service:
    def __init__(self, controller, client, folder):
        self.controller = controller
        self.client = client
        self.name = unique_name("api")
        self.workdir = folder / self.name
        self.workdir.mkdir()
        shutil.copy(Path(__file__).with_name("server.py"), self.workdir)
        (self.workdir / "content.txt").write_text("first")
        self.endpoint = None

    def spec(self, tag="v1", envs=None, run="exec python3 server.py", probe=None, top=None, **service):
        return {
            "workdir": str(self.workdir),
            "run": run,
            "envs": {"TAG": tag, **{name: str(value) for name, value in (envs or {}).items()}},
            "resources": {"ports": (envs or {}).get("FIXED_PORT", 8080)},
            "service": {"readiness_probe": {"path": "/health", **(probe or {})}, **service},
            **(top or {}),
        }

    def apply(self, tag="v1", mode="rolling", promote=True, **fields):
        spec = self.spec(tag, **fields)
        applied = self.client.apply_service(self.name, spec, mode=mode, promote=promote, timeout=LIMIT_SECONDS)
        self.endpoint = self.endpoint or applied.fleet.endpoint
        return applied

    def up(self, tag="v1", **fields):
        return self.wait_ready(self.apply(tag, **fields))

    def wait_ready(self, applied):
        return self.client.wait_ready(self.name, LIMIT_SECONDS, version=applied.version)

    def status(self):
        return self.client.status(self.name)

    def wait(self, condition, what):
        try:
            return wait_until(lambda: condition(fleet := self.status()) and fleet, LIMIT_SECONDS, what)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.status()!r}") from None

    def settle(self, size, version=None):
        """Wait until there are `size` replicas, all ready, and no other."""

        def settled(fleet):
            good = [each for each in fleet.replicas if each.status == "READY" and version in (None, each.version)]
            return len(good) == len(fleet.replicas) == size

        return self.wait(settled, f"exactly {size} ready replicas")

    def request(self, method="GET", endpoint=None, **options):
        return requests.request(method, endpoint or self.endpoint, timeout=LIMIT_SECONDS, **options)

    def get(self, endpoint=None, **params):
        response = self.request(endpoint=endpoint, params=params)
        assert response.status_code == 200, response.text
        return response.json()

    @contextlib.contextmanager
    def stream(self, until):
        """The lines of a reply that has begun, and goes on until the file exists."""
        with self.request(params={"until": until}, stream=True) as response:
            lines = response.iter_lines(chunk_size=None)
            assert next(lines) == b"more"
            yield lines

    def log(self, replica=None, **options):
        return self.client.fleet_logs(self.name, replica, **options)

    def wait_log(self, text, replica=None, **options):
        return wait_until(lambda: text in (log := self.log(replica, **options)) and log, what=f"{text!r} in the log")

    def balancer(self):
        """The controller's only balancer, if one runs."""
        return next(iter(processes_under(self.controller.home.balancers)), None)

    def traffic(self, method="POST", threads=2, pause=0.02, **params):
        return Traffic(lambda: self.request(method, params=params), threads, pause)


class Traffic:
    """Fails if any request does. They are POSTs by default, so that no retry hides a loss."""

    def __init__(self, send, threads, pause):
        self.answers = []
        self._failures = []
        self._send, self._pause = send, pause
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=self._run) for _ in range(threads)]

    def _run(self):
        while not self._stop.wait(self._pause):
            try:
                response = self._send()
                assert response.status_code == 200, f"{response.status_code} {response.text}"
                self.answers.append(response.json())
            except (AssertionError, requests.RequestException) as error:
                self._failures.append(repr(error))

    def seen(self, field):
        return {answer[field] for answer in list(self.answers)}

    def wait_more(self, count=10):
        goal = len(self.answers) + count
        wait_until(lambda: self._failures or len(self.answers) >= goal, LIMIT_SECONDS, f"{count} more answers")

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, error_type, *_):
        try:
            if error_type is None:
                self.wait_more(1)
        finally:
            self._stop.set()
            for thread in self._threads:
                thread.join()
        assert not self._failures, self._failures[:5]


def gate_for_each_replica(folder):
    """A `run` whose replica N passes its probe while `folder/gate-N` exists."""
    return f"GATE={folder}/gate-$WARMFLEET_REPLICA_ID exec python3 server.py"


def ids(fleet):
    return {replica.id for replica in fleet.replicas}


def version_status(fleet, number):
    return next(version.status for version in fleet.versions if version.number == number)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        return listening.getsockname()[1]
