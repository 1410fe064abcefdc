"""Turns a path, a dict or a loaded spec, with the caller's variables and overrides, into a `Spec`."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

from warmfleet.model.errors import SpecError
from warmfleet.model.spec import Spec, SpecKind
from warmfleet.spec.display import file_text, generated_text, with_overrides
from warmfleet.spec.overrides import merge
from warmfleet.spec.redaction import secret_values
from warmfleet.spec.sections.spelling import spell
from warmfleet.spec.sections.top_level import check_kind, read_spec
from warmfleet.spec.yaml import spaces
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
    read = functools.partial(
        _read, kind=kind, envs=envs, secrets=secrets, overrides=overrides, require_secrets=require_secrets
    )
    origin = Origin("spec", None if folder is None else os.path.abspath(folder))
    if isinstance(spec, dict | Mapping):
        return read(tree_from_python(spec, origin.source), None, origin)
    if isinstance(spec, Spec):
        if not (envs or secrets or overrides):
            check_kind(Field(None, origin), spec.kind, kind)
            return spec
        origin.warnings += spec.warnings
        return _keep_filled_in(spec, read(spell(spec), spec.text or None, origin))
    if isinstance(spec, str | os.PathLike):
        return _load_file(os.fsdecode(spec), origin.folder, read)
    raise SpecError(f"A spec must be a path, a dict or a loaded spec, not of type {type(spec).__name__}.")


def _read(
    written: Tree,
    text: str | None,
    origin: Origin,
    *,
    kind: SpecKind | None,
    envs: Mapping[str, Any] | None,
    secrets: Mapping[str, Any] | None,
    overrides: Mapping[str, Any] | None,
    require_secrets: bool,
) -> Spec:
    """Read a tree, with the caller's changes. A fleet's spec also gets the text to show for it."""
    changes = None if overrides is None else _argument(overrides, "overrides", origin).value
    tree = merge(written, changes) if changes else written
    given = {"envs": envs, "secrets": secrets}
    supplied = {name: _argument(value, name, origin) for name, value in given.items() if value is not None}
    loaded = read_spec(Field(tree, origin), kind, supplied, require_secrets=require_secrets)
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


def _load_file(given: str, folder: str | None, read: Callable[[Tree, str, Origin], Spec]) -> Spec:
    path = find_spec_file(given, folder)

    def read_text(text: str) -> Spec:
        root = Field(parse_yaml(text, given), Origin(given, str(path.parent), is_file=True))
        if root.value is None:
            root.refuse("is empty. A spec needs at least a `run`, `service` or `pool` field.")
        if not isinstance(root.value, dict):
            root.expected("a YAML map of `key: value` lines, such as `run: echo hello`")
        if spaces.SPECIAL_SPACE.search(text):
            spaces.warn_of_special_spaces(root)
        return read(root.value, text, root.origin)

    text = read_spec_file(path, given)
    try:
        return read_text(text)
    except SpecError as error:
        if (line := spaces.line_to_blame(text, error, read_text)) is None:
            raise
    raise spec_error(given, line, (), spaces.PROBLEM)


def _argument(value: object, name: str, origin: Origin) -> Field:
    """Wrap one of the caller's dicts in a `Field`, so that an error in it names the argument and not the file."""
    source = f"the caller's {name}"
    path = () if name == "overrides" else (name,)
    if not isinstance(value, Mapping):
        raise SpecError(f"{source}: must be a dict, not of type {type(value).__name__}.")
    caller = Origin(source, origin.folder, origin.secrets, origin.missing_secrets, origin.warnings)
    return Field(tree_from_python(value, source, *path), caller, path)
