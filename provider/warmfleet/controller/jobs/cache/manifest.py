"""A cached batch's manifest: a file of the store that says of each item what it is, and whose result it reuses.

One file takes the place of a job for each reused item, which is what makes a hit cheap. Every call here blocks.
"""

import re
import struct
from collections.abc import Iterable
from typing import NamedTuple

from warmfleet.controller.jobs.cache.contents import DIGEST_BYTES
from warmfleet.model.records import BatchRecord
from warmfleet.store.files import FileStore

_LINE = struct.Struct(f"<{DIGEST_BYTES}sqi")
_REUSED = re.compile(b"\x01+")


class ManifestLine(NamedTuple):
    digest: bytes  # of the item
    job_id: int  # whose result it reuses, or 0
    position: int  # as in `CacheEntryRecord`


def write_manifest(files: FileStore, lines: Iterable[tuple[bytes, int, int]]) -> str:
    with files.begin() as incoming:
        incoming.write(b"".join(_LINE.pack(*line) for line in lines))
        return incoming.finish()


def read_manifest(files: FileStore, batch: BatchRecord, items: range) -> list[ManifestLine]:
    assert batch.manifest is not None
    data = files.read_span(batch.manifest, (items.start * _LINE.size, items.stop * _LINE.size), None)
    return list(map(ManifestLine._make, _LINE.iter_unpack(data)))


def reused_parts(files: FileStore, batch: BatchRecord) -> tuple[set[int], dict[int, list[tuple[int, int]]]]:
    """Return the chunks whose items are all reused, and the ranges of the reused items in each of the other chunks."""
    assert batch.manifest is not None
    flags = bytes(job_id != 0 for _, job_id, _ in _LINE.iter_unpack(b"".join(files.read(batch.manifest))))
    whole, parts = set(), {}
    for chunk in range(batch.chunks):
        items = batch.items_of(chunk)
        if 0 not in flags[items.start : items.stop]:
            whole.add(chunk)
        elif ranges := [found.span() for found in _REUSED.finditer(flags, items.start, items.stop)]:
            parts[chunk] = ranges
    return whole, parts
