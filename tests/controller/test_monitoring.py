import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import wait_until
from warmfleet.model.errors import NotFoundError
from warmfleet.model.identity import Owner


def test_metrics_follow_the_work_and_name_only_shared_fleets(own_controller, board):
    with own_controller().client() as client:
        run = Owner(deployment="here", dag_id="dag", run_id="run")
        client.apply_pool("of a run", {"pool": {"workers": 0}}, owner=run, owned=True)
        client.apply_pool("shared", {"pool": {}})
        client.submit_many([{"run": run} for run in ("false", board.hold("job"), "true", "true")], pool="shared")
        board.wait_for("job")
        families = text_string_to_metric_families(client.metrics())
        values = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
        assert values["warmfleet_queue_length", "shared"] == 2
        assert values["warmfleet_busy_workers", "shared"] == 1
        assert values["warmfleet_jobs_ended_total", "FAILED"] == 1
        assert values["warmfleet_launches_total", "local"] == 1
        assert (values["warmfleet_job_wait_seconds_count",], values["warmfleet_job_run_seconds_count",]) == (2, 1)
        assert values["warmfleet_reconcile_seconds_count",] > 0
        assert not [key for key in values if "of a run" in key]


def test_the_feed_names_what_changed_and_asks_for_a_resync_after_a_restart(own_controller):
    controller = own_controller()
    with controller.client() as client:
        start = client.changes().revision
        fleet = client.apply_pool("pool", {"pool": {"workers": 0}}).fleet
        job = client.submit({"run": "true"}, pool="pool")
        changes = client.changes(start)
        assert (changes.fleets, changes.jobs, changes.resync) == ((fleet.id,), (job.id,), False)
        controller.kill()
        controller.start()
        later = client.changes(changes.revision)
        assert (later.resync, later.revision > changes.revision) == (True, True)


def test_old_jobs_and_their_logs_are_pruned_and_their_ids_never_return(own_controller):
    controller = own_controller(retention_days=1 / 86400)
    with controller.client() as client:
        client.apply_pool("pool", {"pool": {}})
        client.apply_pool("paused", {"pool": {"workers": 0}})
        waiting = client.submit({"run": "echo kept"}, pool="paused")
        old = client.submit({"run": "echo hello"}, pool="pool")
        wait_until(lambda: [job.id for job in client.jobs().jobs] == [waiting.id])
        with pytest.raises(NotFoundError):
            client.job(old)
        assert not list(controller.home.logs.glob("jobs/*/*"))
        controller.kill()
        controller.start()
        assert client.job(waiting).status == "PENDING"
        assert client.submit({"run": "true"}, pool="paused").id > old.id
