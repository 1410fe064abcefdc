"""A private PostgreSQL server on loopback."""

import glob
import itertools
import os
import shutil
import socket
import subprocess
import tempfile

import psycopg
import pytest


def find_programs():
    found = shutil.which("pg_ctl") or max(glob.glob("/usr/lib/postgresql/*/bin/pg_ctl"), default=None)
    return found and os.path.dirname(os.path.realpath(found))


class Postgres:
    def __init__(self):
        self._programs = find_programs()
        if not self._programs:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL's pg_ctl is not installed")
        self._numbers = itertools.count()
        # It refuses to run as root, and pytest's folders are closed to other users.
        self._user = "nobody" if os.geteuid() == 0 else None
        self._folder = tempfile.mkdtemp(prefix="warmfleet-postgres-")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]

    def __enter__(self):
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--auth=trust", "--username=warmfleet", "--encoding=UTF8", "--no-locale", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k ''"
        self._run("pg_ctl", "start", "--wait", "--options", options, "--log", f"{self._folder}/server.log")

    def crash(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def new_database(self):
        name = f"state{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def execute(self, statement, *values):
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(statement, values or None)

    def _url(self, name):
        return f"postgresql://warmfleet@127.0.0.1:{self._port}/{name}"

    def _run(self, program, *arguments):
        command = [f"{self._programs}/{program}", "--pgdata", self._folder, *arguments]
        subprocess.run(command, user=self._user, cwd="/", check=True, stdout=subprocess.DEVNULL)
