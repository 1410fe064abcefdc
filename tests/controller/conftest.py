"""Every test here that takes `client`, `controller` or `own_controller` runs on SQLite and on PostgreSQL."""

import contextlib

import pytest

from tests.support.board import Board
from tests.support.controller import Controller, unique_name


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


@pytest.fixture
def board(tmp_path):
    return Board(tmp_path)
