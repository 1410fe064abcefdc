"""What the JSON routes answer, and what their actions do."""

import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
import requests

from tests.airflow.runner import WORD_SERVICE
from tests.airflow.ui.site import EMPTY_POOL, POOL, owner
from tests.support.controller import unique_name
from tests.support.processes import processes_under
from tests.support.waiting import wait_until
from warmfleet.model.errors import FleetFailedError

pytestmark = [pytest.mark.xdist_group("airflow"), pytest.mark.timeout(900)]

TRUE = {"run": "true"}


def test_a_page_view_starts_no_embedded_controller(bare_site):
    assert bare_site.get("fleets") == {"fleets": [], "unreachable": [], "shared_hidden": False}
    assert bare_site.get("jobs") == {"jobs": [], "next": None, "unreachable": []}
    assert bare_site.get("changes", wait=0.2)["changed"] is False
    assert "No controller is running" in bare_site.call("GET", "jobs/1").json()["message"]
    assert bare_site.call("DELETE", "fleets/any").status_code == 404

    assert not bare_site.embedded_home.exists()
    assert {process.pid for process in processes_under(bare_site.embedded_home)} <= {
        process.pid for process in bare_site.family("api-server")
    }


def test_the_document_allows_only_its_own_files_and_they_all_exist(bare_site):
    document = bare_site.request("GET", "/warmfleet/")

    policy = document.headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    addresses = re.findall(r'(?:href|src)="/airflow(/warmfleet/static/[^"]+)"', document.text)
    assert len(addresses) == len(re.findall("href=|src=", document.text))
    for address in addresses:
        file = bare_site.request("GET", address)
        assert "immutable" in file.headers["cache-control"], address
        assert not re.search(r"innerHTML|insertAdjacentHTML|https?://(?!www\.w3\.org/2000/svg)", file.text), address
    assert bare_site.request("GET", "/warmfleet/static/latest/%2E%2E/app.py").status_code == 404


def test_airflow_lists_the_page_and_its_two_tabs(bare_site):
    (plugin,) = [each for each in bare_site.api("GET", "/plugins")["plugins"] if each["name"] == "warmfleet"]

    assert [view["destination"] for view in plugin["external_views"]] == ["nav", "dag_run", "task_instance"]
    for view in plugin["external_views"]:
        for address in (view["href"], view["icon"]):
            assert bare_site.request("GET", address.removeprefix("/airflow")).ok


def test_problems_come_first_with_their_reason(site, client):
    client.apply_pool("a-fine", EMPTY_POOL)
    client.apply_pool("b-stuck", EMPTY_POOL)
    client.submit(TRUE, "b-stuck")
    with pytest.raises(FleetFailedError):
        client.wait_ready(client.apply_pool("c-broken", {**POOL, "setup": "echo no such package; exit 3"}), 120)

    broken, stuck, fine = site.get("fleets")["fleets"]
    assert (broken["name"], broken["health"], broken["last_log_line"]) == ("c-broken", "failed", "no such package")
    assert "exit code 3" in broken["reason"]
    assert (stuck["name"], stuck["health"], fine["health"]) == ("b-stuck", "degraded", "fine")
    assert "Resize it" in stuck["reason"]


def test_every_connection_is_covered_once_and_a_dead_one_hides_nothing(site, controller, client, start_controller):
    second = start_controller()
    site.connect("second", second.url, second.token)
    site.connect("alias", controller.url, controller.token)
    name, submitted = unique_name("job"), []
    with second.client() as other:
        for each in (client, other):
            each.apply_pool("twin", EMPTY_POOL)
        for each in (client, other, other, client, client, other, client):
            job = each.submit(TRUE, "twin", name=name)
            submitted.append((job.controller_id, job.id))

    assert [fleet["conn_id"] for fleet in site.get("fleets")["fleets"]] == ["warmfleet_default", "second"]
    pages, before = [], ""
    while before is not None:
        page = site.get("jobs", name=name, limit=3, before=before)
        pages.append([(job["controller_id"], job["id"]) for job in page["jobs"]])
        before = page["next"]
    newest_first = submitted[::-1]
    assert pages == [newest_first[:3], newest_first[3:6], newest_first[6:]]
    ambiguous = site.call("DELETE", "fleets/twin", cancel_jobs=True)
    assert ambiguous.status_code == 409
    assert "second, warmfleet_default" in ambiguous.json()["message"]

    second.stop()
    listing = site.get("fleets")
    assert [fleet["conn_id"] for fleet in listing["fleets"]] == ["warmfleet_default"]
    assert [each["conn_id"] for each in listing["unreachable"]] == ["second"]
    assert site.call("GET", "jobs/1", conn="second").status_code == 503


def test_a_run_sees_only_what_it_owns(site, client):
    mine, other = owner(), owner()
    client.apply_pool("shared", EMPTY_POOL)
    for name, run in {"mine": mine, "other": other}.items():
        client.apply(name, EMPTY_POOL, kind="pool", owner=run, owned=True)
    jobs = [client.submit(TRUE, "shared", owner=run) for run in (mine, other, None)]

    scope = {"dag_id": mine.dag_id, "run_id": mine.run_id}
    assert site.fleet_names(**scope) == ["mine"]
    assert site.job_ids(**scope) == [jobs[0].id]


