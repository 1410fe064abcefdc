"""A batch's items: one JSON Lines file in the file store. Every call here blocks."""

import codecs
import functools
import json
import os
import re
import tarfile
import zlib
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pydantic import JsonValue
from pydantic_core import from_json

from warmfleet.model.errors import InvalidInputError, TooLargeError
from warmfleet.model.limits import KIB, MAX_BATCH_BYTES, MAX_BATCH_ITEMS, MAX_ITEM_BYTES, MIB
from warmfleet.store.archive_index import member_name
from warmfleet.store.files import FileStore, IncomingFile

MAX_CALL_BYTES = 8 * MIB
_READ_AHEAD_BYTES = 64 * KIB
# Room for the envelopes that a value travels in, within the parser's own limit on depth.
_MAX_DEPTH_PADDING = 20
_ONE_ARRAY = re.compile(rb"\s*\[.*(\n\s*)?")
_ONE_A_LINE = "write one item a line, as `jq -c '.[]'` does"


@dataclass(frozen=True)
class ItemIndex:
    total: int
    starts: "array[int]"  # of each chunk, and then the end of the file
    checksums: "array[int]"  # the CRC-32 of each chunk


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


def index_items(files: FileStore, digest: str, chunk_size: int | None, *, in_variable: bool) -> ItemIndex:
    """Return where each chunk starts. Every item is checked, so that a bad one is refused before any has run."""
    if files.keep(digest) > MAX_BATCH_BYTES:
        raise _too_large()
    files.check(digest)
    limit = MAX_ITEM_BYTES if in_variable else MAX_CALL_BYTES
    starts, checksums, total, offset = array("q"), array("I"), 0, 0
    with files.open(digest) as file:
        for number, line in enumerate(iter(lambda: file.readline(limit + 2), b""), 1):
            start, offset = offset, offset + len(line)
            text = line.removeprefix(codecs.BOM_UTF8).strip()
            if text and total % (chunk_size or 1) == 0:
                starts.append(start)
                checksums.append(0)
            if checksums:
                checksums[-1] = zlib.crc32(line, checksums[-1])
            if not text:
                continue
            total += 1
            if offset - starts[-1] > limit:
                fix = "Lower chunk_size" if starts[-1] < start else "Pass a reference to the data instead"
                if total == 1 and text.startswith(b"["):
                    fix += f". If the line is a list of all the items, {_ONE_A_LINE}"
                raise TooLargeError(
                    f"items, line {number}: one job's items may take {limit // KIB} KiB at most. {fix}."
                )
            if total > MAX_BATCH_ITEMS:
                raise TooLargeError(f"items: a batch has {MAX_BATCH_ITEMS:,} items at most. Split it.")
            try:
                item = parse_value(text)
            except ValueError as error:
                raise InvalidInputError(f"items, line {number} {_explain(text, total == 1, error)}.") from None
            if in_variable and chunk_size is None and isinstance(item, str) and "\0" in item:
                raise InvalidInputError(f"items, line {number}: a variable cannot hold a NUL. Wrap the item in a list.")
    starts.append(offset)
    return ItemIndex(total, starts, checksums)


def _explain(line: bytes, first: bool, error: ValueError) -> str:
    """Return what is wrong with a line that is not strict JSON, and how to mend it."""
    if first and json.detect_encoding(line) != "utf-8":
        return "is not UTF-8. Save the file as UTF-8"
    if line.startswith((b"#", b"//", b"```")):
        return "is a comment or a Markdown code fence, which JSON Lines does not have. Remove it"
    if b"\r" in line:
        return "holds a carriage return without a line feed. Save the file with Unix or Windows line endings"
    constants: list[str] = []
    try:
        json.loads(line.decode(), parse_constant=constants.append)
    except UnicodeDecodeError:
        return "is not UTF-8. Save the file as UTF-8"
    except json.JSONDecodeError as problem:
        if first and line.startswith(b"[") and problem.pos == len(problem.doc):
            return f"opens an array that goes on over the next lines. JSON Lines has no outer array: {_ONE_A_LINE}"
        if problem.doc[problem.pos :].startswith("\xa0"):
            return "has a no-break space, as pasted text often does. Use plain spaces"
    except (ValueError, RecursionError):
        pass
    if constants:
        return f"holds {constants[0]}, which JSON does not have. Write null or a string in its place"
    # The parser was given one line, so its own count of lines would mislead.
    return f"is not JSON ({str(error).replace(' line 1 column', ' column')}). Write one value a line"


