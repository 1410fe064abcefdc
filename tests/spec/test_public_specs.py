"""Public files, against SkyPilot's own reading of each."""

import json
from pathlib import Path

import pytest

from warmfleet.model.errors import SpecError
from warmfleet.spec import Spec, describe, load_spec

FOLDER = Path(__file__).parents[3] / "shared" / "specs"
if not FOLDER.is_dir():
    pytest.skip("../shared/specs is absent", allow_module_level=True)
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def names(**wanted):
    return [name for name, facts in EXPECTED.items() if wanted.items() <= facts.items()]


@pytest.mark.parametrize("name", names(accepted=True, documents=1))
def test_reading_agrees_with_skypilot(name):
    facts = {key: value for key, value in EXPECTED[name].items() if key not in ("accepted", "documents")}
    required = facts.pop("required_envs")

    spec = load_spec(FOLDER / name, envs=dict.fromkeys(required, "supplied"), require_secrets=False)

    assert describe(spec) == facts
    assert Spec.model_validate_json(spec.model_dump_json()) == spec
    for left_out in required:
        with pytest.raises(SpecError, match=rf"envs\.{left_out}: has no value"):
            load_spec(FOLDER / name, envs={env: "x" for env in required if env != left_out}, require_secrets=False)


@pytest.mark.parametrize("name", names(accepted=False))
def test_what_skypilot_refuses_is_refused(name):
    with pytest.raises(SpecError, match=r"line \d+: \w+"):
        load_spec(FOLDER / name, require_secrets=False)


@pytest.mark.parametrize("name", names(documents=2))
def test_pipelines_are_sent_to_the_dag(name):
    with pytest.raises(SpecError, match="a task in the DAG"):
        load_spec(FOLDER / name)