def test_the_queue_starts_with_the_next_job_and_says_why_it_waits(site, client):
    fleet = client.apply_pool("paused", EMPTY_POOL).fleet
    first, second, *_ = client.submit_many([TRUE] * 600, "paused")
    urgent = client.submit(TRUE, "paused", priority=5)

    queue = site.get(f"fleets/{fleet.id}/queue", limit=3)
    assert [(job["id"], job["queue_position"]) for job in queue] == [(urgent.id, 1), (first.id, 2), (second.id, 3)]
    assert all("maximum of 0 workers" in job["reason"] for job in queue)


def test_a_long_log_opens_at_its_end_and_can_be_read_from_anywhere(site, client, pool):
    job = client.wait(client.submit({"run": "seq 100000"}, pool), 120)

    end = site.get(f"jobs/{job.id}/logs")
    assert end["text"].endswith("99999\n100000\n")
    assert (end["size"] - end["offset"], end["complete"]) == (256 * 1024, True)
    assert site.get(f"jobs/{job.id}/logs", offset=2, limit=4)["text"] == "2\n3\n"


def test_the_feed_waits_for_a_change_that_matters(site, client):
    client.wait_ready(client.apply_pool("paused", EMPTY_POOL), 120)
    watched, other = client.submit_many([TRUE] * 2, "paused")
    cursor = site.get("changes")["cursor"]

    client.cancel(other)
    assert site.get("changes", after=cursor)["changed"]
    assert not site.get("changes", after=cursor, job=watched.id, wait=0.3)["changed"]
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(site.get, "changes", after=cursor, job=watched.id)
        client.cancel(watched)
        assert waiting.result()["changed"]


def test_a_service_is_promoted_rolled_back_resized_and_taken_down(site, client):
    def word():
        return requests.get(f"{fleet.endpoint}/word", timeout=60).text.strip()

    def act(verb, **body):
        answer = site.call("POST", f"fleets/{fleet.id}/{verb}", json=body)
        assert answer.ok, answer.text
        return answer.json() if answer.content else None

    fleet = client.wait_ready(client.apply_service("api", WORD_SERVICE), 120)
    client.wait_ready(client.apply_service("api", WORD_SERVICE, envs={"WORD": "two"}, promote=False), 120)
    assert site.get(f"fleets/{fleet.id}")["reason"] == "Version 2 is ready, and waits to be promoted."
    newest, oldest = site.get(f"fleets/{fleet.id}/versions")
    assert [line for line in newest["difference"] if line[0] in "+-"] == ["-  WORD: one", "+  WORD: two"]
    assert oldest["difference"] is None

    assert act("promote", version=2) == {"version": 2, "changed": True}
    assert word() == "two"
    client.wait_ready("api", 120, version=act("rollback", to_version=1)["version"])
    wait_until(lambda: word() == "one", what="the first version's answer")
    (replica,) = [each for each in client.status("api").replicas if each.version == 3]
    act(f"replicas/{replica.id}/down")
    wait_until(lambda: replica.id in [each.id for each in client.status("api").past_replicas], what="its removal")
    act("resize", min_replicas=0)
    assert client.status("api").max_replicas == 0
    assert site.call("DELETE", "fleets/api").ok
    client.wait_gone(fleet, 120)


def test_taking_down_takes_any_name_and_spares_jobs_and_namesakes(site, client):
    name = "team/é <b>?#%/resize"
    earlier = client.apply_pool(name, EMPTY_POOL).fleet
    client.down(name)
    later = client.apply_pool(name, EMPTY_POOL).fleet
    job = client.submit(TRUE, name)
    path = f"fleets/{quote(name, safe='')}"

    assert site.call("DELETE", path, id=earlier.id, cancel_jobs=True).status_code == 404
    assert site.call("DELETE", path).status_code == 409
    assert client.job(job).status == "PENDING"
    assert site.call("DELETE", path, cancel_jobs=True).json()["name"] == name
    client.wait_gone(later, 120)


def test_bad_input_is_named(site, client):
    fleet = client.apply_pool("paused", EMPTY_POOL).fleet
    cases = [
        ("GET", "jobs?status=DONE", None, "`status"),
        ("GET", "jobs?limit=100000", None, "`limit`"),
        ("GET", "jobs?before=tomorrow", None, "`before`"),
        ("GET", "jobs?name=%00", None, "`name`"),
        ("GET", "jobs?dag_id=%00", None, "`dag_id`"),
        ("GET", f"jobs/{10**30}", None, "`job_id`"),
        ("GET", "fleets/a%20b", None, "`fleet_id`"),
        ("GET", f"fleets/{fleet.id}/logs?source=balancer", None, "has no balancer"),
        ("POST", f"fleets/{fleet.id}/resize", {"min_replicas": -1}, "`min_replicas`"),
        ("POST", f"fleets/{fleet.id}/resize", {"min_replicas": 3, "max_replicas": 2}, "above the maximum"),
    ]
    for method, path, body, words in cases:
        answer = site.call(method, path, json=body)
        assert answer.status_code == 422, (path, answer.text)
        assert words in answer.json()["message"]
