"""Everything that a release made public is still there, and still compatible. Additions pass."""

import json
import pkgutil

import pytest

from tests.release import snapshot
from tests.release.commands import commands
from tests.release.in_airflow import provider, run_every_task
from tests.release.python_api import python_api
from tests.release.routes import routes
from tests.store.test_recorded_states import known_part
from warmfleet import __version__

# The current version is listed even without a record, so that a release cannot forget to make one.
RELEASES = [snapshot.SURFACES / name for name in sorted({__version__, *(p.name for p in snapshot.SURFACES.iterdir())})]


def assert_compatible(part, current):
    recorded = {release.name: snapshot.read(release / f"{part}.txt") for release in RELEASES}
    problems = [f"since {name}, {each}" for name, old in recorded.items() for each in snapshot.breaks(old, current)]
    assert not problems, "\n".join(problems)


def recorded_lines(file_name):
    return [line for release in RELEASES for line in (release / file_name).read_text().splitlines()]


def test_python_names_arguments_and_fields():
    assert_compatible("python", python_api())


def test_commands_and_flags(tmp_path):
    assert_compatible("commands", commands(tmp_path))


def test_routes(controller):
    assert_compatible("routes", routes(controller))


def test_what_airflow_reads_from_the_provider():
    assert_compatible("provider", provider())


def test_the_shapes_of_xcoms(controller, tmp_path):
    xcoms, _ = run_every_task(controller, tmp_path)
    assert_compatible("xcoms", xcoms)


def test_the_paths_that_airflow_has_stored_still_import():
    for path in recorded_lines("paths.txt"):
        assert callable(pkgutil.resolve_name(path)), path


def test_a_task_that_an_earlier_release_deferred_finds_its_trigger_and_its_method():
    for stored in map(json.loads, recorded_lines("deferrals.jsonl")):
        _, arguments = pkgutil.resolve_name(stored["trigger"])(**stored["kwargs"]).serialize()
        assert known_part(arguments, stored["kwargs"]) == stored["kwargs"]
        assert callable(getattr(pkgutil.resolve_name(stored["operator"]), stored["method"]))


@pytest.mark.parametrize(
    ("current", "problem"),
    [
        ("a, b=1, *, c=2", None),
        ("a=0, b=1, c=2, *, d=3, **kwargs", None),
        ("a, b=1", "c is gone"),
        ("a, b=5, *, c=2", "the default of b was 1 and is 5"),
        ("a, b, *, c=2", "the default of b was 1 and is gone"),
        ("a, b=1, *, c=2, d", "d is new and required"),
        ("a, *, b=1, c=2", "the positional arguments were ['a', 'b'] and are ['a']"),
        ("a, d=3, b=1, *, c=2", "the positional arguments were ['a', 'b'] and are ['a', 'd', 'b']"),
    ],
)
def test_the_rule_for_arguments(current, problem):
    found = snapshot.breaks({"f()": ["a", "b=1", "*", "c=2"]}, {"f()": current.split(", ")})
    assert found == ([f"f(): {problem}"] if problem else [])


def test_the_rule_for_sets():
    recorded = {"kept": ["a", "b"], "dropped": []}
    assert snapshot.breaks(recorded, {"kept": ["c", "a"], "added": []}) == ["kept: b is gone", "dropped is gone"]