def read_items(files: FileStore, digest: str, span: tuple[int, int], checksum: int | None) -> list[JsonValue]:
    return _parse_lines(files.read_span(digest, span, checksum))


class ItemReader:
    """Reads the items of jobs that mostly follow one another in their file, with one read for many of them."""

    def __init__(self, files: FileStore, ahead_until: int = 0) -> None:
        self._files = files
        self._ahead_until = ahead_until  # an offset in the file
        self._start, self._block = 0, b""

    def read(self, digest: str, span: tuple[int, int], checksum: int | None) -> list[JsonValue]:
        start, end = span
        if end < self._ahead_until and not self._start <= start <= end <= self._start + len(self._block):
            ahead = start, min(self._ahead_until, end + _READ_AHEAD_BYTES)
            self._start, self._block = start, self._files.read_span(digest, ahead, None)
        data = self._block[start - self._start : end - self._start]
        if len(data) == end - start and zlib.crc32(data) == checksum:
            return _parse_lines(data)
        return read_items(self._files, digest, span, checksum)


def _parse_lines(data: bytes) -> list[JsonValue]:
    lines = (line.removeprefix(codecs.BOM_UTF8).strip() for line in data.split(b"\n"))
    return [from_json(line) for line in lines if line]


def item_lines(files: FileStore, digest: str, indexes: Iterable[int], max_bytes: int) -> list[bytes]:
    """Return the JSON of the items at these indexes, or of the first few that together pass `max_bytes`."""
    files.check(digest)
    starts, lines = item_starts(files, digest), []
    with files.open(digest) as file:
        for index in indexes:
            if max_bytes < 0:
                break
            line = os.pread(file.fileno(), starts[index + 1] - starts[index], starts[index])
            lines.append(line.partition(b"\n")[0].removeprefix(codecs.BOM_UTF8).strip())
            max_bytes -= len(line)
    return lines


@functools.lru_cache(maxsize=4)  # results are read a page at a time, and a million items take 8 MB
def item_starts(files: FileStore, digest: str) -> "array[int]":
    """Return where each item of a checked file starts, and then the end of the file."""
    starts, offset = array("q"), 0
    with files.open(digest) as file:
        for line in file:
            if line.removeprefix(codecs.BOM_UTF8).strip():
                starts.append(offset)
            offset += len(line)
    starts.append(offset)
    return starts


def extract_items(files: FileStore, digest: str, path: str) -> str:
    """Copy one file of an archive into the store, and return its digest. The default is its only JSON Lines file."""
    files.check(digest)
    with files.begin() as incoming:
        for block in _read_member(files, digest, path):
            write_items(incoming, block)
        return incoming.finish()


def _read_member(files: FileStore, digest: str, path: str) -> Iterator[bytes]:
    try:
        with files.open(digest) as file, tarfile.open(fileobj=file) as tar:
            members = {member_name(member.name): member for member in tar if member.isfile()}
            likely = [name for name in members if name.endswith(".jsonl")] or list(members)
            name = member_name(path) or (likely[0] if len(likely) == 1 else "")
            if name not in members:
                held = ", ".join(list(members)[:10])
                raise InvalidInputError(f"items: name one JSON Lines file, as in job://ID/FILE. The files are: {held}.")
            source = tar.extractfile(members[name])
            assert source is not None
            block = source.read(MIB)
            # As JSON Lines, this would be a batch of one item.
            if name.endswith(".json") and _ONE_ARRAY.fullmatch(block.removeprefix(codecs.BOM_UTF8)):
                raise InvalidInputError(
                    f"items: {name} is one JSON array. JSON Lines has no outer array: {_ONE_A_LINE}."
                )
            while block:
                yield block
                block = source.read(MIB)
    except (tarfile.TarError, EOFError):
        raise InvalidInputError("items: a path was given, but the upload is not a tar archive.") from None


def write_items(incoming: IncomingFile, data: bytes) -> None:
    incoming.write(data)
    if incoming.size > MAX_BATCH_BYTES:
        raise _too_large()


def _too_large() -> TooLargeError:
    return TooLargeError(f"items: a batch's items may take {MAX_BATCH_BYTES // MIB} MiB in all. Split it.")
