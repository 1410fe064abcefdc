"""Parses YAML text into a tree.

The tree is built from the parser's events, not by `yaml.safe_load`, in order to keep each line number and each
scalar's spelling, to notice duplicate keys, and to stop at a limit before the memory is used.
"""

import builtins
import re
from dataclasses import dataclass
from typing import Any, NoReturn

import yaml

from warmfleet.spec.limits import MAX_CHARACTERS, MAX_DEPTH, MAX_VALUES, TOO_DEEP, TOO_LARGE
from warmfleet.spec.yaml.tree import Scalar, Step, Tree, character_problem, spec_error

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_CORE = "tag:yaml.org,2002:"
_TEXT_TAGS = frozenset({"!", _CORE + "str"})
_TAGS = _TEXT_TAGS | {None} | {_CORE + name for name in ("int", "float", "bool", "null", "map", "seq", "set")}
_SEVERAL_DOCUMENTS = (
    "a second YAML document starts here, as in SkyPilot's pipelines and job groups. A spec is one document:"
    " put each in a file of its own, and make each a task in the DAG."
)


@dataclass(frozen=True)
class _Anchored:
    """The value of a YAML anchor, with the size that each alias of it adds to the spec."""

    value: Any
    values: int
    characters: int
    height: int


def parse_yaml(text: str, source: str) -> Any:
    """Return the tree of the only document in `text`, or `None` if there is no document."""
    builder = _TreeBuilder(text, source)
    try:
        return builder.document()
    except yaml.MarkedYAMLError as error:
        line, problem = _explain(error, text)
    except (yaml.YAMLError, ValueError, OverflowError):
        line, problem = None, "holds a character or an escape that YAML does not allow. Remove it."
    # Raise outside the handlers: the parser's error may quote a secret's line, so it must not become the context.
    raise spec_error(source, line, builder.path[:6], problem)


