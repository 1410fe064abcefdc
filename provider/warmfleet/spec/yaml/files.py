"""Finds a spec's file and reads its text, however an editor saved it."""

import json
import os
import re
from pathlib import Path

from warmfleet.model.errors import SpecError
from warmfleet.model.limits import MIB
from warmfleet.spec.limits import MAX_FILE_BYTES
from warmfleet.spec.yaml.tree import spec_error

_FORBIDDEN_IN_YAML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")


def find_spec_file(given: str, folder: str | None) -> Path:
    """Return the absolute path of the file. A relative path is tried in `folder`, then in the current folder."""
    if not given or "\n" in given or "\0" in given or given.lstrip().startswith("{"):
        raise SpecError("The spec is a string, but not the path of a file. Pass a YAML file's path, or a dict.")
    expanded = os.path.expanduser(given)
    places = [os.path.join(folder, expanded), expanded] if folder else [expanded]
    for place in places:
        if os.path.exists(place):
            return Path(place).absolute()
    tried = " and ".join(dict.fromkeys(repr(os.path.abspath(place))[:500] for place in places))
    raise SpecError(f"There is no such spec file: tried {tried}. Check the path.")


def read_text_file(path: Path, source: str, max_bytes: int, if_too_large: str) -> str:
    """Return the file's text, with Unix line endings.

    :param source: what errors call the file
    :param if_too_large: the sentence that tells the user what to do with a file of more than `max_bytes`
    """
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise SpecError(f"{source}: cannot be read ({error.strerror}). Name a file that you may read.") from None
    if len(data) > max_bytes:
        raise SpecError(f"{source}: is larger than {max_bytes // MIB} MiB, the limit for such a file. {if_too_large}")
    return _decode(data, source)


def read_spec_file(path: Path, source: str) -> str:
    """Return a spec's text. `source` is what errors call the file."""
    return read_text_file(path, source, MAX_FILE_BYTES, "Move long scripts and data to files in the workdir.")


def _decode(data: bytes, source: str) -> str:
    """Return the text of a file in UTF-8, UTF-16 or UTF-32, with Unix line endings and no byte order mark."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        problem = f"is not valid {error.encoding.upper()} text. Save the file as UTF-8."
        raise spec_error(source, line, (), problem) from None
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if found := _FORBIDDEN_IN_YAML.search(text):
        what = "a NUL byte" if found.group() == "\0" else f"the control character U+{ord(found.group()):04X}"
        line = text.count("\n", 0, found.start()) + 1
        raise spec_error(source, line, (), f"holds {what}, which text may not hold. Remove it.")
    return text
