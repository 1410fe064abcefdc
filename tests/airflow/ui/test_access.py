"""Who may see and do what. `permissions.py` says what each user has been granted."""

import json
import re
from types import SimpleNamespace

import pytest

from tests.airflow.ui.site import EMPTY_POOL, POOL, owner
from tests.support.controller import unique_name
from warmfleet.model.identity import Work

pytestmark = [pytest.mark.xdist_group("airflow"), pytest.mark.timeout(900)]

OWNERS = {"ours": {}, "theirs": {"dag_id": "page_other"}, "foreign": {"deployment": "another-airflow"}}


@pytest.fixture
def world(client):
    """A pool with a waiting job, for each kind of owner and for none."""
    name, fleets, jobs = unique_name("job"), {}, {}
    for kind, run in {"shared": None, **{kind: owner(**fields) for kind, fields in OWNERS.items()}}.items():
        fleets[kind] = client.apply(kind, EMPTY_POOL, kind="pool", owner=run, owned=bool(run)).fleet
        jobs[kind] = client.submit({"run": "true"}, kind, name=name, owner=run)
    return SimpleNamespace(job_name=name, fleets=fleets, jobs=jobs)


def every_route():
    from warmfleet.airflow.ui.app import create_app

    found = create_app().openapi()["paths"]
    return [(method.upper(), path) for path, methods in found.items() for method in methods]


def actions(fleet, job):
    path = f"fleets/{fleet.id}"
    return [
        ("POST", f"jobs/{job.id}/cancel", None),
        ("POST", f"{path}/resize", {"min_replicas": 1}),
        ("POST", f"{path}/promote", None),
        ("POST", f"{path}/rollback", None),
        ("POST", f"{path}/replicas/1/down", None),
        ("DELETE", f"fleets/{fleet.name}?cancel_jobs=true", None),
    ]


def reads(fleet, job):
    of_fleet = [f"fleets/{fleet.id}{part}" for part in ("", "/samples", "/events", "/versions", "/logs", "/queue")]
    return [*of_fleet, *(f"jobs/{job.id}{part}" for part in ("", "/logs", "/definition"))]


def assert_untouched(client, world):
    assert [(fleet.version, fleet.removing) for fleet in client.fleets()] == [(1, False)] * len(world.fleets)
    assert {client.job(job).status for job in world.jobs.values()} == {"PENDING"}


def test_every_route_needs_the_login(bare_site):
    routes = every_route()
    assert len(routes) > 20
    for method, path in routes:
        address = "/warmfleet" + re.sub(r"{\w+}", "1", path)
        assert bare_site.anonymous(method, address).status_code == 401, path
        assert bare_site.anonymous(method, address, cookies={"_token": "made-up"}).status_code == 403, path
    for path in ("/docs", "/redoc", "/openapi.json"):
        assert bare_site.anonymous("GET", f"/warmfleet{path}").status_code == 404


def test_a_browser_without_a_login_is_sent_to_it_and_back(bare_site):
    answer = bare_site.anonymous("GET", "/warmfleet/jobs?state=failed", headers={"accept": "text/html"})

    back = "%2Fairflow%2Fwarmfleet%2Fjobs%3Fstate%3Dfailed"
    assert answer.headers["location"] == f"/airflow/api/v2/auth/login?next={back}"


def test_each_user_sees_only_what_they_may_read(site, world):
    expected = {
        "admin": {"shared", "ours", "theirs", "foreign"},
        "viewer": {"ours", "theirs"},
        "author": {"ours"},
        "onlooker": {"shared"},
    }
    for user, visible in expected.items():
        assert set(site.fleet_names(user)) == visible, user
        assert set(site.job_ids(user, name=world.job_name)) == {world.jobs[kind].id for kind in visible}, user
        for kind in world.fleets:
            statuses = {
                site.call("GET", path, user).status_code for path in reads(world.fleets[kind], world.jobs[kind])
            }
            assert statuses == {200 if kind in visible else 404}, (user, kind)


