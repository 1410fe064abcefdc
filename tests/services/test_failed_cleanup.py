"""A real controller whose local backend cannot confirm a stop while a file exists."""

import pytest

from tests.support.waiting import wait_until
from warmfleet.model.errors import FleetFailedError

SITE_CUSTOMIZE = """
import pathlib, sys

if "warmfleet.controller" in sys.orig_argv:
    from warmfleet.backends.base import BackendError
    from warmfleet.backends.local.backend import LocalBackend

    async def stop(*arguments, really_stop=LocalBackend.stop, **options):
        await really_stop(*arguments, **options)
        if pathlib.Path(__file__).with_name("fault").exists():
            raise BackendError("The machine does not answer.")

    LocalBackend.stop = stop
"""


@pytest.fixture
def stuck(own_service, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SITE_CUSTOMIZE)
    service = own_service(env={"PYTHONPATH": str(tmp_path)})
    service.up()
    (tmp_path / "fault").touch()
    try:
        with pytest.raises(FleetFailedError, match="The machine does not answer"):
            service.client.down(service.name, timeout=90)
        yield service
    finally:
        (tmp_path / "fault").unlink(missing_ok=True)


@pytest.mark.slow
def test_it_keeps_its_records_and_keeps_trying_across_a_restart(stuck, tmp_path):
    stuck.controller.kill()
    stuck.controller.start()
    fleet = stuck.wait(lambda fleet: fleet.status == "FAILED_CLEANUP", "the failure to show")
    assert [replica.status for replica in fleet.replicas] == ["FAILED_CLEANUP"]
    (tmp_path / "fault").unlink()
    wait_until(lambda: stuck.client.find(stuck.name) is None, what="the service to go")
    assert stuck.balancer() is None


def test_purge_forgets_it_and_lists_what_may_have_leaked(stuck):
    [replica] = stuck.status().replicas
    [removal] = stuck.client.down(stuck.name, purge=True, timeout=90)
    assert [replica.name in leak for leak in removal.leaked] == [True]
    assert (stuck.client.find(stuck.name), stuck.balancer()) == (None, None)
