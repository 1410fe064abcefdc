"""`warmfleet usage`, against a real controller that is restarted."""

import contextlib
import re

import pytest

from tests.support.controller import Controller
from warmfleet.model.identity import Owner, Work

RUN = Owner(deployment="here", dag_id="etl", run_id="first")


@pytest.fixture
def controller(tmp_path):
    rates = {"WARMFLEET_HOURLY_RATES": '{"local": {"cpu": 1800}}'}
    with contextlib.closing(
        Controller(tmp_path / "home", env=rates, read_only_token="only-to-read-with-this")
    ) as controller:
        yield controller.start()


def test_hours_come_with_money_only_as_far_as_there_is_a_price(run, controller, connected):
    assert run("usage").err == "No worker time matches.\n"
    with controller.client() as client:
        for name, resources in (("rated", {"cpus": 2}), ("unknown", {})):
            client.apply_pool(name, {"pool": {"workers": 1}, "resources": resources})
            job = client.wait(client.submit({"run": "sleep 0.1"}, name, owner=RUN, work=Work(task_id=name)))
        priced_job = client.submit({"run": "true", "resources": {"hourly_cost": 1}}, name)
        assert "resources.hourly_cost has no effect" in priced_job.warnings[0]
    controller.stop()
    controller.start()

    rows = {row["task_id"]: row for row in run("usage", "--dag", "etl", "--run", "first", "--json").json["rows"]}
    assert rows["unknown"]["busy_seconds"] == pytest.approx(job.ended_at - job.started_at, abs=0.5)
    assert rows["unknown"]["cost"] is None
    assert rows["rated"]["cost"] == pytest.approx(rows["rated"]["busy_seconds"])

    unpriced = run("usage", "--fleet", "unknown")
    assert unpriced.rows[0] == ["DAY", "DAG", "BUSY", "HOURS", "IDLE", "HOURS"]
    assert "No price is known" in unpriced.err
    mixed = run("usage", "--by", "fleet")
    assert re.fullmatch(r"FLEET .* ESTIMATED COST\nrated .* \$[\d.]+\nunknown .* -\ntotal .* \$[\d.]+\+\n", mixed.out)
    assert "leaves out" in mixed.err

    assert controller.request("POST", "/v1/usage/search", "only-to-read-with-this", json={}).ok
    assert "Swap them" in run("usage", "--since", "2025-02-01", "--until", "2025-01-01", status=2).err
