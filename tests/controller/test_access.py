import hashlib
import json
import os
import signal
import stat

import pytest
import requests

from tests.balancer.certificates import self_signed
from tests.support.files import contents_under
from tests.support.processes import processes_under
from tests.support.waiting import wait_until
from warmfleet import Client, WarmfleetError
from warmfleet.home import write_private
from warmfleet.store.sealing import Sealer

MARKER = "s3cret-marker-of-this-test"


def routes(controller):
    paths = controller.request("GET", "/v1/openapi.json").json()["paths"]
    listed = [(method.upper(), path.replace("{", "").replace("}", "")) for path in paths for method in paths[path]]
    return [*listed, ("GET", "/v1/openapi.json"), ("POST", "/v1/agent/exchange"), ("POST", "/v1/balancer/exchange")]


def opened_by(controller, token):
    return {route for route in routes(controller) if controller.request(*route, token).status_code not in (401, 403)}


def agent_token(controller, replica):
    return f"agent.{replica.name}.{Sealer.load(controller.home, None).digest('agent', replica.name)}"


def test_only_the_health_checks_are_open(controller):
    assert opened_by(controller, "wrong") == {("GET", "/healthz"), ("GET", "/readyz")}
    assert requests.get(f"{controller.url}/v1/fleets", timeout=60).status_code == 401


def test_a_read_only_token_changes_nothing_and_tokens_rotate_without_a_restart(controller):
    write_private(controller.home.read_only_token, "for-reading\n")
    writes = {route for route in opened_by(controller, "for-reading") if route[0] not in ("GET", "HEAD")}
    assert writes == {("POST", "/v1/jobs/search"), ("POST", "/v1/jobs/wait"), ("POST", "/v1/usage/search")}
    write_private(controller.home.read_only_token, "the-next\n")
    assert [controller.request("GET", "/v1/fleets", each).status_code for each in ("for-reading", "the-next")] == [
        401,
        200,
    ]


def test_an_agents_token_reaches_only_its_own_work(controller, client, make_pool, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "code").write_text("its own")
    replica = client.status(make_pool(workdir=str(tmp_path / "own"))).replicas[0]
    token = agent_token(controller, replica)
    own, other = client.upload(tmp_path / "own"), client.upload_items(["of another"])
    assert [controller.request("GET", f"/v1/files/{each.digest}", token).status_code for each in (own, other)] == [
        200,
        403,
    ]
    paths = {path for _, path in opened_by(controller, token)}
    assert paths == {"/healthz", "/readyz", "/v1/agent.pyz", "/v1/agent/exchange", "/v1/files/digest", "/v1/files/new"}
    renamed = token.replace(replica.name, f"{replica.name}0")
    assert controller.request("GET", "/v1/agent.pyz", renamed).status_code == 401


def test_a_secret_is_in_no_file_command_line_or_answer_and_survives_a_restart(start_controller, board):
    controller = start_controller()
    with controller.client() as client:
        client.apply_pool("pool", {"pool": {}, "setup": "echo $OF_POOL", "secrets": {"OF_POOL": MARKER}})
        halves = "printf ${OF_JOB:0:9}; sleep 0.1; echo ${OF_JOB:9}"
        run = f'{halves}; {board.hold("job")}; [ "$OF_JOB" = "$OF_POOL" ]'
        jobs = client.submit_many([{"run": run, "secrets": {"OF_JOB": MARKER}}] * 2, pool="pool")
        board.wait_for("job")
        assert not processes_under(controller.home.path, where=lambda each: MARKER in " ".join(each.cmdline()))
        controller.kill()
        controller.start()
        os.kill(client.status("pool").replicas[0].pid, signal.SIGKILL)
        board.open("job")
        jobs = client.wait_all(jobs, timeout=90)
        assert [job.status for job in jobs] == ["SUCCEEDED"] * 2
        assert client.logs(jobs[1]) == "***\n"
        assert MARKER not in repr([jobs, client.status("pool"), client.versions("pool"), client.events("pool")])
    stored = contents_under(controller.home.path)
    assert controller.home.database in stored
    assert not [path for path, content in stored.items() if MARKER.encode() in content]
    for path in (controller.home.path, controller.home.token, controller.home.secret_key, controller.home.database):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


def test_tls_is_verified_by_clients_and_agents(start_controller, tmp_path):
    for name, pem in zip(("cert", "key"), self_signed(), strict=True):
        (tmp_path / name).write_text(pem)
    cert = str(tmp_path / "cert")
    controller = start_controller(tls_cert_file=cert, tls_key_file=str(tmp_path / "key"), ca_file=cert)
    with controller.client() as client:
        assert client.wait(client.submit({"run": "true"}), timeout=90).status == "SUCCEEDED"
    with Client(controller.url, controller.token) as untrusting, pytest.raises(WarmfleetError, match="certificate"):
        untrusting.info()


@pytest.mark.parametrize(
    ("headers", "status", "advice"),
    [
        ({"X-Warmfleet-Api": "2"}, 400, "where the controller runs"),
        ({"X-Warmfleet-Api": "0"}, 400, "where the caller runs"),
        ({"X-Warmfleet-Controller": "0badcafe"}, 409, "warmfleet controller run"),
    ],
)
def test_a_mismatch_says_what_to_change(controller, headers, status, advice):
    answer = controller.request("GET", "/v1/fleets", headers=headers)
    assert (answer.status_code, advice in answer.json()["message"]) == (status, True)


@pytest.mark.parametrize("path", ["/v1/jobs", "/v1/fleets"])
@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"[" * 100_000,
        b'{"name": "\\ud800"}',
        b'{"name": NaN}',
        b"\xff",
        json.dumps({"spec": MARKER}).encode(),
    ],
    ids=["empty", "cut", "deep", "surrogate", "nan", "bytes", "value"],
)
def test_a_bad_body_is_refused_without_being_repeated(controller, path, body):
    answer = controller.request("POST", path, data=body, headers={"Content-Type": "application/json"})
    assert (answer.status_code, answer.json()["code"], MARKER in answer.text) == (422, "invalid_input", False)


def test_a_backend_that_is_not_allowed_is_refused(start_controller):
    with start_controller(env={"WARMFLEET_ALLOWED_BACKENDS": "kubernetes,skypilot"}).client() as client:
        for act in (lambda: client.apply_pool("pool", {"pool": {}}), lambda: client.submit({"run": "true"})):
            with pytest.raises(WarmfleetError, match="does not launch on local"):
                act()


def test_limits_refuse_clearly_and_keep_nothing(start_controller):
    controller = start_controller(max_upload_mb=1, max_queued_jobs=3)
    blocks = [b"x" * 2**20] * 2
    digest = hashlib.sha256(b"".join(blocks)).hexdigest()
    assert controller.request("PUT", f"/v1/files/{digest}", data=iter(blocks)).status_code == 413
    assert controller.request("PUT", f"/v1/files/{digest}", data=b"something else").status_code == 422
    wait_until(lambda: not list(controller.home.files.iterdir()))
    for path in ("/v1/jobs", "/v1/fleets"):
        assert controller.request("POST", path, data=iter(blocks * 17)).status_code == 413
    with controller.client() as client:
        client.apply_pool("pool", {"pool": {"workers": 0}})
        with pytest.raises(WarmfleetError, match="max_queued_jobs"):
            client.submit_many([{"run": "true"}] * 4, pool="pool")
        assert client.jobs().jobs == ()
