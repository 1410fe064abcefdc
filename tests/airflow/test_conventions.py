"""The example DAGs, and what Airflow's users expect of any provider."""

import contextlib
import json
import sqlite3

import pytest
import requests

pytestmark = [pytest.mark.xdist_group("airflow"), pytest.mark.timeout(900)]

FROM_VARIABLE, FROM_CONNECTION = "marker-in-a-variable", "marker-in-a-connection"
SOURCES_OF_SECRETS = ('INSERT INTO "connection"', 'INSERT INTO "variable"')


@pytest.fixture(scope="module")
def runs(airflow, start, tmp_path_factory):
    corpus = tmp_path_factory.mktemp("a corpus")
    for number, text in enumerate(["otters eat urchins", "an otter's den", "otters otters otters", "sea urchins", ""]):
        (corpus / f"note {number}.txt").write_text(text)
    (corpus / "image.bin").write_bytes(b"\0otters")
    airflow.api("POST", "/variables", json={"key": "plain_name", "value": FROM_VARIABLE})
    airflow.api(
        "POST", "/connections", json={"connection_id": "hub", "conn_type": "generic", "password": FROM_CONNECTION}
    )
    airflow.add_connection("elsewhere", airflow.controller.url, airflow.controller.token)
    yield {
        "search_index": airflow.run("search_index", input=str(corpus), query="Otters"),
        "gated_release": airflow.run("gated_release"),
        **{dag_id: start(dag_id) for dag_id in ("every_mix", "cancel_mapped", "secrets", "another_machine")},
    }
    airflow.api("DELETE", "/connections/elsewhere")


def test_every_dag_parses(runs, airflow):
    assert airflow.api("GET", "/importErrors")["import_errors"] == []


def test_the_connection_form_and_its_test_button(airflow):
    hooks = airflow.request("GET", "/ui/connections/hook_meta").json()
    (ours,) = [hook for hook in hooks if hook["connection_type"] == "warmfleet"]
    assert ours["standard_fields"]["password"]["title"] == "Token"
    assert set(ours["extra_fields"]) == {"ca_file", "outage_seconds"}

    connection = {"connection_id": "new", "conn_type": "warmfleet", "host": airflow.controller.url}
    for token, passes in ((airflow.controller.token, True), ("wrong", False)):
        answer = airflow.api("POST", "/connections/test", json={**connection, "password": token})
        assert answer["status"] is passes, answer


def test_the_jobs_of_a_mapped_task_can_be_cancelled_by_their_ids(runs):
    run = runs["cancel_mapped"].wait()
    assert sorted(run.xcom("cancel")) == [job["id"] for job in run.jobs("job")]
    assert len(run.xcom("cancel")) == 2


def test_every_mix_of_deferring_and_waiting(runs, airflow):
    run = runs["every_mix"]
    for task in ("deferred", "sensor", "skipped"):
        run.wait_for(task, "deferred")
    run.wait_for("not_waiting_on_worker", "success")
    run.wait_for("on_worker", "running")

    run.go().wait()

    def ours(task):
        xcoms = run.xcoms(task).items()
        return {key: value for key, value in xcoms if not key.startswith("_link") and key != "warmfleet_job"}

    for task, submitter in (("deferred", "deferred"), ("on_worker", "on_worker"), ("sensor", "not_waiting")):
        (job,) = run.jobs(submitter)
        assert ours(task) == {"job_id": job["id"], "outputs": f"job://{job['id']}", "return_value": 42}
    for task in ("not_waiting", "not_waiting_on_worker"):
        assert ours(task) == {"job_id": run.jobs(task)[0]["id"], "outputs": None}
    assert [task for task in sorted(run.states) if "DEFERRED" in run.log(task)] == ["deferred", "sensor", "skipped"]
    assert run.states["skipped"] == "skipped"
    assert (run.folder / "callback").read_text() == "deferred"
    assert airflow.query("select source_task_id from asset_event where source_run_id = ?", run.run_id) == [
        ("deferred",)
    ]


def test_no_secret_and_no_token_is_stored_or_logged(runs, airflow):
    run = runs["secrets"]
    run.wait_for("job[0]", "deferred")
    (trigger,) = [each["trigger"] for each in airflow.api("GET", f"{run.path}/taskInstances")["task_instances"]]
    assert "JobTrigger" in trigger["classpath"]

    run.go().wait()

    assert (run.folder / "seen").read_text().strip() == FROM_CONNECTION[::-1]
    assert "got ***" in run.log("job", map_index=0)
    with contextlib.closing(sqlite3.connect(airflow.home / "airflow.db", timeout=60)) as database:
        rows = [row for row in database.iterdump() if not row.startswith(SOURCES_OF_SECRETS)]
    logs = [file.read_text(errors="replace") for file in airflow.home.rglob("*.log")]
    seen = [*rows, *logs, json.dumps(run.jobs()), airflow.controller.log]
    assert any("FROM_VARIABLE" in row and "rendered_task_instance_fields" in row for row in rows)
    for marker in (FROM_VARIABLE, FROM_CONNECTION, airflow.controller.token):
        assert [text[:200] for text in seen if marker in text] == []


def test_a_task_resumes_and_tears_down_with_nothing_from_its_first_machine(runs):
    run = runs["another_machine"]
    run.wait_for("job", "deferred")

    run.go().wait()

    assert run.starts("job") == [run.xcom("job")]
    assert run.states["pool_down"] == "success"
    assert not run.fleets()
    machines = [folder for folder in run.folder.iterdir() if folder.is_dir()]
    assert len(machines) >= 12
    assert not [path for folder in machines for path in folder.iterdir()]


def test_the_search_example(runs):
    run = runs["search_index"].wait()

    found = run.xcom("query")
    assert found["documents"] == 5
    assert [hit["path"] for hit in found["hits"]] == ["note 2.txt", "note 0.txt"]
    assert "Shard 1 of 4" in run.log("index_shard", map_index=0)
    assert set(run.states.values()) == {"success"}
    assert not run.fleets()


def test_the_release_example_promotes_a_good_version_and_discards_a_bad_one(runs, airflow):
    def gross():
        return requests.get(f"{endpoint}/quote?net=100", timeout=60).json()["gross"]

    endpoint = runs["gated_release"].wait().xcom("pricing_up", "endpoint")
    assert gross() == 120

    bad = airflow.run("gated_release", tax_rate=20).wait("failed")

    assert (bad.states["pricing_promote"], bad.states["pricing_down"]) == ("upstream_failed", "success")
    assert [version.status for version in airflow.client.status("pricing").versions] == ["LIVE", "DISCARDED"]
    assert gross() == 120
    airflow.client.down("pricing")