class _TreeBuilder:
    """Builds a tree from the parser's events, and refuses it as soon as it passes a limit."""

    def __init__(self, text: str, source: str) -> None:
        self.parser: Any = _Parser(text)
        self.source = source
        self.path: list[Step] = []
        self.anchors: dict[str, _Anchored] = {}
        self.values = self.characters = self.depth = self.deepest = 0

    def refuse(self, line: int | None, problem: str) -> NoReturn:
        raise spec_error(self.source, line, self.path[:6], problem)

    def document(self) -> Any:
        """Return the only document. Empty documents before or after it are ignored."""
        found = None
        while not isinstance(event := self.parser.get_event(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent):
                if found is not None and getattr(event, "value", None) != "":
                    self.refuse(_line(event), _SEVERAL_DOCUMENTS)
                value = self.node(event)
                found = value if found is None else found
        return found

    def node(self, event: Any, *, is_key: bool = False) -> Any:
        """Build the value that `event` begins, and remember it if it has an anchor."""
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event)
        if event.tag not in _TAGS:
            self.refuse(_line(event), "starts with `!`, which YAML reads as a tag. Put the value in quotes.")
        values, characters, deepest = self.values, self.characters, self.deepest
        self.deepest = self.depth
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = self.scalar(event, is_key)
        else:
            self.depth += 1
            self.count(event, 1, 0, 0)
            value = self.map() if isinstance(event, yaml.MappingStartEvent) else self.list()
            self.depth -= 1
        if event.anchor:
            size = self.values - values, self.characters - characters, self.deepest - self.depth
            self.anchors[event.anchor] = _Anchored(value, *size)
        self.deepest = max(self.deepest, deepest)
        return value

    def count(self, event: Any, values: int, characters: int, height: int) -> None:
        """Add to the size of the spec so far, and refuse the spec if it is now too deep or too large."""
        self.values += values
        self.characters += characters
        self.deepest = max(self.deepest, self.depth + height)
        if self.deepest > MAX_DEPTH:
            self.refuse(_line(event), TOO_DEEP)
        if self.values > MAX_VALUES or self.characters > MAX_CHARACTERS:
            self.refuse(_line(event), TOO_LARGE)

    def alias(self, event: Any) -> Any:
        anchored = self.anchors.get(event.anchor)
        if anchored is None:
            self.refuse(
                _line(event),
                "starts with `*`, which YAML reads as an alias, but no anchor of that name ends before it."
                " Define the anchor first, or put the value in quotes.",
            )
        self.count(event, anchored.values, anchored.characters, anchored.height)
        return anchored.value

    def scalar(self, event: Any, is_key: bool) -> Scalar | None:
        self.count(event, 1, len(event.value), 0)
        if event.style == '"' and (problem := character_problem(event.value)):
            self.refuse(_line(event), problem)
        plain = event.tag not in _TEXT_TAGS if event.tag else not event.style
        if plain and not is_key and event.value in _NULLS:
            return None
        return Scalar(event.value, _line(event), plain, (event.start_mark.index, event.end_mark.index))

    def list(self) -> builtins.list[Any]:
        items: list[Any] = []
        while not isinstance(event := self.parser.get_event(), yaml.SequenceEndEvent):
            self.path.append(len(items))
            items.append(self.node(event))
            self.path.pop()
        return items

    def map(self) -> Tree:
        entries: Tree = {}
        inherited: Tree = {}
        lines: dict[str, int] = {}
        while not isinstance(event := self.parser.get_event(), yaml.MappingEndEvent):
            key, line = self.node(event, is_key=True), _line(event)
            if not isinstance(key, Scalar):
                self.refuse(line, "has a key that is not text. If a value starts with `{{`, put it in quotes.")
            self.path.append(key)
            if key in lines:
                self.refuse(line, f"duplicate key, first given on line {lines[key]}. Keep one of the two.")
            lines[key] = line
            value = self.node(self.parser.get_event())
            if key == "<<" and key.plain:
                inherited = self.merged(value, line)
            else:
                entries[key] = value
            self.path.pop()
        return {key: value for key, value in inherited.items() if key not in entries} | entries

    def merged(self, value: Any, line: int) -> Tree:
        """Return the entries that a `<<` key brings in. Where several maps have a key, the first map wins."""
        merged: Tree = {}
        for base in value if isinstance(value, list) else [value]:
            if not isinstance(base, dict):
                self.refuse(line, "merges something that is not a map. Give it the alias of a map.")
            for key, item in base.items():
                merged.setdefault(key, item)
        return merged


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _explain(error: yaml.MarkedYAMLError, text: str) -> tuple[int, str]:
    """Return the line and the likely cause of a syntax error, in words that quote none of the text."""
    lines = text.rstrip("\n").split("\n")
    at = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    began = min(error.context_mark.line, at) if error.context_mark else at
    context = error.context or ""
    problem = re.sub(r"""(, but (found|got) .*|(?<!expected)(?<! or) ['"].+['"])""", "", error.problem or "")
    if "quoted scalar" in context and "end of stream" in problem:
        return began + 1, "a quote opens here and is never closed. Close it."
    if "nesting" in problem:  # the parser looks ahead, so it can reach its own limit before ours
        return at + 1, TOO_DEEP
    if "escape" in problem or "hexdecimal" in problem or "double-quoted" in context:
        return at + 1, "has a backslash that YAML cannot read between double quotes. Use single quotes."
    if re.match(r"[ -]*\t", lines[at]):
        return at + 1, "is indented with a tab, which YAML does not allow. Indent with spaces."
    # A key that the parser took for a value is noticed only at the next key, past any blank lines and comments.
    before = next((index for index in reversed(range(at)) if lines[index].lstrip(" ")[:1] not in ("", "#")), at)
    for index in (at, before):
        if re.match(r" *[\w-]+:[^\s/]", lines[index]):
            return index + 1, "has no space after the colon. Write `key: value`."
    if lines[at].startswith("```"):
        return at + 1, "is a Markdown code fence, copied along with the YAML. Remove it, and the one at the end."
    if re.match(r"<{7} |={7}$|>{7} ", lines[began]):
        return began + 1, "is a merge conflict marker. Resolve the conflict."
    if "flow" in context:
        return began + 1, f"is not valid YAML ({problem}). Close each bracket, or put the value in quotes."
    return (began if "simple key" in context else at) + 1, (
        f"is not valid YAML ({problem}). Check the indentation, and put in quotes a value that holds `: `"
        " or starts with a symbol."
    )
