"""The endpoint's settings, from the spec to the wire."""

import socket

import pytest
import requests

from tests.balancer.certificates import self_signed
from tests.services.service import free_port
from tests.support.files import contents_under
from tests.support.waiting import wait_until
from warmfleet import WarmfleetError
from warmfleet.home import Home
from warmfleet.settings import Settings

MARKER = "marker-91d4c7"


def write_pair(folder, name, cert, key):
    (folder / f"{name}.crt").write_text(cert)
    (folder / f"{name}.key").write_text(key)
    return {"certfile": str(folder / f"{name}.crt"), "keyfile": str(folder / f"{name}.key")}


def all_that_is_shown_or_stored(service):
    client, name, home = service.client, service.name, service.controller.home
    logs = [service.log(1), service.log(source="controller"), service.wait_log("Routing", source="balancer")]
    views = [service.status(), client.events(name), client.versions(name), service.controller.log]
    database = [path.read_bytes() for path in home.path.glob("state.db*")]
    stored = [database, contents_under(home.balancers), contents_under(home.logs)]
    balancer = service.balancer()
    return repr([logs, views, stored, balancer.cmdline(), balancer.environ()])


def test_a_request_waits_for_the_first_replica(service, tmp_path):
    service.apply(envs={"GATE": tmp_path / "gate"})
    with service.traffic() as traffic:
        wait_until(lambda: service.status().replicas, what="a replica")
        service.wait_log("listening", 1)
        assert traffic.answers == []
        (tmp_path / "gate").touch()


def test_tls_and_the_token_guard_it_and_neither_is_shown(service, tmp_path):
    cert, key = self_signed()
    tls = write_pair(tmp_path, "first", cert, key)
    service.up(tls=tls, load_balancer={"auth_token": MARKER})
    allowed = {"headers": {"Authorization": f"Bearer {MARKER}"}}
    assert service.endpoint.startswith("https://127.0.0.1:")
    assert service.request(verify=tls["certfile"]).status_code == 401
    answer = service.request(verify=tls["certfile"], **allowed).json()
    with pytest.raises(requests.ConnectionError):
        service.request(endpoint=service.endpoint.replace("https", "http"), **allowed)

    renewed = write_pair(tmp_path, "second", *self_signed())
    service.up(tls=renewed, load_balancer={"auth_token": MARKER})
    assert service.request(verify=renewed["certfile"], **allowed).json() == answer
    shown = all_that_is_shown_or_stored(service)
    assert MARKER not in shown
    assert key.splitlines()[1] not in shown


def test_the_preview_has_the_token_and_the_certificate_of_the_candidate(service, tmp_path):
    def status(endpoint, token):
        headers = {"Authorization": f"Bearer {token}"}
        return service.request(endpoint=endpoint, headers=headers, verify=tls["certfile"]).status_code

    tls = write_pair(tmp_path, "candidate", *self_signed())
    service.up(load_balancer={"auth_token": "old-token"})
    fleet = service.up(tls=tls, load_balancer={"auth_token": MARKER}, mode="blue_green", promote=False)

    assert [url.partition(":")[0] for url in (fleet.endpoint, fleet.preview_endpoint)] == ["http", "https"]
    assert [status(fleet.endpoint, token) for token in ("old-token", MARKER)] == [200, 401]
    assert [status(fleet.preview_endpoint, token) for token in ("old-token", MARKER)] == [401, 200]
    assert MARKER not in all_that_is_shown_or_stored(service)
    promoted = service.client.promote(service.name, 2).fleet
    assert [status(promoted.endpoint, token) for token in ("old-token", MARKER)] == [401, 200]


def test_a_key_that_does_not_fit_its_certificate_is_refused_and_the_service_serves_on(service, tmp_path):
    service.up()
    tls = write_pair(tmp_path, "wrong", self_signed()[0], self_signed()[1])
    with pytest.raises(WarmfleetError, match=r"(?i)tls"):
        service.up(tls=tls)
    assert service.get()["tag"] == "v1"


def test_a_malformed_request_puts_no_token_in_the_log(service):
    service.up(load_balancer={"auth_token": MARKER})
    with socket.create_connection(("127.0.0.1", int(service.endpoint.rpartition(":")[2])), timeout=60) as connection:
        connection.sendall(f"GET / HTTP/1.1\r\nHost: a\r\nAuthorization : Bearer {MARKER}\r\n\r\n".encode())
        assert b" 400 " in connection.recv(100)
    service.wait_log("Error handling request", source="balancer")
    assert MARKER not in all_that_is_shown_or_stored(service)


def test_a_secret_in_a_probe_header_reaches_the_replica_and_nothing_else(service):
    run = 'echo "key: $PROBE_KEY"; exec python3 server.py'
    service.up(run=run, probe={"headers": {"X-Key": "$PROBE_KEY"}}, top={"secrets": {"PROBE_KEY": MARKER}})
    assert "key: " in service.wait_log("listening", 1)
    assert MARKER not in all_that_is_shown_or_stored(service)


def test_the_spec_sets_the_port_and_the_body_limit(service):
    port = free_port()
    service.up(load_balancer={"port": port, "max_body_mb": 1})
    assert service.endpoint == f"http://127.0.0.1:{port}"
    assert service.request("POST", data=bytes(900_000)).status_code == 200
    assert service.request("POST", data=bytes(1_100_000)).status_code == 413


def test_a_taken_port_is_named(service):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(WarmfleetError, match=f"{port}.*in use"):
            service.up(load_balancer={"port": port})


@pytest.mark.slow
def test_a_controller_with_tls_is_trusted_through_its_ca(own_service, tmp_path):
    pair = write_pair(tmp_path, "controller", *self_signed())
    service = own_service(tls_cert_file=pair["certfile"], tls_key_file=pair["keyfile"], ca_file=pair["certfile"])
    service.up()
    assert service.get()["tag"] == "v1"


@pytest.mark.slow
def test_the_scheme_from_a_trusted_proxy_reaches_the_replica(own_service):
    service = own_service(endpoint_trusted_proxies="10.0.0.0/8, 127.0.0.1")
    service.up()
    assert service.request(headers={"X-Forwarded-Proto": "https"}).json()["scheme"] == "https"


@pytest.mark.parametrize("entry", ["ingress.example", "10.0.0.1/8"])
def test_a_trusted_proxy_must_be_an_address_or_a_network(tmp_path, entry):
    with pytest.raises(WarmfleetError, match=f"endpoint_trusted_proxies is wrong.*{entry}"):
        Settings.load(Home(tmp_path), {"WARMFLEET_ENDPOINT_TRUSTED_PROXIES": entry})


@pytest.mark.slow
def test_traffic_shows_in_the_samples(service):
    service.up()
    with service.traffic():
        wait_until(
            lambda: any(each.requests_per_second and each.latency_p50 for each in service.client.samples(service.name)),
            what="a sample with traffic",
        )
