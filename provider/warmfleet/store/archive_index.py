"""Where each entry of a stored tar archive lies, so that one path can be sent without the rest."""

import posixpath
import tarfile
import zlib
from bisect import bisect_left
from collections.abc import Iterator
from typing import IO, NamedTuple

from warmfleet.model.limits import MIB

END_OF_ARCHIVE = bytes(2 * tarfile.BLOCKSIZE)


class Entry(NamedTuple):
    """The bytes of one entry, from its first header to the end of its padding."""

    start: int
    end: int
    checksum: int  # CRC-32
    link: str | None  # the name of the entry that a link leads to


class ArchiveIndex:
    """The entries of a tar archive. Reading them blocks, and raises `tarfile.TarError` unless it is a plain tar."""

    def __init__(self, file: IO[bytes]) -> None:
        self._entries = dict(_read_entries(file))
        self.names = sorted(self._entries)

    def select(self, path: str) -> list[Entry]:
        """Return the entries at and under `path`, with those that their links lead to, in the archive's order."""
        # "0" is the character that follows "/".
        below = self.names[bisect_left(self.names, f"{path}/") : bisect_left(self.names, f"{path}0")]
        pending, chosen = [path, *below], {}
        while pending:
            name = pending.pop()
            if name not in chosen and (entry := self._entries.get(name)):
                chosen[name] = entry
                if entry.link is not None:
                    pending.append(entry.link)
        return sorted(chosen.values())


def member_name(path: str) -> str:
    """Return a path inside an archive in its one normal spelling."""
    return posixpath.normpath(f"/{path}").lstrip("/")


def _read_entries(file: IO[bytes]) -> Iterator[tuple[str, Entry]]:
    with tarfile.open(fileobj=file, mode="r:", encoding="utf-8") as archive:
        while member := archive.next():
            # It would otherwise keep every header, at a kilobyte each.
            archive.members.clear()  # type: ignore[attr-defined]
            name, start, end = member_name(member.name), member.offset, archive.offset
            folder = posixpath.dirname(name) if member.issym() else ""
            link = member_name(f"{folder}/{member.linkname}") if member.linkname else None
            checksum = 0
            file.seek(start)
            for position in range(start, end, MIB):
                checksum = zlib.crc32(file.read(min(MIB, end - position)), checksum)
            yield name, Entry(start, end, checksum, link)
