"""Turns a path, a dict or a loaded spec, with the caller's variables and overrides, into a `Spec`."""

import os
from collections.abc import Mapping
from typing import Any

from warmfleet.model.errors import SpecError
from warmfleet.model.spec import Spec, SpecKind
from warmfleet.spec.display import file_text, generated_text, with_overrides
from warmfleet.spec.overrides import merge
from warmfleet.spec.redaction import secret_values
from warmfleet.spec.sections.spelling import spell
from warmfleet.spec.sections.top_level import check_kind, read_spec
from warmfleet.spec.yaml.fields import Field, Origin
from warmfleet.spec.yaml.files import find_spec_file, read_spec_file
from warmfleet.spec.yaml.parsing import parse_yaml
from warmfleet.spec.yaml.tree import Tree, spec_error, tree_from_python

SpecInput = str | os.PathLike[str] | Mapping[str, Any] | Spec


def load_spec(
    spec: SpecInput,
    *,
    kind: SpecKind | None = None,
    envs: Mapping[str, Any] | None = None,
    secrets: Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
    folder: str | os.PathLike[str] | None = None,
    require_secrets: bool = True,
) -> Spec:
    """Read and check a spec, or raise a `SpecError` that names the field, its line and the fix.

    :param kind: refuse a spec of any other kind.
    :param envs: values that add to, or replace, the spec's `envs`.
    :param secrets: values that add to, or replace, the spec's `secrets`.
    :param overrides: fields in YAML's spelling, merged in before variables are filled in.
    :param folder: where a relative spec path, and the relative paths in a dict, are tried first.
    :param require_secrets: if false, a secret with no value is only a warning. Use this to validate a spec; never
        apply or submit the result.
    """
    origin = Origin("spec", None if folder is None else os.path.abspath(folder))
    text = None
    if isinstance(spec, dict | Mapping):
        written = tree_from_python(spec, origin.source)
    elif isinstance(spec, Spec):
        if not (envs or secrets or overrides):
            check_kind(Field(None, origin), spec.kind, kind)
            return spec
        written, text = spell(spec), spec.text or None
        origin.warnings += spec.warnings
    elif isinstance(spec, str | os.PathLike):
        written, text = _read_file(os.fsdecode(spec), origin)
    else:
        raise SpecError(f"A spec must be a path, a dict or a loaded spec, not of type {type(spec).__name__}.")

    changes = None if overrides is None else _argument(overrides, "overrides", origin).value
    tree = merge(written, changes) if changes else written
    given = {"envs": envs, "secrets": secrets}
    supplied = {name: _argument(value, name, origin) for name, value in given.items() if value is not None}
    loaded = read_spec(Field(tree, origin), kind, supplied, require_secrets=require_secrets)
    if isinstance(spec, Spec):
        loaded = _keep_filled_in(spec, loaded)
    if not (loaded.service or loaded.pool):
        return loaded

    hidden = set(loaded.secrets), secret_values(loaded)
    if text is None:
        text = generated_text(tree, *hidden)
    else:
        text = file_text(text, written, *hidden)
        text = with_overrides(text, generated_text(changes, *hidden)) if changes else text
    return loaded.model_copy(update={"text": text})


def _keep_filled_in(before: Spec, after: Spec) -> Spec:
    """Keep the record of the variables that were filled in, and refuse a new value for any of them.

    A loaded spec no longer says where a variable stood, so a new value would leave the old value in place.
    """
    old, new = before.envs | before.secrets, after.envs | after.secrets
    for name in before.filled_in:
        if old.get(name) != new.get(name):
            path = ("secrets" if name in before.secrets else "envs", name)
            problem = "was already filled in when this spec was loaded. To change it, pass the spec's path or dict."
            raise spec_error("spec", None, path, problem)
    return after.model_copy(update={"filled_in": tuple(sorted({*before.filled_in, *after.filled_in}))})


def _read_file(given: str, origin: Origin) -> tuple[Tree, str]:
    """Return the file's tree and text, and record in `origin` where they came from."""
    path = find_spec_file(given, origin.folder)
    origin.source, origin.folder, origin.is_file = given, str(path.parent), True
    text = read_spec_file(path, given)
    root = Field(parse_yaml(text, given), origin)
    if root.value is None:
        root.refuse("is empty. A spec needs at least a `run`, `service` or `pool` field.")
    if not isinstance(root.value, dict):
        root.expected("a YAML map of `key: value` lines, such as `run: echo hello`")
    return root.value, text


def _argument(value: object, name: str, origin: Origin) -> Field:
    """Wrap one of the caller's dicts in a `Field`, so that an error in it names the argument and not the file."""
    source = f"the caller's {name}"
    path = () if name == "overrides" else (name,)
    if not isinstance(value, Mapping):
        raise SpecError(f"{source}: must be a dict, not of type {type(value).__name__}.")
    caller = Origin(source, origin.folder, origin.secrets, origin.missing_secrets, origin.warnings)
    return Field(tree_from_python(value, source, *path), caller, path)
