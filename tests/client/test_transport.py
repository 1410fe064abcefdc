"""How both clients meet a network and a controller that misbehave."""

import asyncio
import io
import os
import signal
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.balancer.certificates import self_signed
from tests.client.samples import fleet, job, ok
from tests.client.servers import HANG_UP, in_turn
from tests.support.waiting import wait_until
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


@pytest.fixture
def tls(tmp_path):
    """A server's TLS context, and the file of its self-signed certificate."""
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    for path, text in zip((certificate, key), self_signed(), strict=True):
        path.write_text(text)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context, certificate


def open_connections(server):
    port = int(server.url.rpartition(":")[2])
    return sum(bool(each.raddr) and each.raddr.port == port for each in psutil.Process().net_connections())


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
        with pytest.raises(
            errors.UnavailableError, match=r"(Connection refused|Connect call failed.*)\. Check the address"
        ):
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


def test_tls_is_verified(ask, serve, tls, monkeypatch):
    context, certificate = tls
    server = serve(in_turn(ok(job())), tls=context)
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.setenv(name, str(certificate))
    with pytest.raises(errors.InvalidInputError, match=r"not trusted.*ca_file"):
        ask(server.url)
    assert not server.requests
    assert ask(server.url, ca_file=certificate).id == 1


def test_only_the_given_authority_or_else_the_systems_is_trusted(ask, serve, tls, tmp_path, monkeypatch):
    context, certificate = tls
    server = serve(in_turn(ok(job())), tls=context)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.setattr("requests.adapters.DEFAULT_CA_BUNDLE_PATH", str(certificate))
    assert ask(server.url).id == 1
    (other := tmp_path / "other.pem").write_text(self_signed()[0])
    with pytest.raises(errors.InvalidInputError, match="not trusted"):
        ask(server.url, ca_file=other)


def test_proxy_variables_count_only_on_request(ask, serve, monkeypatch):
    server, proxy = serve(echo_job), serve(echo_job)
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "")
    ask(server.url, argument=1)
    ask(server.url, argument=2, use_proxy=True)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    ask(server.url, argument=3, use_proxy=True)
    assert [request.path for request in server.requests] == ["/v1/jobs/1", "/v1/jobs/3"]
    assert [request.path for request in proxy.requests] == [f"{server.url}/v1/jobs/2"]


