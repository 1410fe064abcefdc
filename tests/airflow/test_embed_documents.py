"""dags/embed_documents.py with its real model, which it downloads."""

from pydoc_data.topics import topics
from urllib.parse import quote

import pytest
import requests

from tests.support.airflow import PATIENCE, Run
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("airflow"), pytest.mark.timeout(3000)]

DAG = "/dags/embed_documents"
SERVICE = "document-search"


def ended(run, expected):
    wait_until(lambda: run.state in ("success", "failed"), 1400, "the example to end")
    return run.wait(expected)


def best_document(service, question):
    return requests.get(f"{service.endpoint}/search", params={"q": question}, timeout=60).json()["hits"][0]["document"]


@pytest.fixture
def scheduled_run(airflow):
    wait_until(lambda: airflow.request("GET", f"/api/v2{DAG}").ok, PATIENCE)
    assert airflow.api("GET", DAG)["is_paused"]
    airflow.api("PATCH", DAG, json={"is_paused": False})
    (run,) = wait_until(lambda: airflow.api("GET", f"{DAG}/dagRuns")["dag_runs"], PATIENCE)
    yield Run(airflow, "embed_documents", f"{DAG}/dagRuns/{quote(run['dag_run_id'], safe='')}")
    airflow.api("PATCH", DAG, json={"is_paused": True})
    airflow.client.down(SERVICE)


def test_the_daily_run_releases_a_good_index_and_a_bad_one_is_held_back(airflow, scheduled_run, tmp_path):
    good = ended(scheduled_run, "success")
    service = airflow.client.status(SERVICE)
    assert good.run_id.startswith("scheduled__")
    shards = good.xcom("split")
    assert good.xcom("embed", "succeeded") == len(shards)
    assert requests.get(f"{service.endpoint}/health", timeout=60).json()["passages"] == sum(map(len, shards)) > 300
    assert best_document(service, "How do I set a breakpoint?") == "debugger"

    again = ended(airflow.run("embed_documents"), "success")
    assert again.xcom("embed", "cached") == len(shards)
    assert not any(job["attempts"] for job in again.jobs("split"))
    assert airflow.client.status(SERVICE).live_version == service.live_version

    # Every expected document is there, but holds the text of the next.
    questions = airflow.api("GET", f"{DAG}/details")["params"]["questions"]["value"]
    names = list(questions.values())
    for name, other in zip(names, [*names[1:], names[0]], strict=True):
        (tmp_path / f"{name}.txt").write_text(topics[other][:2000])
    renamed = {question: f"{name}.txt" for question, name in questions.items()}
    bad = ended(airflow.run("embed_documents", folder=str(tmp_path), questions=renamed), "failed")

    assert [task for task, state in bad.states.items() if state == "failed"] == ["check_relevance"]
    assert "among the first three hits" in bad.log("check_relevance")
    assert airflow.client.status(SERVICE).live_version == service.live_version
    assert best_document(service, "How do I set a breakpoint?") == "debugger"
    assert not good.fleets() + bad.fleets()
