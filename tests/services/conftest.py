import contextlib

import pytest

from tests.services.service import Service


@pytest.fixture
def service(controller, client, tmp_path):
    return Service(controller, client, tmp_path)


@pytest.fixture
def own_service(start_controller, tmp_path):
    """Make a service on a controller of its own, with the given settings."""
    with contextlib.ExitStack() as stack:

        def make(**settings):
            controller = start_controller(**settings)
            return Service(controller, stack.enter_context(controller.client()), tmp_path)

        yield make