def test_asking_for_a_dag_by_name_shows_no_more(site, world):
    assert site.job_ids("author", dag_id="page_other") == []
    assert site.fleet_names("author", dag_id="page_other") == []
    assert site.job_ids("admin", dag_id="page_links", name=world.job_name) == [world.jobs["ours"].id]


def test_a_page_of_jobs_is_full_however_many_are_hidden(site, client, world):
    client.submit_many([{"run": "true"}] * 20, "shared", name=world.job_name, owner=owner("page_other"))

    assert site.job_ids("author", name=world.job_name, limit=1) == [world.jobs["ours"].id]
    assert [job["id"] for job in site.get(f"fleets/{world.fleets['shared'].id}/queue", "onlooker")] == [
        world.jobs["shared"].id
    ]


def test_the_jobs_of_a_deleted_dag_stay_with_those_who_may_read_every_dag(site, client, world):
    job = client.submit({"run": "true"}, "shared", name="orphan", owner=owner("deleted"))

    assert job.id in site.job_ids("viewer", name="orphan")
    assert site.job_ids("author", name="orphan") == []


def test_logs_and_results_follow_the_permissions_on_task_logs_and_xcoms(site, client):
    run = owner()
    fleet = client.apply("own", POOL, kind="pool", owner=run, owned=True).fleet
    command = {"run": "echo confidential; echo 271828 > $WARMFLEET_RESULT"}
    job = client.wait(client.submit(command, "own", owner=run, work=Work(task_id="job")), 120)

    assert site.get(f"jobs/{job.id}", "author")["result"] == 271828
    assert site.get(f"jobs/{job.id}/logs", "author")["text"] == "confidential\n"
    shown = site.get(f"jobs/{job.id}", "auditor")
    assert (shown["status"], shown["result"], shown["result_hidden"]) == ("SUCCEEDED", None, True)
    of_job = (f"jobs/{job.id}/logs", f"jobs/{job.id}/definition")
    for path in (*of_job, f"fleets/{fleet.id}/logs", f"fleets/{fleet.id}/events"):
        assert site.call("GET", path, "auditor").status_code == 403


def test_the_log_of_a_failed_setup_reaches_only_those_who_may_read_logs(site, client):
    spec = {**POOL, "setup": "echo $((6 * 7))nd-line; exit 1"}
    fleet = client.apply("own", spec, kind="pool", owner=owner(), owned=True).fleet
    with pytest.raises(Exception, match="42nd-line"):
        client.wait_ready(fleet, 120)

    for path in ("fleets", f"fleets/{fleet.id}"):
        assert "42nd-line" in site.call("GET", path, "author").text
    for path in ("fleets", f"fleets/{fleet.id}", f"fleets/{fleet.id}/versions"):
        assert "42nd-line" not in json.dumps(site.get(path, "auditor"))


def test_an_action_without_the_right_gets_403_and_changes_nothing(site, client, world):
    refused = {
        "viewer": ("shared", "ours"),
        "auditor": ("ours",),
        "onlooker": ("shared",),
        "author": ("shared", "theirs", "foreign"),
    }
    for user, kinds in refused.items():
        for kind in kinds:
            for method, path, body in actions(world.fleets[kind], world.jobs[kind]):
                assert site.call(method, path, user, body).status_code == 403, (user, kind, path)
    assert site.call("DELETE", "fleets/no-such-fleet", "viewer").status_code == 403
    assert_untouched(client, world)
    assert not any(fleet["may_edit"] for fleet in site.get("fleets", "viewer")["fleets"])


def test_whoever_may_edit_a_dag_may_act_on_what_it_owns_and_is_audited(site, client, world):
    job = world.jobs["ours"]
    assert site.call("POST", f"jobs/{job.id}/cancel", "author").ok
    assert site.call("DELETE", "fleets/ours", "author").ok

    assert client.job(job).reason == "It was cancelled by author."
    client.wait_gone(world.fleets["ours"], 120)
    events = site.api("GET", "/eventLogs", params={"run_id": job.owner.run_id})["event_logs"]
    assert [(each["event"], each["owner"], each["dag_id"]) for each in events] == [
        ("warmfleet_cancel_job", "author", "page_links"),
        ("warmfleet_take_down", "author", "page_links"),
    ]


