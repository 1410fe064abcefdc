"""The `[warmfleet]` options."""

import pytest

from warmfleet.airflow import config
from warmfleet.model.errors import InvalidInputError


@pytest.fixture
def configure(monkeypatch):
    return lambda name, text: monkeypatch.setenv(f"AIRFLOW__WARMFLEET__{name.upper()}", text)


@pytest.mark.parametrize("text", ["True", "true", "T", "1", " TRUE ", "False", "false", "f", "0", " False "])
def test_every_spelling_of_a_flag(configure, text):
    configure("deferrable", text)
    assert config.flag("deferrable") is (text.strip()[0] in "Tt1")


@pytest.mark.parametrize(("text", "value"), [("0", 0), (" 2.5 ", 2.5), ("1e3", 1000), ("1_000", 1000)])
def test_every_spelling_of_a_number(configure, text, value):
    configure("outage_seconds", text)
    assert config.number("outage_seconds") == value


@pytest.mark.parametrize(
    ("read", "name", "text"),
    [
        *((config.flag, "deferrable", text) for text in ("yes", "")),
        *((config.number, "outage_seconds", text) for text in ("soon", "", "-1", "nan", "inf")),
    ],
)
def test_a_wrong_value_is_named_and_not_worth_a_retry(configure, read, name, text):
    configure(name, text)
    with pytest.raises(InvalidInputError, match=f"{name}.* Set it to "):
        read(name)


def test_a_list_of_connections(configure):
    assert config.names("connections") == []
    configure("connections", " a, b ,,")
    assert config.names("connections") == ["a", "b"]


def test_the_minimum_deferral_follows_the_heartbeat_unless_it_is_set(configure, monkeypatch):
    assert config.min_deferral_seconds() == 10
    monkeypatch.setenv("AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL", "20")
    assert config.min_deferral_seconds() == 25
    configure("min_deferral_seconds", "3")
    assert config.min_deferral_seconds() == 3
