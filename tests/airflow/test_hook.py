import json

import pytest
from airflow.sdk import Connection

from warmfleet.airflow import WarmfleetHook
from warmfleet.home import Home
from warmfleet.model.errors import InvalidInputError


@pytest.fixture
def connect(monkeypatch):
    def define(**fields):
        monkeypatch.setenv("AIRFLOW_CONN_PROD", json.dumps({"conn_type": "warmfleet", **fields}))
        return WarmfleetHook("prod")

    return define


@pytest.mark.parametrize(
    ("fields", "url"),
    [
        ({"host": "controller", "port": 8400}, "http://controller:8400"),
        ({"host": "controller", "schema": "https"}, "https://controller"),
        ({"host": "https://controller/fleet", "port": 8400}, "https://controller:8400/fleet"),
        ({"host": "https://controller:1", "port": 2}, "https://controller:1"),
        ({"host": "::1", "port": 8400}, "http://[::1]:8400"),
        ({"host": "http://[::1]:8400"}, "http://[::1]:8400"),
        ({}, None),
    ],
)
def test_every_spelling_of_an_address(connect, fields, url):
    assert connect(**fields).options()["url"] == url


def test_a_connection_sets_its_own_patience_and_authority(connect):
    options = connect(host="h", extra={"outage_seconds": "7", "ca_file": "ca.pem"}).options()
    assert (options["retry_seconds"], options["ca_file"]) == (7, "ca.pem")
    with pytest.raises(InvalidInputError, match="outage_seconds of the connection 'prod'"):
        connect(host="h", extra={"outage_seconds": "soon"}).options()


def test_another_systems_password_is_never_sent(connect):
    with pytest.raises(InvalidInputError, match="has the type 'postgres'"):
        connect(conn_type="postgres", host="db", password="its own").get_conn()


def test_a_connection_that_was_named_must_exist():
    with pytest.raises(InvalidInputError, match="no Airflow connection 'warmfleet_default'"):
        WarmfleetHook("warmfleet_default").get_conn()


@pytest.mark.parametrize(
    ("executor", "setting", "allowed"),
    [
        ("LocalExecutor", "auto", True),
        ("CeleryExecutor", "auto", False),
        ("LocalExecutor,KubernetesExecutor", "auto", False),
        ("CeleryExecutor", "True", True),
        ("LocalExecutor", "False", False),
    ],
)
def test_an_embedded_controller_is_for_one_machine(monkeypatch, executor, setting, allowed):
    monkeypatch.setenv("AIRFLOW__CORE__EXECUTOR", executor)
    monkeypatch.setenv("AIRFLOW__WARMFLEET__ALLOW_EMBEDDED", setting)
    assert WarmfleetHook().options()["allow_embedded"] is allowed


@pytest.mark.parametrize("marker", ["AIRFLOW_IS_K8S_EXECUTOR_POD", "AIRFLOW_IS_EXECUTOR_CONTAINER"])
def test_a_container_for_one_task_starts_no_controller_unless_told_to(monkeypatch, marker):
    monkeypatch.setenv("AIRFLOW__CORE__EXECUTOR", "LocalExecutor")
    monkeypatch.setenv(marker, "True")
    with pytest.raises(InvalidInputError, match="an embedded one is not allowed here"):
        WarmfleetHook().get_conn()

    monkeypatch.setenv("AIRFLOW__WARMFLEET__ALLOW_EMBEDDED", "True")
    assert WarmfleetHook().options()["allow_embedded"]


def test_testing_a_connection(connect, controller):
    passed, message = connect(host=controller.url, password=controller.token).test_connection()
    assert (passed, message.split()[:2]) == (True, ["Reached", "controller"])

    passed, message = connect(host=controller.url, password="wrong").test_connection()
    assert not passed
    assert "connection 'prod'" in message


def test_testing_a_connection_starts_no_controller(connect):
    assert connect().test_connection()[0]
    assert not Home.locate().address.exists()


def test_airflow_finds_the_hook_by_its_connection_type():
    assert isinstance(Connection(conn_id="prod", conn_type="warmfleet").get_hook(), WarmfleetHook)