def test_cancelling_also_takes_the_right_to_edit_task_instances(site, client, world):
    job, fleet = world.jobs["ours"], world.fleets["ours"]

    for method, path in (("POST", f"jobs/{job.id}/cancel"), ("DELETE", "fleets/ours?cancel_jobs=true")):
        answer = site.call(method, path, "pauser")
        assert (answer.status_code, "task instances" in answer.json()["message"]) == (403, True)
    assert_untouched(client, world)
    assert not site.get(f"jobs/{job.id}", "pauser")["may_edit"]
    assert site.get(f"fleets/{fleet.id}", "pauser")["may_edit"]


def test_a_request_from_another_site_is_refused(site, client, world):
    cookie = {"_token": site.token("admin")}
    others = [
        {"sec-fetch-site": "cross-site", "origin": "https://other.example"},
        {"sec-fetch-site": "same-site", "origin": "http://127.0.0.1:1"},
        {"origin": "https://other.example"},
        {"origin": "null"},
    ]
    for headers in others:
        for method, path, body in [("GET", "fleets", None), *actions(world.fleets["shared"], world.jobs["shared"])]:
            answer = site.anonymous(method, f"/warmfleet/api/{path}", json=body, cookies=cookie, headers=headers)
            assert (answer.status_code, answer.json()["message"]) == (403, "A request from another site is refused.")
    assert_untouched(client, world)

    cancel = f"/warmfleet/api/jobs/{world.jobs['shared'].id}/cancel"
    for headers in ({"sec-fetch-site": "same-origin"}, {"origin": site.url.removesuffix("/airflow")}):
        assert site.anonymous("POST", cancel, cookies=cookie, headers=headers).ok
    assert site.anonymous("GET", "/warmfleet/", cookies=cookie, headers=others[0]).ok, "a shared link must open"


def test_no_token_or_secret_reaches_the_browser(site, controller, client, world):
    site.connect("refused", controller.url, "a-token-that-is-wrong")
    spec = {**EMPTY_POOL, "secrets": {"KEY": "a-secret-value"}}
    fleet = client.apply_pool("shared", spec).fleet

    paths = ["fleets", "jobs", "changes?wait=1", "fleets/x", "jobs/1?conn=refused", *reads(fleet, world.jobs["shared"])]
    answers = [site.call("GET", path) for path in paths] + [site.request("GET", "/warmfleet/")]
    everything = "".join(f"{answer.headers}{answer.text}" for answer in answers)
    assert "The token was refused" in everything
    assert "KEY" in everything
    for secret in (controller.token, "a-token-that-is-wrong", "a-secret-value"):
        assert secret not in everything
    assert 401 not in {answer.status_code for answer in answers}, "the page would take it for an expired login"


def test_a_controllers_address_is_only_for_those_who_may_read_its_connection(site, controller, world):
    site.connect("refused", controller.url, "a-token-that-is-wrong")
    site.connect("untrusted", controller.url.replace("http", "https"), controller.token, ca_file="/no/authority.pem")
    missing_log = f"fleets/{world.fleets['ours'].id}/logs?source=replica&replica=9"

    for detail in (controller.url, "authority.pem"):
        assert detail in site.call("GET", "fleets", "onlooker").text
        for path in ("fleets", "jobs", "jobs/1?conn=refused", "jobs/1?conn=untrusted", missing_log):
            assert detail not in site.call("GET", path, "viewer").text


def test_a_connection_of_another_type_is_never_used(site, controller):
    site.connect("payments", controller.url, controller.token, conn_type="generic")

    answer = site.call("GET", "fleets", conn="payments")
    assert answer.status_code == 404
    assert "[warmfleet] connections" in answer.json()["message"]
