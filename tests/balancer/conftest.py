import contextlib

import pytest

from tests.balancer.rig import Rig


@pytest.fixture
def rig(caplog):
    with contextlib.closing(Rig()) as rig:
        yield rig
    crashes = [record for record in caplog.get_records("call") if record.exc_info]
    assert all("BadHttp" in str(record.exc_info[0].__mro__) for record in crashes), crashes


@pytest.fixture
def replica(rig):
    """The one routed replica."""
    replica = rig.replica()
    rig.configure(replica)
    return replica
