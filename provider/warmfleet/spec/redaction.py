"""Masks secret values, so that a spec or a message is safe to store and show."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel

from warmfleet.model.base import MAX_NAME_LENGTH
from warmfleet.model.spec import Spec

MASK = "***"
# A shorter value is masked only as a whole word: a secret `1` must not turn `/v1/models` into nonsense.
SHORTEST_MASKED_ANYWHERE = 4

# In these maps only the values are masked, since the keys are the names of variables and fields.
_KEYED_BY_NAME = frozenset({"envs", "hardware"})

# The password in a URL, or its user if that stands alone, as a token does. `${NAME}` is no secret itself.
_IN_URL = re.compile(r"://(?:[^/\s@:]*:)?(?!\$\{|git@)([^/\s@:]+)@")

Model = TypeVar("Model", bound=BaseModel)


def secret_values(spec: Spec) -> list[str]:
    """Return the values of the secrets, the balancer's token, the TLS key and the passwords in the requirements.

    Each is there once, none is empty, and the longest comes first.
    """
    values: list[str | None] = list(spec.secrets.values())
    if requirements := spec.read_requirements:
        values += passwords_in("\n".join([*requirements.lines, *requirements.constraints, requirements.project or ""]))
    if spec.service:
        values += [spec.service.load_balancer.auth_token, spec.service.tls.key_pem if spec.service.tls else None]
    return sorted({value for value in values if value}, key=lambda value: (-len(value), value))


def passwords_in(text: str) -> list[str]:
    """Return the passwords and tokens that stand in the text's URLs."""
    return _IN_URL.findall(text)


def redacted(spec: Spec, also: Iterable[str] = ()) -> Spec:
    """Return the spec with `***` wherever a secret value, or one of `also`, stood. The names of the secrets stay."""
    values = [*secret_values(spec), *also]
    if not values:
        return spec
    hidden = _masked_model(spec.model_copy(update={"text": "", "secrets": {}}), values)
    update = {
        "name": hidden.name and hidden.name[:MAX_NAME_LENGTH],
        "secrets": dict.fromkeys(spec.secrets, MASK),
        "text": mask_long(spec.text, values),
    }
    return hidden.model_copy(update=update)


def mask(text: str, values: Iterable[str]) -> str:
    """Replace each part of `text` that is one of `values` with `***`, even where two values overlap."""
    spans: list[tuple[int, int]] = []
    for value in values:
        # A secret read from a file may end in a line break, which a header or a token that uses it leaves out.
        core = value.strip() or value
        if core and core in text:
            spans += _occurrences(text, core)
    return replace_spans(text, spans, MASK)


def mask_long(text: str, values: Iterable[str]) -> str:
    """Mask only the longer `values`. In YAML, a short value is more likely a count or a keyword than the secret."""
    return mask(text, [value for value in values if len(value.strip()) >= SHORTEST_MASKED_ANYWHERE])


def _occurrences(text: str, value: str) -> list[tuple[int, int]]:
    """Return the start and end of each occurrence of `value` that must be masked."""
    places = []
    end = 0
    while (start := text.find(value, end)) >= 0:
        end = start + len(value)
        if len(value) >= SHORTEST_MASKED_ANYWHERE or not _inside_word(text, start, end):
            places.append((start, end))
    return places


def _inside_word(text: str, start: int, end: int) -> bool:
    return text[max(start - 1, 0) : start].isalnum() or text[end : end + 1].isalnum()


def replace_spans(text: str, spans: Iterable[tuple[int, int]], replacement: str) -> str:
    """Replace each (start, end) span of `text`. Spans that overlap get a single replacement."""
    parts = []
    done = 0
    for start, end in sorted(spans):
        if start >= done:
            parts += [text[done:start], replacement]
        done = max(done, end)
    return "".join(parts) + text[done:]


def _masked_model(model: Model, values: list[str]) -> Model:
    update: dict[str, Any] = {}
    never_masked = _never_masked(type(model))
    for name, value in model:
        if name in _KEYED_BY_NAME:
            update[name] = {key: masked_data(item, values) for key, item in value.items()}
        elif name in ("auth_token", "key_pem"):
            update[name] = value and MASK
        elif name not in never_masked and not isinstance(value, int | float):
            update[name] = masked_data(value, values)
    return model.model_copy(update=update)


@cache
def _never_masked(model: type[BaseModel]) -> set[str]:
    """Return the fields that hold a fixed word or a digest. They hold no free text, and must stay valid."""
    return {"cloud", "digest"} | {
        name
        for name, field in model.model_fields.items()
        if Literal in map(get_origin, (field.annotation, *get_args(field.annotation)))
    }


def masked_data(value: Any, values: list[str]) -> Any:
    """Return a copy of any data with `values` masked in all of its text."""
    if isinstance(value, str):
        return mask(value, values)
    if isinstance(value, BaseModel):
        return _masked_model(value, values)
    if isinstance(value, tuple):
        return tuple(masked_data(item, values) if isinstance(item, str | BaseModel) else item for item in value)
    if isinstance(value, list):
        return [masked_data(item, values) for item in value]
    if isinstance(value, dict):
        return {mask(key, values): masked_data(item, values) for key, item in value.items()}
    return value
