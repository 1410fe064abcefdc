"""A field that is declared in a model needs nothing more to be read from YAML."""

from typing import Annotated, Literal

import pydantic
import pytest

from warmfleet.model.base import Frozen
from warmfleet.model.errors import SpecError
from warmfleet.model.spec import Delay, Duration, InYaml, Positive
from warmfleet.spec.sections.schema import model_reader
from warmfleet.spec.yaml.fields import Field, Origin
from warmfleet.spec.yaml.parsing import parse_yaml


class Cache(Frozen):
    folder: Annotated[str, InYaml.SHORTHAND]
    keep: Duration | None = None


class Example(Frozen):
    strict: bool = False
    copies: Annotated[int, pydantic.Field(ge=1, le=9)] = 1
    cost: Positive | None = None
    pause: Delay = 5
    tier: Literal["low", "high"] = "low"
    packages: tuple[str, ...] = ()
    cache: Cache | None = None
    digest: Annotated[str, InYaml.NO_KEY] = ""


def read(text):
    return model_reader(Example)(Field(parse_yaml(text, "spec.yaml"), Origin("spec.yaml")))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("strict: yes\ncopies: '3'\ncost: 0.5", {"strict": True, "copies": 3, "cost": 0.5}),
        ("pause: 0s\ntier: HIGH\ncopies:", {"pause": 0, "tier": "high"}),
        ("packages: [a, 1.10]", {"packages": ("a", "1.10")}),
        ("packages: a", {"packages": ("a",)}),
        ("cache: here", {"cache": Cache(folder="here")}),
        ("cache: {folder: here, keep: 2h}", {"cache": Cache(folder="here", keep=7200)}),
    ],
)
def test_the_type_says_how_a_value_is_read(text, values):
    assert read(text) == Example(**values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("copies: 10", "copies: must be a whole number from 1 to 9, not '10'."),
        ("cost: 0", "cost: must be a number above 0 and at most 1,000,000,000, not '0'."),
        ("tier: top", "tier: must be one of low, high, not 'top'."),
        ("cache: {folder: a, keep: 0}", "cache.keep: must be a number of seconds"),
        ("cache: {keep: 1}", "cache: has no `folder`. Add it."),
        ("digest: a", "digest: unknown field."),
    ],
)
def test_the_bounds_give_an_error_with_its_line(text, message):
    with pytest.raises(SpecError) as caught:
        read("strict: no\n" + text)
    assert str(caught.value).startswith(f"spec.yaml, line 2: {message}")


@pytest.mark.parametrize("kind", [int, bytes, int | str, Annotated[str, pydantic.Field(max_length=3)]])
def test_a_field_that_no_reader_would_check_needs_a_custom_reader(kind):
    model = pydantic.create_model("Unreadable", value=(kind, ...))

    with pytest.raises(TypeError, match="custom reader"):
        model_reader(model)
