import pytest

from tests.services.service import ids, version_status
from tests.support.waiting import wait_until
from warmfleet.model.errors import ConflictError
from warmfleet.model.identity import Owner

GATED = {"mode": "blue_green", "promote": False}


def test_a_candidate_takes_only_preview_traffic_until_it_is_promoted(service):
    service.up()
    with service.traffic() as traffic:
        fleet = service.up("v2", **GATED)
        candidate = service.get(fleet.preview_endpoint)
        traffic.wait_more()
        assert (candidate["tag"], traffic.seen("tag"), fleet.live_version) == ("v2", {"v1"}, 1)
        service.client.promote(service.name, 2)
        assert service.get() == candidate
        promoted = service.settle(1, version=2)
    assert (promoted.live_version, promoted.preview_endpoint) == (2, None)
    assert service.request(endpoint=fleet.preview_endpoint).status_code == 404
    assert not service.client.promote(service.name, 2).changed
    assert not service.client.rollback(service.name, 2).changed


def test_a_rollback_discards_the_candidate_and_leaves_the_live_version(service):
    before = service.up()
    preview = service.up("v2", **GATED).preview_endpoint
    assert service.client.rollback(service.name, 2).changed
    fleet = service.settle(1, version=1)
    assert (ids(fleet), version_status(fleet, 2), service.get()["tag"]) == (ids(before), "DISCARDED", "v1")
    assert service.request(endpoint=preview).status_code == 404
    assert not service.client.rollback(service.name, 2).changed
    with pytest.raises(ConflictError):
        service.client.promote(service.name, 2)


def test_a_superseded_candidate_cannot_be_promoted(service):
    service.up()
    service.up("v2", **GATED)
    preview = service.up("v3", **GATED).preview_endpoint
    with pytest.raises(ConflictError, match="superseded"):
        service.client.promote(service.name, 2)
    assert (service.get()["tag"], service.get(preview)["tag"]) == ("v1", "v3")


def test_going_back_from_a_live_version_makes_a_new_one(service):
    service.up()
    (service.workdir / "content.txt").write_text("second")
    service.up("v2")
    applied = service.client.rollback(service.name, to_version=1)
    assert applied.version == 3
    service.settle(1, version=3)
    answer = service.get()
    assert (answer["tag"], answer["content"]) == ("v1", "first")


@pytest.mark.slow
def test_a_new_service_can_start_gated(own_service):
    service = own_service(hold_seconds=0.2)
    fleet = service.up(**GATED)
    assert service.get(fleet.preview_endpoint)["tag"] == "v1"
    assert service.request().status_code == 503
    service.client.promote(service.name)
    assert service.get()["tag"] == "v1"


@pytest.mark.slow
def test_a_gated_change_of_count_alone_still_has_a_preview(service):
    service.up()
    fleet = service.up(replicas=2, **GATED)
    assert service.get(fleet.preview_endpoint)["tag"] == "v1"
    service.client.promote(service.name)
    wait_until(lambda: service.settle(2).live_version == 2, what="version 2 to be live")


def test_a_candidate_that_is_never_promoted_goes_with_its_run(service):
    before = service.up()
    run = Owner(deployment="test", dag_id="release", run_id=service.name, generation=1)
    service.wait_ready(service.client.apply_service(service.name, service.spec("v2"), owner=run, **GATED))
    service.client.end_owner(run)
    fleet = service.settle(1, version=1)
    assert (ids(fleet), version_status(fleet, 2)) == (ids(before), "DISCARDED")
