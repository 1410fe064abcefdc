"""Reads single values from a spec's tree, with errors that name the file, the line, the field and the fix."""

import difflib
import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import yaml
from pydantic import JsonValue

from warmfleet.model.base import is_printable
from warmfleet.model.limits import MAX_QUANTITY
from warmfleet.spec.redaction import mask
from warmfleet.spec.yaml.tree import Scalar, Step, as_written, spec_error

NUMBER = r"(?:[0-9]{1,30}(?:_[0-9]{3}){0,9}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:[eE][-+]?[0-9]{1,2})?"
_SIGNED_NUMBER = re.compile(f"[-+]?{NUMBER}")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# An error never quotes the value of these keys, since it may be secret.
_SENSITIVE_KEYS = frozenset({"secrets", "envs", "auth_token", "load_balancer", "headers", "tls", "url"})
_RESOLVER: Any = yaml.resolver.Resolver()
_TYPED_TAGS = tuple(f"tag:yaml.org,2002:{name}" for name in ("bool", "int", "float"))

# A reader returns what a field means, or raises a `SpecError`.
Reader = Callable[["Field"], Any]


@dataclass
class Origin:
    """Where a spec came from, and what has been learnt while reading it. All of its fields share this object."""

    source: str  # what errors call the spec, such as its file's path
    folder: str | None = None  # where relative paths are tried first
    secrets: list[str] = field(default_factory=list)  # the values to mask in errors
    missing_secrets: set[str] = field(default_factory=set)  # names with no value yet; only validation allows any
    warnings: list[str] = field(default_factory=list)
    is_file: bool = False
    empty_variables: set[str] = field(default_factory=set)


