"""Every test here that takes `client`, `controller` or `own_controller` runs on SQLite and on PostgreSQL."""

import contextlib
import shlex

import pytest

from tests.support.controller import Controller, unique_name
from tests.support.waiting import wait_until


@pytest.fixture(scope="session")
def shared_controller(tmp_path_factory, new_database):
    settings = {"database_url": new_database(), "local": {"gpus": ["L4"] * 4}}
    with contextlib.closing(Controller(tmp_path_factory.mktemp("controller"), **settings)) as controller:
        yield controller.start()


@pytest.fixture
def own_controller(start_controller, new_database):
    return lambda **settings: start_controller(database_url=new_database(), **settings)


@pytest.fixture
def make_pool(client):
    def make(workers=1, resources=None, **fields):
        name, size = unique_name("pool"), workers if isinstance(workers, dict) else {"workers": workers}
        client.apply_pool(name, {"pool": size, "resources": resources or {}, **fields})
        client.wait_ready(name, timeout=90)
        return name

    return make


class Board:
    """A folder through which jobs say what they did, and wait to be told to go on."""

    def __init__(self, folder):
        self.folder = folder

    def say(self, word):
        return f"echo {word} >> {shlex.quote(str(self.folder / 'said'))}"

    def hold(self, gate, then="true"):
        path = shlex.quote(str(self.folder / f"gate-{gate}"))
        return f"{self.say(gate)}; until [ -e {path} ]; do sleep 0.02; done; {then}"

    def open(self, gate):
        (self.folder / f"gate-{gate}").touch()

    @property
    def said(self):
        path = self.folder / "said"
        return path.read_text().split() if path.exists() else []

    def wait_for(self, word, times=1):
        wait_until(lambda: self.said.count(word) >= times, what=f"a job to say {word}")


@pytest.fixture
def board(tmp_path):
    return Board(tmp_path)
