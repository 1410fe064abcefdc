"""Derives from the models which keys a spec's YAML has, and how the value of each key is read.

A field's type and bounds pick its reader, and its `InYaml` notes say where its key stands. Pydantic's own validation
cannot do the reading, because an error must name the line and the fix, and must not quote a secret.

Three things are described a second time, outside the models:

- A notation that a type cannot express (`4+` CPUs, `L4:2`, `8000-8010`, `job://12`) has a reader in its section's
  module and, to write it back, a line in `spelling`.
- `queue_length_threshold` and `recover_on_exit_codes` have narrower bounds in YAML than in their models, which must go
  on accepting what released clients may send.
- `overrides` merges trees before they are read, so it lists the keys that are other spellings of one another.
"""

from collections.abc import Collection
from dataclasses import asdict
from functools import partial
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, JsonValue
from pydantic.fields import FieldInfo

from warmfleet.model.limits import MAX_QUANTITY
from warmfleet.model.spec import InYaml
from warmfleet.spec.sections.quantities import read_seconds
from warmfleet.spec.yaml.fields import Field, Reader

_ELSEWHERE = (InYaml.UNDER_RESOURCES, InYaml.UNDER_REPLICA_POLICY, InYaml.NO_KEY)
_PLAIN_READERS: dict[Any, Reader] = {bool: Field.boolean, str: Field.word, dict[str, JsonValue]: Field.json_map}


def keys_of(model: type[BaseModel], note: InYaml | None = None) -> list[str]:
    """Return the fields that have `note`. With no note, return those that are keys of the model's own map."""
    fields = model.model_fields.items()
    if note:
        return [name for name, field in fields if note in field.metadata]
    return [name for name, field in fields if not any(each in _ELSEWHERE for each in field.metadata)]


def readers_of(
    model: type[BaseModel], note: InYaml | None = None, /, *, without: Collection[str] = (), **custom: Reader
) -> dict[str, Reader]:
    """Return a reader for each of `keys_of(model, note)`. A `custom` reader replaces a derived one, or adds a key."""
    fields = {key: model.model_fields[key] for key in keys_of(model, note) if key not in custom and key not in without}
    return {key: _derive(field.annotation, *field.metadata) for key, field in fields.items()} | custom


def model_reader(model: type[BaseModel], /, **custom: Reader) -> Reader:
    """Return a reader that builds `model` from a map, or from a lone value if the model has a shorthand."""
    readers = readers_of(model, without=custom) | custom
    shorthand = keys_of(model, InYaml.SHORTHAND)
    required = [key for key in readers if model.model_fields[key].is_required()]

    def read(field: Field) -> BaseModel:
        if shorthand and not isinstance(field.value, dict):
            return model(**{key: readers[key](field) for key in shorthand})
        values = field.read(readers)
        if missing := [key for key in required if key not in values]:
            field.refuse(f"has no `{missing[0]}`. Add it.")
        return model(**values)

    return read


def _derive(kind: Any, *notes: Any) -> Reader:
    """Return the reader for a type. Raise `TypeError`, on import, if no reader would check all of its bounds."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Annotated:
        inner = [each for note in arguments[1:] for each in (note.metadata if isinstance(note, FieldInfo) else [note])]
        return _derive(arguments[0], *notes, *inner)
    if arguments[1:] == (NoneType,):  # `X | None`; a key with no value is never read
        return _derive(arguments[0], *notes)
    bounds = {name: bound for note in notes if not isinstance(note, InYaml) for name, bound in asdict(note).items()}
    if kind is int and bounds.keys() == {"ge", "le"}:
        return partial(Field.integer, least=bounds["ge"], most=bounds["le"])
    if InYaml.TIME in notes and bounds in ({"ge": 0, "le": MAX_QUANTITY}, {"gt": 0, "le": MAX_QUANTITY}):
        return partial(read_seconds, allow_zero="ge" in bounds)
    if kind is float and bounds.keys() == {"gt", "le"} and bounds["gt"] == 0:
        return partial(Field.positive, most=bounds["le"])
    if kind is float and bounds.keys() == {"ge", "le"} and bounds["ge"] == 0:
        return partial(Field.not_negative, most=bounds["le"])
    if not bounds:
        if origin is Literal:
            return lambda field: field.choice(*arguments)
        if origin is tuple and arguments[1:] == (...,):
            read_item = _derive(arguments[0])
            return lambda field: tuple(map(read_item, field.items()))
        if origin is None and isinstance(kind, type) and issubclass(kind, BaseModel):
            return model_reader(kind)
        if kind in _PLAIN_READERS:
            return _PLAIN_READERS[kind]
    raise TypeError(f"No reader follows from {kind} with the bounds {bounds}. Give the field a custom reader.")
