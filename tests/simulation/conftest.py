import pytest

from tests.simulation.world import World


@pytest.fixture
def world(tmp_path):
    with World(tmp_path, faulty=False) as world:
        yield world