def test_tls_is_verified_through_a_proxy(ask, serve, tls, monkeypatch):
    context, certificate = tls
    server, proxy = serve(echo_job, tls=context), serve(in_turn(HANG_UP))
    monkeypatch.setenv("https_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(errors.InvalidInputError, match="not trusted"):
        ask(server.url, use_proxy=True, retry_seconds=0)
    assert ask(server.url, use_proxy=True, ca_file=certificate).id == 1
    assert [request.method for request in proxy.requests] == ["CONNECT", "CONNECT"]


def test_a_bad_proxy_is_refused_without_being_quoted(ask, serve, monkeypatch):
    monkeypatch.setenv("http_proxy", f"socks5://me:{TOKEN}@127.0.0.1")
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(errors.InvalidInputError, match="HTTP_PROXY must") as raised:
        ask(serve(echo_job).url, use_proxy=True)
    assert TOKEN not in str(raised.value)


def test_netrc_does_not_replace_the_token(ask, serve, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password other")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    server = serve(echo_job)
    ask(server.url)
    assert server.requests[0].headers["authorization"] == f"Bearer {TOKEN}"


def test_a_redirect_is_not_followed(ask, serve):
    elsewhere = serve(echo_job)
    server = serve(in_turn(f"HTTP/1.0 307 Moved\r\nLocation: {elsewhere.url}/v1/jobs/1\r\n\r\n".encode()))
    with pytest.raises(errors.WarmfleetError, match="HTTP 307"):
        ask(server.url)
    assert not elsewhere.requests


@pytest.mark.parametrize("secure", [False, True])
def test_a_refusal_that_arrives_in_the_middle_of_an_upload_is_read(serve, tls, tmp_path, secure):
    context, certificate = tls
    with (tmp_path / "big").open("wb") as file:
        file.truncate(30_000_000)
    answers = in_turn((404, b""), b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
    server = serve(answers, tls=context if secure else None, read_bodies=False)
    with Client(server.url, TOKEN, ca_file=certificate, retry_seconds=0) as client, pytest.raises(errors.TooLargeError):
        client.upload(tmp_path / "big")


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


def test_a_kept_connection_that_breaks_during_a_call_gets_one_more_try_at_once(serve):
    server = serve(in_turn(ok(job()), HANG_UP, ok(job()), HANG_UP))
    with Client(server.url, TOKEN, retry_seconds=0) as client:
        assert [client.job(1).id, client.job(1).id] == [1, 1]
        with pytest.raises(errors.UnavailableError, match="closed before a whole answer"):
            client.job(1)
    assert len(server.requests) == 5


def test_a_threads_connection_ends_with_the_thread_and_close_ends_those_of_all_threads(serve):
    server = serve(echo_job)
    client = Client(server.url, TOKEN)
    client.job(1)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(client.job, 2).result()
        assert open_connections(server) == 2
    wait_until(lambda: open_connections(server) == 1)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(client.job, 3).result()
        client.close()
        assert open_connections(server) == 0
        assert thread.submit(client.job, 4).result().id == 4


def test_a_signal_handler_can_make_a_call_and_close_the_client_in_the_middle_of_another_call(serve):
    handled, answers = threading.Event(), []

    def interrupt(request):
        if request.path == "/v1/jobs/2":
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            handled.wait(60)
        return echo_job(request)

    def handler(*_):
        with client:
            answers.append(client.job(3).id)
        handled.set()

    client = Client(serve(interrupt).url, TOKEN, retry_seconds=0)
    earlier = signal.signal(signal.SIGUSR1, handler)
    try:
        for number in (1, 2):
            answers.append(client.job(number).id)
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert answers == [1, 3, 2]


def test_a_thread_keeps_one_connection_after_a_call_within_a_call(serve):
    """A second one would use up the retry that a rotated token needs."""
    handled = threading.Event()

    def interrupt(request):
        if request.path == "/v1/jobs/1":
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            handled.wait(60)
        return echo_job(request)

    server = serve(interrupt)
    client = Client(server.url, TOKEN, retry_seconds=0)
    earlier = signal.signal(signal.SIGUSR1, lambda *_: (client.job(2), handled.set()))
    try:
        client.job(1)
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert open_connections(server) == 1


def test_a_call_imports_nothing_that_a_fork_or_a_signal_handler_could_meet_half_loaded(serve):
    script = """
import sys
from warmfleet import Client
client = Client(*sys.argv[1:])
loaded = set(sys.modules)
client.job(1)
print(*(name for name in set(sys.modules) - loaded if name.startswith(("warmfleet", "requests", "urllib3"))))
"""
    done = subprocess.run([sys.executable, "-c", script, serve(echo_job).url, TOKEN], capture_output=True, check=True)
    assert done.stdout.split() == []


def test_a_long_poll_gives_up_connecting_after_the_request_timeout(monkeypatch):
    limits = []

    def connect(self, address):
        limits.append(self.gettimeout())
        raise TimeoutError

    monkeypatch.setattr(socket.socket, "connect", connect)
    with pytest.raises(errors.UnavailableError):
        Client("http://127.0.0.1:1", TOKEN, retry_seconds=0, request_timeout=1).poll_job(1, wait=20)
    assert limits == [1]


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
    assert "warmfleet.client.aio.watch" in loaded
    assert "requests" not in loaded
    assert not loaded & {"aiohttp", "airflow", "fastapi", "sqlalchemy", "warmfleet.controller", "warmfleet.store"}
