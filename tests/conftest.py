import contextlib
import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from tests.support.controller import Controller
from tests.support.postgres import Postgres

# Importing Airflow reads its home and writes to it, so this comes before any test module.
_airflow_home = tempfile.TemporaryDirectory(prefix="airflow-home-")
os.environ["AIRFLOW_HOME"] = _airflow_home.name

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _private_home(tmp_path, monkeypatch):
    """No test reaches the developer's own controller."""
    monkeypatch.setenv("WARMFLEET_HOME", str(tmp_path / "warmfleet-home"))
    monkeypatch.delenv("WARMFLEET_URL", raising=False)
    monkeypatch.delenv("WARMFLEET_TOKEN", raising=False)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session", params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def new_database(request, tmp_path_factory):
    """Makes an empty database and returns its URL. A test that uses it runs on both kinds."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_database
    return lambda: f"sqlite:///{tmp_path_factory.mktemp('database')}/state.db"


@pytest.fixture
def start_controller(tmp_path_factory):
    """Start a controller for this test alone, with the given settings."""
    with contextlib.ExitStack() as stack:

        def start(**options):
            controller = Controller(tmp_path_factory.mktemp("controller"), **options)
            stack.callback(controller.close)
            return controller.start()

        yield start


@pytest.fixture(scope="session")
def shared_controller(tmp_path_factory):
    with contextlib.closing(Controller(tmp_path_factory.mktemp("controller"))) as controller:
        yield controller.start()


@pytest.fixture
def controller(shared_controller):
    """A running controller with no fleets. To restart or configure one, use `start_controller`."""
    yield shared_controller
    shared_controller.remove_fleets()


@pytest.fixture
def client(controller):
    with controller.client() as client:
        yield client
