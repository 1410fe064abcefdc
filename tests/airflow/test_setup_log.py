"""An up task's log holds what one replica wrote while it started."""

import pytest
import requests

from tests.airflow.runner import WORD_SERVICE
from tests.support.waiting import wait_until
from warmfleet.airflow import PoolUpOperator, ServiceUpdateOperator, ServiceUpOperator
from warmfleet.airflow.operators.base import WarmfleetOperator
from warmfleet.model.errors import FleetFailedError

POOL = {"pool": {"workers": 1}}


@pytest.fixture
def folded(monkeypatch):
    """Returns the title and the lines of the one group that tasks have logged since the last call."""
    records = []
    monkeypatch.setattr(WarmfleetOperator, "write", lambda _, text: records.append(text))

    def take():
        (start,) = [index for index, text in enumerate(records) if text.startswith("::group::")]
        title, lines = records[start], "\n".join(records[start + 1 : records.index("::endgroup::")]).split("\n")
        records.clear()
        return title.removeprefix("::group::"), lines

    return take


def counting(last):
    return [str(number) for number in range(1, last + 1)]


def test_a_setup_that_succeeds_is_there_whole_and_once(run, folded):
    spec = {"pool": {"workers": 2}, "setup": "seq 200000; echo $TOKEN"}
    run(PoolUpOperator(task_id="up", name="p", spec=spec, secrets={"TOKEN": "hunter2"}))
    assert folded() == ("Setup of worker 2", [*counting(200_000), "***"])


@pytest.mark.parametrize("deferrable", [True, False])
def test_a_setup_that_fails_is_there_whole(run, folded, deferrable):
    with pytest.raises(FleetFailedError):
        run(PoolUpOperator(task_id="up", name="p", spec={**POOL, "setup": "seq 100; exit 3"}, deferrable=deferrable))
    title, lines = folded()
    assert (title, lines[:100]) == ("Setup of worker 3", counting(100))
    assert "exit code 3" in lines[100]


def test_of_a_setup_that_is_too_long_the_end_is_there(run, client, folded, monkeypatch):
    monkeypatch.setenv("AIRFLOW__WARMFLEET__MAX_TASK_LOG_MB", "0.01")
    handle = run(PoolUpOperator(task_id="up", name="p", spec={**POOL, "setup": "seq 9999"}))
    _, lines = folded()
    assert lines[0].endswith(f"warmfleet pool logs {handle['id']} 1")
    assert lines[1:] == counting(9999)[-2097:]


@pytest.mark.slow
def test_a_service_shows_neither_its_requests_nor_the_live_versions_setup_for_a_failed_update(run, client, folded):
    up = ServiceUpOperator(task_id="up", name="api", spec={**WORD_SERVICE, "setup": "echo first"})
    endpoint = run(up)["endpoint"]
    title, lines = folded()
    assert (title, lines[0]) == ("Setup of replica 1", "first")

    requests.get(f"{endpoint}/a-later-request", timeout=60)
    wait_until(lambda: "a-later-request" in client.fleet_logs("api", 1))
    run(up)
    assert folded() == (title, lines)

    with pytest.raises(FleetFailedError):
        run(ServiceUpdateOperator(task_id="update", name="api", spec={**WORD_SERVICE, "setup": "echo second; exit 3"}))
    assert folded()[1][0] == "second"
