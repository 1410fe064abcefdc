"""What one sweep does to a controller. `test_under_strain.py` has a scheduler do it."""

import pytest

from tests.services.service import Service
from tests.support.waiting import wait_until
from warmfleet.airflow.cleanup import sweep
from warmfleet.model.identity import Owner


@pytest.mark.slow
def test_a_live_run_keeps_its_fleets_unless_their_spec_says_otherwise(start_controller, monkeypatch, tmp_path):
    def pool(name, owner, **limits):
        return client.apply_pool(name, {"pool": {"workers": 0, **limits}}, owner=owner, owned=True).fleet

    def swept_and_renewed():
        sweep.sweep(client, "ours")
        return client.status(kept).expires_at > kept.expires_at

    monkeypatch.setattr(sweep, "run_is_over", lambda dag_id, run_id: run_id == "ended")
    live, ended = (Owner(deployment="ours", dag_id="d", run_id=run_id) for run_id in ("live", "ended"))
    controller = start_controller(default_max_lifetime_seconds=300, default_idle_timeout_seconds=0.2)
    with controller.client() as client:
        limited, left = pool("limited", live, max_lifetime=300), pool("left", ended)
        foreign = pool("foreign", Owner(deployment="theirs", dag_id="d", run_id="live"))
        kept = pool("kept", live)

        wait_until(swept_and_renewed, what="a sweep to renew the live run's pool")
        wait_until(lambda: client.find(left) is None, what="the ended run's pool to go")
        assert [client.status(each).expires_at for each in (limited, foreign)] == [
            limited.expires_at,
            foreign.expires_at,
        ]

        # A candidate that has shrunk to zero while it waited for its approval can still be promoted.
        service = Service(controller, client, tmp_path)
        client.apply_service(service.name, service.spec(), owner=live, owned=True, mode="blue_green", promote=False)
        service.wait(lambda fleet: fleet.versions[0].status == "CANDIDATE" and not fleet.replicas, "it to sleep")
        promoted = client.promote(service.name, 1).fleet
        assert (promoted.live_version, service.get(promoted.endpoint)["tag"]) == (1, "v1")
