"""Whatever comes in, out comes a `SpecError` or a spec that the rest of Warmfleet can use."""

import copy
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from warmfleet.model.errors import SpecError
from warmfleet.spec import Spec, describe, load_spec
from warmfleet.spec.redaction import redacted

TEXTS = [path.read_text(encoding="utf-8") for path in sorted((Path(__file__).parent / "samples").iterdir())]
TREES = [yaml.safe_load(text) for text in TEXTS]


def places(tree, path=()):
    for step, value in tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ():
        yield (*path, step)
        yield from places(value, (*path, step))


PLACES = [(index, path) for index, tree in enumerate(TREES) for path in places(tree)]
OTHER_KEYS = (
    "ordered gpus cloud region zone image_id autostop tls keyfile certfile update max_surge load_balancer auth_token"
    " port replicas workers volumes spot_placer max_hourly_cost"
)
KEYS = st.sampled_from(sorted({path[-1] for _, path in PLACES if isinstance(path[-1], str)} | {*OTHER_KEYS.split()}))
WORDS = st.sampled_from(
    ["", " ", "0", "-1", "1e99", "1e-99", "9" * 400, "0x_", "4+", "1m", "²", "٣", "L4:", "$MODEL", "$API_KEY", "/", "*"]
)
SYMBOLS = st.sampled_from(
    [*"\t\n :-[]{}&*!|>'\"%@`#,?\\\0\x85\u2028\ufeff", "&a ", "*a", "<<: ", "---\n", "!!int ", "\\ud800", "\\U99999999"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.text(max_size=8) | st.binary(max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS | WORDS, inner, max_size=3),
    max_leaves=5,
)
ROUNDS = [150, pytest.param(5000, marks=pytest.mark.slow)]


def fuzz(rounds, *strategies):
    """Run the decorated function at once, on the same examples every time."""
    seeded = settings(
        max_examples=rounds, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )
    return lambda function: seeded(given(*strategies)(function))()


def check(load, *arguments, **options):
    try:
        spec = load(*arguments, **options)
    except SpecError as error:
        assert "k3y-of-the-sample" not in str(error)  # noqa: PT017 (either outcome is right)
        return
    for sent in (spec, redacted(spec)):
        assert Spec.model_validate_json(sent.model_dump_json()) == sent
    assert describe(spec)["kind"] == spec.kind
    assert load_spec(spec, overrides={"name": "again"}).resources == spec.resources


@pytest.mark.parametrize("rounds", ROUNDS)
def test_any_bytes(load, rounds):
    @fuzz(rounds, st.binary(max_size=40) | st.lists(SYMBOLS | KEYS | WORDS, max_size=12).map("".join))
    def _(content):
        check(load, content)


@pytest.mark.parametrize("rounds", ROUNDS)
def test_damaged_files(load, rounds):
    edit = st.tuples(st.integers(0, 1000), st.integers(0, 6), SYMBOLS | WORDS)

    @fuzz(rounds, st.sampled_from(TEXTS), st.lists(edit, min_size=1, max_size=3))
    def _(text, edits):
        for start, removed, added in edits:
            start %= len(text)
            text = text[:start] + added + text[start + removed :]
        check(load, text)


@pytest.mark.parametrize("rounds", ROUNDS)
def test_any_value_in_any_field(rounds):
    @fuzz(rounds, st.sampled_from(PLACES), st.none() | KEYS, VALUES)
    def _(place, sibling, value):
        index, path = place
        parent = tree = copy.deepcopy(TREES[index])
        for step in path[:-1]:
            parent = parent[step]
        parent[sibling if sibling and isinstance(parent, dict) else path[-1]] = value
        check(load_spec, tree)


@pytest.mark.parametrize("rounds", ROUNDS)
def test_any_arguments(rounds):
    specs = st.sampled_from(TREES + [load_spec(tree) for tree in TREES])

    @fuzz(rounds, specs, st.sampled_from(PLACES), VALUES, st.none() | st.dictionaries(KEYS, VALUES, max_size=1))
    def _(spec, place, overrides, envs):
        for step in reversed(place[1]):
            overrides = [overrides] if isinstance(step, int) else {step: overrides}
        check(load_spec, spec, overrides=overrides, envs=envs)
