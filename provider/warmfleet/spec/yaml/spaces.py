"""Finds the no-break and other special spaces of pasted text, which YAML and bash take for letters."""

import re
from bisect import bisect_left
from collections.abc import Callable

from warmfleet.model.errors import SpecError
from warmfleet.spec.yaml.fields import Field
from warmfleet.spec.yaml.tree import Scalar

_SPACE = "[\xa0\u2000-\u200b\u202f\u205f\u3000]"
SPECIAL_SPACE = re.compile(_SPACE)
PROBLEM = "has a no-break space or another special one, as pasted text often does. Use plain spaces."
_IN_PLAIN_VALUE = re.compile(rf"^{_SPACE}|{_SPACE}$|:{_SPACE}")
# In a script's quotes and comments, it is probably meant.
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|#.*""")


def line_to_blame(text: str, error: SpecError, read: Callable[[str], object]) -> int | None:
    """Return the line of the special space that made `read` refuse a file's text, or None if there is another cause.

    Such a space changes the file's structure, so the error itself may point anywhere.
    """

    def matters(end: int) -> bool:
        try:
            read(SPECIAL_SPACE.sub(" ", text[:end]) + text[end:])
        except SpecError as other:
            return str(other) != str(error)
        return True

    ends = [space.end() for space in SPECIAL_SPACE.finditer(text)]
    if not (ends and matters(len(text))):
        return None
    return text.count("\n", 0, ends[bisect_left(ends, True, key=matters)]) + 1


def warn_of_special_spaces(field: Field) -> None:
    """Warn of each special space that has become part of a key or of a value's edge, and was hardly meant to."""
    if isinstance(field.value, dict | list):
        for child in field.entries() if isinstance(field.value, dict) else field.items():
            if SPECIAL_SPACE.search(child.key):
                child.warn(PROBLEM)
            elif child.path not in (("run",), ("setup",)):
                warn_of_special_spaces(child)
    elif isinstance(field.value, Scalar) and field.value.plain and _IN_PLAIN_VALUE.search(field.value):
        field.warn(PROBLEM)


def warn_in_script(field: Field, script: str) -> None:
    if SPECIAL_SPACE.search(script) and SPECIAL_SPACE.search(_QUOTED.sub("", script)):
        field.warn(PROBLEM)
