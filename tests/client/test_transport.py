"""How both clients meet a network and a controller that misbehave."""

import asyncio
import io
import os
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.balancer.certificates import self_signed
from tests.client.samples import fleet, job, ok
from tests.client.servers import HANG_UP, in_turn
from warmfleet import AsyncClient, Client
from warmfleet.client import FleetHandle, NotRunningError
from warmfleet.home import Home
from warmfleet.model import errors

TOKEN = "marker-7f3a"
JOB = job().model_dump_json().encode()


@pytest.fixture(params=["sync", "async"])
def ask(request):
    """Call one method of a new client."""

    def ask(url, method="job", argument=1, token=TOKEN, **options):
        async def ask_async():
            async with AsyncClient(url, token, **options) as client:
                return await getattr(client, method)(argument)

        if request.param == "async":
            return asyncio.run(ask_async())
        with Client(url, token, **options) as client:
            return getattr(client, method)(argument)

    return ask


def refusal(status, code, message="No."):
    return status, {"code": code, "message": message}


def echo_job(request):
    return ok(job(id=int(request.path.rpartition("/")[2])))


def test_outages_are_ridden_out(ask, serve):
    server = serve(in_turn(HANG_UP, (502, b"<html>"), refusal(429, "error"), refusal(503, "unavailable"), ok(job())))
    assert ask(server.url).id == 1
    assert len(server.requests) == 5


