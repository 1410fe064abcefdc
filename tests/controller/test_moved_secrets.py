"""A value that moves from `envs` to `secrets` is masked in every version of its fleet."""

import contextlib
import sqlite3

import pytest

from warmfleet import load_spec

VALUE = "hunter2-hunter2"


def pool(**fields):
    return {"pool": {"workers": 0}, **fields}


def everything_shown(controller, fleet):
    paths = ["/v1/fleets", *(f"/v1/fleets/{fleet.id}{tail}" for tail in ("", "/versions", "/events"))]
    return "".join(controller.request("GET", path).text for path in paths)


@pytest.mark.parametrize(
    ("before", "after", "hidden"),
    [
        (f"envs: {{TOKEN: {VALUE}}}", {"TOKEN": VALUE}, VALUE),
        (f"envs: {{TOKEN: {VALUE}}}", {"TOKEN": "replaced as well"}, VALUE),
        (f"envs: {{URL: 'db://me:{VALUE}@host'}}", {"PASSWORD": VALUE}, VALUE),
        (f"setup: login {VALUE}", {"PASSWORD": VALUE}, VALUE),
        ('envs: {TOKEN: "\\x68unter2-hunter2"}', {"TOKEN": VALUE}, "unter2-hunter2"),
        ("envs: {PIN: q7Z}", {"PIN": "q7Z"}, "q7Z"),
    ],
    ids=["moved", "replaced", "renamed", "from a script", "escaped", "short"],
)
def test_no_route_shows_it_even_after_a_roll_back(controller, client, tmp_path, before, after, hidden):
    (tmp_path / "pool.yaml").write_text(f"{before}\nfile_mounts: {{~/spec: ./pool.yaml}}\npool: {{workers: 0}}\n")
    fleet = client.apply_pool("etl", load_spec(tmp_path / "pool.yaml")).fleet
    assert hidden in everything_shown(controller, fleet)

    client.apply_pool("etl", pool(secrets=after))
    assert hidden not in everything_shown(controller, fleet)
    assert "***" in client.versions("etl")[0].text
    assert client.rollback("etl", to_version=1).version == 3
    assert hidden not in everything_shown(controller, fleet)


def test_the_database_has_it_encrypted_and_the_earlier_version_still_runs_with_it(start_controller, tmp_path):
    controller = start_controller()
    with controller.client() as client:
        client.apply_pool("etl", pool(envs={"TOKEN": VALUE, "REGION": "north"}))
        client.apply_pool("etl", pool(secrets={"TOKEN": "another"}))
    controller.stop()
    with contextlib.closing(sqlite3.connect(controller.home.database)) as database:
        assert VALUE not in "".join(database.iterdump())

    with controller.start().client() as client:
        assert client.versions("etl")[0].spec["envs"] == {"TOKEN": "***", "REGION": "north"}
        client.rollback("etl", to_version=1)
        client.resize("etl", 1)
        client.wait(client.submit({"run": f"echo -n $TOKEN > {tmp_path}/seen"}, "etl"), 120)
    assert (tmp_path / "seen").read_text() == VALUE
