"""Specs that are safe to store and show."""

from collections.abc import Iterable
from typing import Any, TypeVar

from pydantic import BaseModel

from warmfleet.model.base import MAX_NAME_LENGTH
from warmfleet.spec.models import Spec

MASK = "***"
# A shorter value is masked only as a whole word: a secret `1` must not turn `/v1/models` into nonsense.
SHORTEST_MASKED_ANYWHERE = 4

# Words and digests of our own, which hold nothing that a user typed and must stay valid.
_OURS = frozenset({"type", "digest", "strategy", "spot_placer", "load_balancing_policy", "cloud"})
_KEYED_BY_NAME = frozenset({"envs", "hardware"})

Model = TypeVar("Model", bound=BaseModel)


def secret_values(spec: Spec) -> list[str]:
    """The secrets, the balancer's token and the TLS key: none empty, each once, longest first."""
    values: list[str | None] = list(spec.secrets.values())
    if spec.service:
        values += [spec.service.load_balancer.auth_token, spec.service.tls.key_pem if spec.service.tls else None]
    return sorted({value for value in values if value}, key=lambda value: (-len(value), value))


def redacted(spec: Spec) -> Spec:
    """The spec with `***` wherever a secret value stood. The names of the secrets stay."""
    values = secret_values(spec)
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
    """Replace every stretch of `text` that belongs to one of `values`, also where two of them overlap."""
    spans: list[tuple[int, int]] = []
    for value in values:
        # A header or a token holds a value without the line break that it may have been read with.
        core = value.strip() or value
        if core and core in text:
            spans += _places(text, core)
    return replace_spans(text, spans, MASK)


def mask_long(text: str, values: Iterable[str]) -> str:
    """For YAML, in which a short value is more likely a count or a keyword than the secret."""
    return mask(text, [value for value in values if len(value.strip()) >= SHORTEST_MASKED_ANYWHERE])


def _places(text: str, value: str) -> list[tuple[int, int]]:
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
    parts = []
    done = 0
    for start, end in sorted(spans):
        if start >= done:
            parts += [text[done:start], replacement]
        done = max(done, end)
    return "".join(parts) + text[done:]


def _masked_model(model: Model, values: list[str]) -> Model:
    update: dict[str, Any] = {}
    for name, value in model:
        if name in _KEYED_BY_NAME:
            update[name] = {key: masked_data(item, values) for key, item in value.items()}
        elif name in ("auth_token", "key_pem"):
            update[name] = value and MASK
        elif name not in _OURS and not isinstance(value, int | float):
            update[name] = masked_data(value, values)
    return model.model_copy(update=update)


def masked_data(value: Any, values: list[str]) -> Any:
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
