"""Reads the values of `envs` and `secrets`, and fills them in where a spec refers to them."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from warmfleet.model.limits import KIB
from warmfleet.model.spec import LocalPath, Tls
from warmfleet.spec.limits import MAX_CHARACTERS, MAX_SECRETS, MAX_VARIABLE_BYTES, TOO_LARGE
from warmfleet.spec.yaml.fields import Field
from warmfleet.spec.yaml.tree import Scalar, Tree

FILLED_SECTIONS = ("service", "workdir", "file_mounts", "volumes")
REFERENCE = re.compile(r"\$(?:\{([A-Za-z_][A-Za-z0-9_]*)\}|([A-Za-z_][A-Za-z0-9_]*))")
# Where Airflow reads a connection or a variable, whose id need not be a name that a shell could use.
AIRFLOW_NAME = re.compile(r"AIRFLOW_(?:CONN|VAR)_[\w./-]+")
_WANTED = "a map of `NAME: value` lines"


def read_variables(
    declared: Mapping[str, Field], supplied: Mapping[str, Field], *, require_secrets: bool
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the envs and the secrets. A value that the caller `supplied` replaces the value that the spec `declared`.

    A name is a secret if either the spec or the caller calls it one, whoever gives its value.
    """
    latest: dict[str, Field] = {}
    secret_names = set()
    for sections in (declared, supplied):
        for kind in ("envs", "secrets"):
            for entry in sections[kind].entries(_WANTED) if kind in sections else ():
                if not ((entry.key.isascii() and entry.key.isidentifier()) or AIRFLOW_NAME.fullmatch(entry.key)):
                    entry.refuse(
                        "is not a variable's name. Write `NAME: value`, with only letters, digits and `_` in the name"
                        " and no digit first."
                    )
                if kind == "secrets":
                    secret_names.add(entry.key)
                if len(secret_names) > MAX_SECRETS:
                    entry.refuse(f"a spec may have {MAX_SECRETS} secrets at most. Move what is not secret to `envs`.")
                _keep_latest(latest, entry, warn=sections is declared)

    envs: dict[str, str] = {}
    secrets: dict[str, str] = {}
    missing = []
    for name, entry in latest.items():
        if entry.value is not None:
            (secrets if name in secret_names else envs)[name] = _read_value(entry)
        elif name in secret_names and not require_secrets:
            entry.origin.missing_secrets.add(name)
            entry.warn("has no value yet. It must be supplied before the spec is used.")
        else:
            missing.append(entry)
    if missing:
        name = missing[0].key
        kind = "secret" if name in secret_names else "env"
        others = f" Also without a value: {', '.join(entry.key for entry in missing[1:20])}." if missing[1:] else ""
        missing[0].refuse(
            f"has no value, so the caller must supply it: pass `--{kind} {name}=...` on the command line,"
            f" or `{kind}s={{'{name}': ...}}` in Python.{others}"
        )
    return envs, secrets


def _keep_latest(latest: dict[str, Field], entry: Field, *, warn: bool) -> None:
    """Record `entry` as its variable's definition, unless it has no value and an earlier definition has one."""
    earlier = latest.get(entry.key)
    if earlier and earlier.value is not None:
        if entry.value is None:
            return
        if warn:
            earlier.warn("has no effect, since `secrets` has the same name.")
    latest[entry.key] = entry


def _read_value(field: Field) -> str:
    value = field.text("text (put it in quotes if it starts with a bracket)")
    if len(field.key) + 1 + len(value.encode()) > MAX_VARIABLE_BYTES:
        field.refuse(
            f"is longer than the {(MAX_VARIABLE_BYTES + 1) // KIB} KiB that a process can be given in one variable."
            " Send it as a file, with `file_mounts`."
        )
    return value


class FilledText(str):
    """Text from a loaded spec, in which the variables `names` have already been filled in.

    A remaining reference to one of them came from a variable's value, and must stay as it is.
    """

    names: Collection[str] = ()


class VariableFiller:
    """Replaces `$NAME` and `${NAME}` in keys and values, in a single pass. An unknown name stays as it is."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = variables
        self._characters = 0
        self.used: set[str] = set()

    def fill(self, field: Field) -> Any:
        """Return a copy of the field's value with the variables filled in."""
        if isinstance(field.value, list):
            return [self.fill(item) for item in field.items()]
        if isinstance(field.value, LocalPath):  # this and `Tls` come from a loaded spec
            return field.value.model_copy(update={"path": str(self._text(field.value.path, field))})
        if isinstance(field.value, Tls):
            files = {key: self.fill(field.child(key, getattr(field.value, key))) for key in ("keyfile", "certfile")}
            return field.value.model_copy(update=files)
        if not isinstance(field.value, dict):
            return self._text(field.value, field) if isinstance(field.value, str) else field.value
        filled: Tree = {}
        for entry in field.entries():
            key = self._text(entry.path[-1], entry)
            if key in filled:
                entry.refuse("duplicate key, once variables are filled in. Keep one of the two.")
            filled[key] = self.fill(entry)
        return filled

    def _text(self, text: Any, field: Field) -> Any:
        if "$" not in text:
            return text

        def value(reference: re.Match[str]) -> str:
            name = reference[1] or reference[2]
            if name not in self._variables or name in getattr(text, "names", ()):
                return reference[0]
            self.used.add(name)
            self._characters += len(self._variables[name])
            if self._characters > MAX_CHARACTERS:
                field.refuse(TOO_LARGE)
            return self._variables[name]

        filled = REFERENCE.sub(value, text)
        return text if filled == text else Scalar(filled, getattr(text, "line", None), unfilled=str(text))
