"""The patterns of `.gitignore` and `.skyignore`, matched as git matches them.

The `pathspec` library differs from git in ways that decide whether a file is sent, such as classes like `[[:digit:]]`.
Like git, this module works on bytes, so `?` is one byte of a name.
"""

import codecs
import re
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

_STAR, _SLASH = "*", "/"
_ANY = frozenset(range(256))
_GRAPHIC = string.ascii_letters + string.digits + string.punctuation
_CLASSES = {
    b"alnum": string.ascii_letters + string.digits,
    b"alpha": string.ascii_letters,
    b"blank": " \t",
    b"cntrl": "".join(map(chr, [*range(32), 127])),
    b"digit": string.digits,
    b"graph": _GRAPHIC,
    b"lower": string.ascii_lowercase,
    b"print": f"{_GRAPHIC} ",
    b"punct": string.punctuation,
    b"space": " \t\n\r",
    b"upper": string.ascii_uppercase,
    b"xdigit": string.hexdigits,
}
_TOKEN = re.compile(rb"\\.|.", re.DOTALL)
_CLASS = re.compile(rb"\[:([^]]*):\]")

# A star, a slash, or the bytes that may stand at one place.
_Token = str | frozenset[int]


@dataclass(frozen=True)
class _Rule:
    names: list[re.Pattern[bytes] | None]  # one for each level of a path; None stands for any number of levels
    anchored: bool
    only_folders: bool
    negated: bool

    def matches(self, path: Sequence[bytes]) -> bool:
        """Return whether the rule names this path, given as the name at each level."""
        path = path if self.anchored else path[-1:]
        reached = {0}
        for name in self.names:
            if name is None:
                reached = set(range(min(reached), len(path) + 1))
            else:
                reached = {level + 1 for level in reached if level < len(path) and name.fullmatch(path[level])}
            if not reached:
                return False
        return len(path) in reached


class IgnoreRules:
    """The rules of one file. As in git, a malformed pattern matches nothing."""

    def __init__(self, content: bytes) -> None:
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            content = content.decode("utf-16", errors="replace").encode()
        lines = (line.removesuffix(b"\r") for line in content.removeprefix(codecs.BOM_UTF8).split(b"\n"))
        self._rules = [rule for line in lines if (rule := _parse(line))][::-1]

    def verdict(self, path: Sequence[bytes], is_folder: bool) -> bool | None:
        """Return whether the last rule that matches the path ignores it, or None if no rule matches."""
        for rule in self._rules:
            if (is_folder or not rule.only_folders) and rule.matches(path):
                return not rule.negated
        return None


def _parse(line: bytes) -> _Rule | None:
    characters = _TOKEN.findall(line)
    while characters and characters[-1] == b" ":
        characters.pop()
    text = b"".join(characters)
    negated, only_folders = text.startswith(b"!"), text.endswith(b"/")
    pattern = text.removeprefix(b"!").removesuffix(b"/")
    if not pattern or text.startswith(b"#"):
        return None
    levels: list[list[_Token]] = [[]]
    try:
        for token in _tokens(pattern.removeprefix(b"/")):
            if token == _SLASH:
                levels.append([])
            else:
                levels[-1].append(token)
    except (IndexError, KeyError):
        return None
    names = [None if len(level) > 1 and set(level) == {_STAR} else _compile(level) for level in levels]
    if names[-1] is None:
        # `a/**` matches what is inside `a`, but not `a` itself.
        names.append(_compile([_STAR]))
    return _Rule(names, b"/" in pattern, only_folders, negated)


def _tokens(pattern: bytes) -> Iterator[_Token]:
    """Raise `IndexError` if the pattern ends too soon, and `KeyError` if it names an unknown class."""
    position = 0
    while position < len(pattern):
        character = chr(pattern[position])
        if character == "[":
            allowed, position = _bracket(pattern, position + 1)
            yield allowed
        elif character in "*?":
            position += 1
            yield _STAR if character == "*" else _ANY
        else:
            byte, position = _literal(pattern, position)
            yield _SLASH if chr(byte) == "/" else frozenset([byte])


def _literal(pattern: bytes, position: int) -> tuple[int, int]:
    """Return the byte at a position, which a backslash may escape, and the position after it."""
    position += pattern[position] == ord("\\")
    return pattern[position], position + 1


def _bracket(pattern: bytes, position: int) -> tuple[frozenset[int], int]:
    """Read what follows a `[`. Return the bytes that it allows, and the position after its `]`."""
    negated = pattern[position] in b"!^"
    first = position = position + negated
    allowed: set[int] = set()
    previous = None
    while pattern[position] != ord("]") or position == first:
        if named := _CLASS.match(pattern, position):
            allowed.update(_CLASSES[named[1]].encode())
            previous, position = None, named.end()
        elif pattern[position] == ord("-") and previous is not None and pattern[position + 1] != ord("]"):
            last, position = _literal(pattern, position + 1)
            allowed.update(range(previous, last + 1))
            previous = None
        else:
            previous, position = _literal(pattern, position)
            allowed.add(previous)
    return _ANY - allowed if negated else frozenset(allowed), position + 1


def _compile(level: list[_Token]) -> re.Pattern[bytes]:
    """Return the expression for one level of a pattern."""
    pieces = [b""]  # what stands before, between and after the stars
    for is_star, tokens in groupby(level, lambda token: token == _STAR):
        if is_star:
            pieces.append(b"")
        else:
            pieces[-1] = b"".join(_one_of(each) for each in tokens if isinstance(each, frozenset))
    # Each inner piece takes its first place for good. Trying every place could take hours for a pattern of many stars.
    inner = [b"(?=(?P<p%d>.*?%b))(?P=p%d)" % (index, piece, index) for index, piece in enumerate(pieces[1:-1])]
    return re.compile(pieces[0] + b"".join(inner) + (b".*" + pieces[-1] if len(pieces) > 1 else b""), re.DOTALL)


def _one_of(allowed: frozenset[int]) -> bytes:
    return b"[%b]" % re.escape(bytes(allowed)) if allowed else b"(?!)"
