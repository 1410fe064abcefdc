import contextlib
import uuid

import pytest

from tests.support.controller import Controller
from tests.support.packages import Index, only_from


@pytest.fixture(scope="package")
def index(tmp_path_factory):
    with contextlib.closing(Index(tmp_path_factory.mktemp("index"))) as index:
        yield index


@pytest.fixture(scope="package")
def controller_with_index(tmp_path_factory, index):
    with contextlib.closing(Controller(tmp_path_factory.mktemp("controller"), env=only_from(index))) as controller:
        yield controller.start()


@pytest.fixture
def controller(controller_with_index):
    yield controller_with_index
    controller_with_index.remove_fleets()


@pytest.fixture
def package(index):
    """The name of a package that no other test knows, with the version 1.0 on the index."""
    name = f"p{uuid.uuid4().hex[:8]}"
    index.publish(name, "1.0")
    return name
