"""A batch's items: one JSON Lines file in the file store. Every call here blocks."""

import codecs
import os
import tarfile
from array import array
from dataclasses import dataclass
from pathlib import Path

from pydantic import JsonValue
from pydantic_core import from_json

from warmfleet.model.errors import InvalidInputError, TooLargeError
from warmfleet.model.limits import KIB, MAX_BATCH_BYTES, MAX_BATCH_ITEMS, MAX_ITEM_BYTES, MIB
from warmfleet.store.archive_index import member_name
from warmfleet.store.files import FileStore, IncomingFile

MAX_CALL_BYTES = 8 * MIB
# Room for the envelopes that a value travels in, within the parser's own limit on depth.
_MAX_DEPTH_PADDING = 20


@dataclass(frozen=True)
class ItemIndex:
    total: int
    starts: "array[int]"  # of each chunk, and then the end of the file


def parse_value(text: str | bytes) -> JsonValue:
    """Parse strict JSON that can be sent on as it is, or raise `ValueError`."""
    value: JsonValue = from_json(text, allow_inf_nan=False)
    _check_tree(value, 200 - _MAX_DEPTH_PADDING)
    return value


def _check_tree(value: JsonValue, depth: int) -> None:
    if isinstance(value, float):
        if value - value:
            raise ValueError("a number is too large")
    elif isinstance(value, list | dict):
        if not depth:
            raise ValueError("it is nested too deeply")
        for each in value.values() if isinstance(value, dict) else value:
            if not isinstance(each, str | int):
                _check_tree(each, depth - 1)


def index_items(path: Path, chunk_size: int | None, *, in_variable: bool) -> ItemIndex:
    """Return where each chunk starts. Every item is checked, so that a bad one is refused before any has run."""
    if path.stat().st_size > MAX_BATCH_BYTES:
        raise _too_large()
    limit = MAX_ITEM_BYTES if in_variable else MAX_CALL_BYTES
    starts, total, offset = array("q"), 0, 0
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(limit + 2), b""), 1):
            start, offset = offset, offset + len(line)
            text = line.removeprefix(codecs.BOM_UTF8).strip()
            if not text:
                continue
            if total % (chunk_size or 1) == 0:
                starts.append(start)
            total += 1
            if offset - starts[-1] > limit:
                fix = "Lower chunk_size" if starts[-1] < start else "Pass a reference to the data instead"
                raise TooLargeError(
                    f"items, line {number}: one job's items may take {limit // KIB} KiB at most. {fix}."
                )
            if total > MAX_BATCH_ITEMS:
                raise TooLargeError(f"items: a batch has {MAX_BATCH_ITEMS:,} items at most. Split it.")
            try:
                item = parse_value(text)
            except ValueError as error:
                raise InvalidInputError(
                    f"items, line {number} is not JSON ({error}). Write one value a line."
                ) from None
            if in_variable and chunk_size is None and isinstance(item, str) and "\0" in item:
                raise InvalidInputError(f"items, line {number}: a variable cannot hold a NUL. Wrap the item in a list.")
    starts.append(offset)
    return ItemIndex(total, starts)


def read_items(path: Path, span: tuple[int, int]) -> list[JsonValue]:
    with path.open("rb") as file:
        data = os.pread(file.fileno(), span[1] - span[0], span[0])
    lines = (line.removeprefix(codecs.BOM_UTF8).strip() for line in data.split(b"\n"))
    return [from_json(line) for line in lines if line]


def extract_items(files: FileStore, digest: str, path: str) -> str:
    """Copy one file of an archive into the store, and return its digest. The default is its only JSON Lines file."""
    try:
        with tarfile.open(files.path(digest)) as tar, files.begin() as incoming:
            members = {member_name(member.name): member for member in tar if member.isfile()}
            likely = [name for name in members if name.endswith(".jsonl")] or list(members)
            name = member_name(path) or (likely[0] if len(likely) == 1 else "")
            if name not in members:
                held = ", ".join(list(members)[:10])
                raise InvalidInputError(f"items: name one JSON Lines file, as in job://ID/FILE. The files are: {held}.")
            source = tar.extractfile(members[name])
            assert source is not None
            while block := source.read(MIB):
                write_items(incoming, block)
            return incoming.finish()
    except (tarfile.TarError, EOFError):
        raise InvalidInputError("items: a path was given, but the upload is not a tar archive.") from None


def write_items(incoming: IncomingFile, data: bytes) -> None:
    incoming.write(data)
    if incoming.size > MAX_BATCH_BYTES:
        raise _too_large()


def _too_large() -> TooLargeError:
    return TooLargeError(f"items: a batch's items may take {MAX_BATCH_BYTES // MIB} MiB in all. Split it.")