@pytest.mark.parametrize(
    "answers",
    [
        [b"HTTP/1.0 200 OK\r\n\r\n" + JOB],
        [
            b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n%x\r\n%s\r\n0\r\n\r\n"
            % (len(JOB) - 1, JOB[1:])
        ],
        [b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(JOB), JOB)],
        [b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n{", (200, JOB)],
        [b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n", (200, JOB)],
        [b"SSH-2.0-OpenSSH\r\n", (200, JOB)],
    ],
    ids=["until closed", "chunked", "interim", "cut short", "chunks cut short", "not HTTP"],
)
def test_every_framing_that_a_proxy_may_use_is_read_and_a_broken_answer_is_asked_for_again(ask, serve, answers):
    server = serve(in_turn(*answers))
    assert ask(server.url) == job()
    assert len(server.requests) == len(answers)


def test_a_download_that_is_cut_short_starts_afresh(serve):
    content, sink = os.urandom(300_000), io.BytesIO()
    server = serve(in_turn(b"HTTP/1.1 200 OK\r\nContent-Length: 300000\r\n\r\nhalf", (200, content)))
    Client(server.url, TOKEN).download("0" * 64, sink)
    assert sink.getvalue() == content


def test_an_outage_that_lasts_names_the_controller_and_the_cause(ask, serve):
    server = serve(in_turn(refusal(503, "unavailable", "The disk is full.")))
    with pytest.raises(errors.UnavailableError, match=f"{server.url}.*The disk is full"):
        ask(server.url, retry_seconds=0.2)
    assert len(server.requests) < 8


def test_a_refused_connection_is_an_outage(ask):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(errors.UnavailableError, match="Check the address"):
            ask(f"http://127.0.0.1:{unheard.getsockname()[1]}", retry_seconds=0)


def test_a_silent_controller_is_an_outage(ask):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(errors.UnavailableError, match="timed out"):
        ask(f"http://127.0.0.1:{silent.getsockname()[1]}", retry_seconds=0, request_timeout=0.1)


@pytest.mark.parametrize(
    "error", [errors.SpecError, errors.StaleError, errors.LimitError, errors.NotFoundError, errors.ForbiddenError]
)
def test_other_errors_come_back_at_once_as_their_own_class(ask, serve, error):
    server = serve(in_turn(refusal(error.http_status, error.code, "The cause.")))
    with pytest.raises(error, match="The cause"):
        ask(server.url)
    assert len(server.requests) == 1


def test_a_refused_token_names_the_connection_and_not_the_token(ask, serve):
    server = serve(in_turn(refusal(401, "unauthenticated")))
    with pytest.raises(errors.AuthenticationError, match="password of connection 'prod'") as raised:
        ask(server.url, label="connection 'prod'")
    assert TOKEN not in str(raised.value)
    assert len(server.requests) == 1


@pytest.mark.parametrize("answer", [(404, b"nginx"), (200, b"<html>"), (302, b"")])
def test_another_server_is_not_taken_for_proof_that_a_fleet_is_gone(ask, serve, answer):
    server = serve(in_turn(answer))
    with pytest.raises(errors.WarmfleetError, match=server.url):
        ask(server.url, "find", FleetHandle.of(fleet()))


def test_not_found_names_the_controller(ask, serve):
    server = serve(in_turn((200, [])))
    with pytest.raises(errors.NotFoundError, match=f"named 'etl'.*{server.url} .connection 'prod'"):
        ask(server.url, "status", "etl", label="connection 'prod'")


def test_a_handle_carries_its_controller_through_a_path_prefix(ask, serve):
    server = serve(in_turn(ok(fleet())))
    ask(f"{server.url}/behind/proxy/", "status", FleetHandle.of(fleet()).to_json())
    (request,) = server.requests
    assert request.path == "/behind/proxy/v1/fleets/f1"
    assert request.headers["x-warmfleet-controller"] == "c1"
    assert request.headers["authorization"] == f"Bearer {TOKEN}"


@pytest.mark.parametrize(("usual_url", "label"), [("http://127.0.0.1:9", None), ("", "connection 'new'")])
def test_the_environments_token_goes_to_no_other_controller(ask, serve, monkeypatch, usual_url, label):
    server = serve(echo_job)
    monkeypatch.setenv("WARMFLEET_TOKEN", TOKEN)
    monkeypatch.setenv("WARMFLEET_URL", usual_url)
    with pytest.raises(errors.AuthenticationError, match="no token"):
        ask(server.url, token=None, label=label)
    assert not server.requests

    monkeypatch.setenv("WARMFLEET_URL", server.url)
    assert ask(server.url, token=None, label=label).id == 1


def test_the_state_folders_token_goes_to_no_other_controller(ask, serve):
    Home.locate().create()
    Home.locate().token.write_text("local-token\n")
    server = serve(in_turn(ok(job())))
    with pytest.raises(errors.AuthenticationError, match="There is no token"):
        ask(server.url, token=None)
    assert not server.requests


def test_tls_is_verified(ask, serve, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    for path, text in zip((certificate, key), self_signed(), strict=True):
        path.write_text(text)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server = serve(in_turn(ok(job())), tls=context)
    with pytest.raises(errors.InvalidInputError, match=r"not trusted.*ca_file"):
        ask(server.url)
    assert not server.requests
    assert ask(server.url, ca_file=certificate).id == 1


def test_the_embedded_controller_can_be_forbidden_or_left_unstarted(ask):
    with pytest.raises(errors.InvalidInputError, match="allow_embedded"):
        ask(None, allow_embedded=False)
    with pytest.raises(NotRunningError, match="warmfleet controller start"):
        ask(None, start_embedded=False)
    assert not Home.locate().path.exists()


@pytest.mark.parametrize(
    "url", ["localhost:80", "ftp://localhost", "http://", f"http://me:{TOKEN}@localhost", "http://localhost:port"]
)
def test_a_bad_address_is_refused_without_being_quoted(url):
    with pytest.raises(errors.InvalidInputError, match="https://host:port") as raised:
        Client(url, TOKEN)
    assert TOKEN not in str(raised.value)


def test_neither_a_token_nor_a_handle_can_add_a_header(ask, serve):
    server = serve(in_turn(ok(job())))
    with pytest.raises(errors.AuthenticationError, match="characters") as raised:
        ask(server.url, token=f"{TOKEN}\r\nx-other: 1")
    assert TOKEN not in str(raised.value)
    with pytest.raises(errors.InvalidInputError, match="not the id of a controller"):
        ask(server.url, "status", fleet(controller_id="c1\r\nx-other: 1"))
    assert not server.requests


def test_a_repeated_submission_keeps_its_request_id_and_says_that_it_is_one(serve):
    server = serve(in_turn(HANG_UP, (200, {"jobs": [ok(job())[1]]})))
    Client(server.url, TOKEN).submit({"run": "true"}, pool="etl")
    first, second = (request.json for request in server.requests)
    assert "repeat" not in first
    assert second == {**first, "repeat": True}


def test_a_connection_is_kept_and_one_that_was_closed_meanwhile_costs_no_retry(serve):
    server = serve(echo_job)
    client = Client(server.url, TOKEN, retry_seconds=0)
    assert [client.job(number).id for number in range(3)] == [0, 1, 2]
    assert len(server.connections) == 1
    server.drop_connections()
    assert client.job(3).id == 3


def test_an_outage_does_not_outlast_the_timeout_of_a_wait(serve):
    server = serve(in_turn(refusal(503, "unavailable")))
    with pytest.raises(errors.UnavailableError):
        Client(server.url, TOKEN, retry_seconds=3600).wait(1, timeout=0.1)


def test_threads_that_share_a_client_each_get_their_own_answer(serve):
    together = threading.Barrier(4)
    client = Client(serve(lambda request: (together.wait(60), echo_job(request))[1]).url, TOKEN)
    with ThreadPoolExecutor(4) as threads:
        assert [each.id for each in threads.map(client.job, range(100))] == list(range(100))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_connection_alone(serve):
    server = serve(echo_job)
    client = Client(server.url, TOKEN)
    client.job(1)
    if (child := os.fork()) == 0:
        try:
            os._exit(client.job(2).id)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    client.job(3)
    before, in_child, after = (request.client_port for request in server.requests)
    assert before == after != in_child


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda client: client.submit({"run": "true", "secrets": {"A": TOKEN}}, priority=5000), "priority"),
        (lambda client: client.submit({"run": "true"}, pool="new\nline"), "printable"),
        (lambda client: client.submit_many({"run": "true"}), "list of specs"),
        (lambda client: client.job("../fleets"), "whole number"),
        (lambda client: client.status({"name": "etl"}), "handle"),
        (lambda client: client.down(), "pattern"),
        (lambda client: client.wait(1, timeout=float("nan")), "timeout"),
    ],
)
def test_bad_input_is_refused_before_anything_is_sent(serve, call, message):
    server = serve(in_turn(HANG_UP))
    with pytest.raises(errors.InvalidInputError, match=message) as raised:
        call(Client(server.url, TOKEN))
    assert TOKEN not in str(raised.value)
    assert not server.requests


def test_importing_the_clients_loads_no_server_code():
    script = "import sys; from warmfleet import AsyncClient, Client; AsyncClient(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "warmfleet.client.watch" in loaded
    assert not loaded & {"aiohttp", "airflow", "fastapi", "sqlalchemy", "warmfleet.controller", "warmfleet.store"}
