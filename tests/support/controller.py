"""A real controller process in a folder of its own."""

import contextlib
import json
import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

import coverage
import psutil
import requests

import warmfleet
from tests.support.processes import processes_under
from tests.support.waiting import wait_until
from warmfleet.home import Home

QUICK_SETTINGS = {"retry_delay_seconds": 0.1, "stop_grace_seconds": 1, "max_launches": 8, "max_fleets": 200}
# Python prints a warning after the file and line that it points at.
_OUR_WARNING = re.compile(rf"{re.escape(str(Path(warmfleet.__file__).parent))}/\S+:\d+: \w*Warning: .*")


def _coverage_variables():
    """Return the variables that make a controller measure its own coverage, if this test run measures any.

    Coverage can follow every subprocess by itself, but that would slow the many processes of Airflow down too.
    """
    if (measuring := coverage.Coverage.current()) is None:
        return {}
    data_file = os.path.abspath(measuring.get_option("run:data_file"))
    return {"COVERAGE_PROCESS_START": str(Path(__file__).parents[2] / "pyproject.toml"), "COVERAGE_FILE": data_file}


class Controller:
    """Settings are given by name, as in `config.yaml`; `env` adds variables, and `command` replaces the usual one."""

    def __init__(self, folder, env=None, command=(sys.executable, "-m", "warmfleet.controller"), **settings):
        self.command = command
        self.home = Home(folder)
        self.home.create()
        self.home.config.write_text(json.dumps({"listen": "127.0.0.1:0", **QUICK_SETTINGS, **settings}))
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("WARMFLEET_")}
        ours = {"WARMFLEET_HOME": str(folder), "PYTHONWARNINGS": "default", **_coverage_variables()}
        self.env = {**inherited, **ours, **(env or {})}
        self.ca_file = settings.get("ca_file")
        self.process = None

    def start(self, *arguments):
        self.launch(*arguments)
        return self.wait_until_listening()

    def launch(self, *arguments):
        with self.home.controller_log.open("ab") as log:
            command = [*self.command, *arguments]
            self.process = subprocess.Popen(command, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def wait_until_listening(self):
        wait_until(self._listening, what="the controller to listen")
        return self

    def _listening(self):
        assert self.process.poll() is None, self.log
        return self.home.address.exists() and json.loads(self.home.address.read_text())["pid"] == self.process.pid

    @property
    def url(self):
        return json.loads(self.home.address.read_text())["url"]

    @property
    def token(self):
        return self.home.token.read_text().split()[0]

    @property
    def log(self):
        return self.home.controller_log.read_text(errors="replace")

    def client(self, **options):
        from warmfleet import Client

        return Client(url=self.url, token=self.token, ca_file=self.ca_file, **options)

    def request(self, method, path, token=None, headers=None, **options):
        headers = {"Authorization": f"Bearer {token or self.token}", **(headers or {})}
        verify = self.ca_file or True
        return requests.request(method, self.url + path, headers=headers, timeout=90, verify=verify, **options)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        self.process.wait(30)

    def remove_fleets(self):
        for fleet in self.request("GET", "/v1/fleets").json():
            self.request("POST", f"/v1/fleets/{fleet['id']}/down", json={"cancel_jobs": True})
        wait_until(lambda: not self.request("GET", "/v1/fleets").json(), timeout=120, what="every fleet to go")

    def close(self):
        """Take everything down as a user would, and fail if that leaves a process or if our code has warned."""
        try:
            if self.process is not None:
                if self.process.poll() is not None:
                    self.start()
                self.remove_fleets()
                # A controller that is killed saves no coverage.
                self.stop()
        finally:
            if self.process is not None:
                self.kill()
            leaked = processes_under(self.home.path)
            descriptions = [repr(process) for process in leaked]
            for process in leaked:
                with contextlib.suppress(psutil.Error):
                    process.kill()
        assert not descriptions, f"left running: {descriptions}"
        assert self.process is None or not (warnings := _OUR_WARNING.findall(self.log)), warnings


def unique_name(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"
