import warnings

import pytest

from tests.simulation.world import World


@pytest.fixture(autouse=True)
def _crashes_drop_tasks_before_their_first_step():
    warnings.filterwarnings("ignore", "coroutine .* was never awaited")


@pytest.fixture
def world(tmp_path):
    with World(tmp_path, faulty=False) as world:
        yield world
