import contextlib

import pytest

from tests.client.servers import Server


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:
        yield lambda answer, **options: stack.enter_context(contextlib.closing(Server(answer, **options)))