class Field:
    """A value in a spec's tree, with the path to it.

    The methods that are named after a type return the value as that type, or raise a `SpecError`. Their `wanted`
    argument completes the sentence "must be ..." in that error.
    """

    __slots__ = ("origin", "parent", "path", "value")

    def __init__(self, value: Any, origin: Origin, path: tuple[Step, ...] = (), parent: "Field | None" = None) -> None:
        self.value, self.origin, self.path, self.parent = value, origin, path, parent

    def child(self, step: Step, value: Any) -> "Field":
        return Field(value, self.origin, (*self.path, step), self)

    @property
    def key(self) -> str:
        return str(self.path[-1])

    @property
    def line(self) -> int | None:
        """The line of the field's key, or of a list item's first value. It is `None` unless the field is in a file."""
        if self.parent is None:
            return None
        if isinstance(self.path[-1], str):
            return getattr(self.path[-1], "line", None)
        first = next(iter(self.value), None) if isinstance(self.value, dict) else self.value
        return getattr(first, "line", None) or self.parent.line

    def refuse(self, problem: str) -> NoReturn:
        """Raise a `SpecError` that says where this field is and what its problem is."""
        overridden = self.origin.is_file and self.path and self.line is None
        source = f"the caller's overrides of {self.origin.source}" if overridden else self.origin.source
        if name := self.empty_variable():
            problem += f" The variable {name} is empty: give it a value."
        raise spec_error(source, self.line, self.path, problem) from None

    def empty_variable(self) -> str | None:
        """Return the name of an empty variable that was filled into this field's value or key, if one was."""
        written = " ".join(getattr(each, "unfilled", None) or "" for each in (self.value, *self.path[-1:]))
        return next((name for name in re.findall(r"\$\{?(\w+)", written) if name in self.origin.empty_variables), None)

    def warn(self, problem: str) -> None:
        """Record a warning. Warnings are stored with the spec, so they leave out the file and line, which are not."""
        self.origin.warnings.append(str(spec_error("", None, self.path, problem)).removeprefix(": "))

    def expected(self, wanted: str) -> NoReturn:
        """Refuse the value as not what is `wanted`, with a hint if it looks like a common mistake."""
        problem = f"must be {wanted}, not {self._shown()}."
        if isinstance(self.value, str) and re.match(r"\$\{?[A-Za-z_]", self.value):
            problem += " Only variables of `envs` and `secrets` are filled in, in service, workdir, file_mounts and"
            problem += " volumes."
        elif isinstance(self.value, str) and "map" in wanted and re.match(r"\s*[\w-]+ ?[:=](?!//)", self.value):
            problem += " Put a colon and a plain space after each key."
        self.refuse(problem)

    def _shown(self) -> str:
        """Describe the value for an error, without giving a secret away."""
        if self.value is None:
            return "empty"
        if isinstance(self.value, dict | list):
            return "a map" if isinstance(self.value, dict) else "a list"
        if (
            not self.path
            or self.path[0] in _SENSITIVE_KEYS
            or self.path[-1] in _SENSITIVE_KEYS
            or "headers" in self.path
        ):
            return "this text" if isinstance(self.value, str) else "this value"
        text = mask(as_written(self.value), self.origin.secrets)
        return repr(text if len(text) <= 60 else text[:60] + "...")

    def entries(self, wanted: str = "a map of `key: value` lines") -> list["Field"]:
        """Return a map's entries. An empty field counts as an empty map."""
        if self.value is None:
            return []
        if not isinstance(self.value, dict):
            self.expected(wanted)
        return [self.child(key, value) for key, value in self.value.items()]

    def items(self) -> list["Field"]:
        """Return a list's items. A lone value counts as a list of one item."""
        if not isinstance(self.value, list):
            return [self]
        return [self.child(index, item) for index, item in enumerate(self.value)]

    def section(self, known: Collection[str], refused: Mapping[str, str] | None = None) -> dict[str, "Field"]:
        """Return a map's entries that have a value, by key, and refuse any key that is not `known`.

        `refused` holds a specific message for each unknown key that users are likely to try here.
        """
        fields = {}
        for entry in self.entries():
            if entry.key not in known:
                entry.refuse((refused or {}).get(entry.key) or _unknown_key_problem(entry.key, known))
            if entry.value is not None:
                fields[entry.key] = entry
        return fields

    def read(self, readers: Mapping[str, Reader]) -> dict[str, Any]:
        """Read each of a map's entries with the reader for its key, and refuse any other key."""
        return {key: readers[key](entry) for key, entry in self.section(readers).items()}

    def text(self, wanted: str = "text") -> str:
        if not isinstance(self.value, str | int | float):
            self.expected(wanted)
        return str(self.value)

    def word(self, wanted: str = "one line of text") -> str:
        """Return one line of printable text, stripped and not empty."""
        text = self.text(wanted).strip()
        if not text or not is_printable(text):
            self.expected(wanted)
        return text

    def choice(self, *choices: str) -> str:
        """Return the one of `choices` that the value names, in any letter case."""
        wanted = "one of " + ", ".join(choices)
        text = self.text(wanted).strip().lower()
        if text not in choices:
            self.expected(wanted)
        return text

    def boolean(self) -> bool:
        value = _BOOLEANS.get(self.text("true or false").strip().lower())
        if value is None:
            self.expected("true or false")
        return value

    def _number(self, wanted: str) -> float:
        text = self.text(wanted).strip()
        if not _SIGNED_NUMBER.fullmatch(text):
            self.expected(wanted)
        return float(text)

    def integer(self, least: int, most: int) -> int:
        wanted = f"a whole number from {least} to {most}"
        number = self._number(wanted)
        if number < 0 <= least:
            self.refuse(f"cannot be negative. Give {wanted}.")
        if not least <= number <= most or not number.is_integer():
            self.expected(wanted)
        return int(number)

    def positive(self, most: float = MAX_QUANTITY) -> float:
        wanted = f"a number above 0 and at most {most:,}"
        number = self._number(wanted)
        if not 0 < number <= most:
            self.expected(wanted)
        return number

    def not_negative(self, most: float) -> float:
        wanted = f"a plain number from 0 to {most:,}"
        number = self._number(wanted)
        if not 0 <= number <= most:
            self.expected(wanted)
        return abs(number)  # not -0

    def json(self) -> JsonValue:
        """Return data that is passed on, in which unquoted numbers and booleans mean what they do in YAML."""
        data: JsonValue = to_json(self.value)
        return data

    def json_map(self) -> dict[str, JsonValue]:
        return {entry.key: entry.json() for entry in self.entries()}


def to_json(value: Any) -> Any:
    """Turn a tree into plain JSON data, giving each unquoted scalar the type that YAML would give it."""
    if isinstance(value, dict):
        return {str(key): to_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_json(item) for item in value]
    if not isinstance(value, Scalar):
        return str(value) if isinstance(value, str) else value
    text = str(value)
    # YAML 1.1 would read a time such as 1:30:00 as a number in base 60.
    if not value.plain or len(text) > 30 or ":" in text:
        return text
    tag = _RESOLVER.resolve(yaml.ScalarNode, text, (True, False))
    if tag not in _TYPED_TAGS:
        return text
    try:
        typed = yaml.constructor.SafeConstructor().construct_object(yaml.ScalarNode(tag, text))
    except ValueError:
        return text
    return typed if math.isfinite(typed) else text


def _unknown_key_problem(key: str, known: Collection[str]) -> str:
    key = key[:100]
    if key.lower() in known:
        return f"unknown field: letter case matters. Write `{key.lower()}`."
    if not key.isprintable():
        return "unknown field: it holds a no-break space or another invisible character. Type the line again."
    name, *rest = re.split("[:=]", key, maxsplit=1)
    if rest and name.strip() in known:
        return f"unknown field: a colon and a space must follow the key. Write `{name.strip()}: value`."
    if nearest := difflib.get_close_matches(key.lower().replace("-", "_"), list(known), n=1):
        return f"unknown field. Did you mean `{nearest[0]}`?"
    return f"unknown field. Check its indentation; the fields here are {', '.join(sorted(known))}."
