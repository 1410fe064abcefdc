"""Reading a fleet from a terminal after it has been taken down."""

import pytest

from tests.support.controller import unique_name

pytestmark = pytest.mark.usefixtures("connected")

SPEC = "pool: {workers: 1}\nsetup: seq 100  # count\n"


def test_a_removed_pool_is_listed_shown_and_its_log_read_by_name_or_id(run, client, spec_file):
    name = unique_name("etl")
    run("pool", "apply", spec_file(SPEC), "-p", name)
    job = client.wait(client.submit({"run": "true"}, name, name="extract"), timeout=90)
    first = client.status(name).id
    run("pool", "down", name, "-y")

    assert "no pool named" in run("pool", "status", name, status=1).err
    assert name not in run("pool", "status").out
    assert run("pool", "history", "--limit", 1).rows[1][:2] == [first, name]
    assert name not in run("serve", "history").out
    log = run("pool", "logs", name)
    assert "".join(f"{number}\n" for number in range(1, 101)) in log.out
    assert "was removed" in log.err

    shown = run("pool", "history", name)
    assert ["status:", "REMOVED"] in shown.rows
    assert [str(job.id), "extract", "1"] in [row[:3] for row in shown.rows]
    assert shown.rows[-1][1:] == ["info", "Removed."]
    assert run("pool", "history", name, "--yaml").out == SPEC
    assert "It has 1." in run("pool", "history", name, "--yaml", "--version", 2, status=1).err

    run("pool", "apply", spec_file({"pool": {"workers": 0}}), "-p", name)
    assert "no replica yet" in run("pool", "logs", name, "--no-follow").err
    assert run("pool", "logs", first, 1).out == log.out
    assert run("pool", "history", name, "--json").json["fleet"]["id"] == first
    run("pool", "down", name, "-y")
    assert first in run("pool", "history", name).err
    assert [each["id"] for each in run("pool", "history", first, "--json").json["jobs"]] == [job.id]


@pytest.mark.parametrize("verb", ["history", "logs"])
def test_a_name_that_no_fleet_has_had_is_not_found(run, verb):
    assert "no pool named 'never'" in run("pool", verb, "never", status=1).err
