"""Narrows a failed chunk down to its bad items, by running each half of it as a job of its own."""

import codecs
import zlib
from collections.abc import Iterable

from warmfleet.controller.state.entities import Job
from warmfleet.model.records import JobRecord
from warmfleet.model.statuses import JobStatus
from warmfleet.store.files import FileStore

Part = tuple[int, int]  # the index of the first item, and the index after the last


def may_be_split(child: Job) -> bool:
    """Tell whether a job may have failed through one of its items. Fewer would not help a loader, a setup or a pool."""
    if child.status is not JobStatus.FAILED or not child.history or child.history[-1].failed_loading:
        return False
    # An item may bring its worker down, but then it runs again only if the spec allows that.
    return child.history[-1].outcome not in ("lost", "stopped") or child.definition.rules.recovers


def halves(items: range) -> tuple[Part, Part]:
    middle = items[len(items) // 2]
    return (items.start, middle), (middle, items.stop)


def gaps(items: range, done: Iterable[Part]) -> tuple[Part, ...]:
    """Return the parts of a chunk that are not done."""
    found, start = [], items.start
    for first, end in [*sorted(done), (items.stop, items.stop)]:
        if start < first:
            found.append((start, first))
        start = max(start, end)
    return tuple(found)


def narrow(files: FileStore, digest: str, child: JobRecord, chunk: range, part: Part) -> None:
    """Make a job that was made for a whole chunk run only a part of it."""
    assert child.span is not None
    data = files.read_span(digest, child.span, child.span_checksum)
    starts, offset = [], 0
    for line in data.split(b"\n"):
        if line.removeprefix(codecs.BOM_UTF8).strip():
            starts.append(offset)
        offset += len(line) + 1
    start, end = ([*starts, len(data)][index - chunk.start] for index in part)
    child.part = part
    child.span, child.span_checksum = (child.span[0] + start, child.span[0] + end), zlib.crc32(data[start:end])
