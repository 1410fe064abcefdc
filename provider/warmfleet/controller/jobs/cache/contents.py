"""Digests of files, values and items by what they hold, whichever job or archive holds them. Every call here blocks."""

import codecs
import functools
import hashlib
import json
import posixpath
import stat
import tarfile
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import IO, Any

from pydantic_core import from_json

from warmfleet.model.limits import MIB
from warmfleet.model.spec import Upload
from warmfleet.runtime.values.nodes import FOLDER, TAG, references_in
from warmfleet.store.archive_index import member_name
from warmfleet.store.files import FileStore, LostFileError

DIGEST_BYTES = 16
_REMEMBERED_ARCHIVES = 16
_TAG = TAG.encode()


def digest_of(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:DIGEST_BYTES]


class Contents:
    """Reads the files of one submission."""

    def __init__(self, files: FileStore) -> None:
        self._files = files
        self._members = functools.lru_cache(_REMEMBERED_ARCHIVES)(self._read_members)

    def of_upload(self, upload: Upload) -> str:
        if not upload.path:
            return upload.digest
        return f"{self._of_path(upload.digest, upload.path)}/{posixpath.basename(upload.path)}"

    def replace_references(self, data: Any) -> None:
        """Change each reference in encoded data, so that it says what its value holds instead of where it is."""
        for reference in references_in(data):
            digest, path = reference.pop("digest", ""), reference.pop("path", "")
            reference.pop("job", None)
            # A function sees the name of a `Path`. Any other value's name is only a serial number.
            name = posixpath.basename(path) if reference.get("format") == "path" else posixpath.splitext(path)[1]
            reference["content"] = [self._of_path(digest, path), name]

    def of_items(self, digest: str, *, encoded: bool) -> Iterator[bytes]:
        """Yield a digest for each item of a JSON Lines file."""
        with self._files.open(digest) as file:
            for line in file:
                text = line.removeprefix(codecs.BOM_UTF8).strip()
                # Any other item means the same whether or not its batch is encoded.
                if encoded and (_TAG in text or b"\\u00" in text):
                    item = from_json(text)
                    self.replace_references(item)
                    yield digest_of(b"encoded " + json.dumps(item).encode())
                elif text:
                    yield digest_of(text)

    def find_words(self, digests: Iterable[str], words: Iterable[str]) -> set[str]:
        """Return those of the words that stand anywhere in these archives."""
        wanted = {word: word.encode() for word in words}
        found: set[str] = set()
        overlap = max(map(len, wanted))
        for digest in digests:
            tail = b""
            for block in self._files.read(digest):
                text = tail + block
                found.update(word for word, spelling in wanted.items() if spelling in text)
                tail = text[-overlap:]
        return found

    def _of_path(self, digest: str, path: str) -> str:
        """Return a digest of one file or folder of an archive. If in doubt, the whole archive stands for it."""
        path, (names, members) = member_name(path), self._members(digest)
        # "0" is the character that follows "/".
        below = names[bisect_left(names, f"{path}/") : bisect_left(names, f"{path}0")]
        entries = [(name.removeprefix(path), members[name]) for name in (path, *below) if name in members]
        if not entries or any(content is None for _, content in entries):
            return f"{digest}/{path}"
        return digest_of(json.dumps(entries).encode()).hex()

    def _read_members(self, digest: str) -> tuple[list[str], dict[str, str | None]]:
        """Return the sorted names in an archive, and what each holds. That is None for a link."""
        members: dict[str, str | None] = {}
        try:
            with self._files.open(digest) as file, tarfile.open(fileobj=file, mode="r:", encoding="utf-8") as archive:
                for member in archive:
                    content = "folder" if member.isdir() else None
                    if member.isfile():
                        content = f"{member.mode & stat.S_IXUSR} {_hash(archive.extractfile(member))}"
                    members[member_name(member.name)] = content
        except (LostFileError, tarfile.TarError):
            members = {}
        return sorted(members), members


def _hash(file: IO[bytes] | None) -> str:
    hashed = hashlib.sha256()
    while file and (block := file.read(MIB)):
        hashed.update(block)
    return hashed.hexdigest()


def is_present(files: FileStore, digest: str) -> bool:
    try:
        files.keep(digest)
    except LostFileError:
        return False
    return True


def holds_only_values(files: FileStore, digest: str) -> bool:
    """Tell whether a job's outputs are there, and are nothing but the stored values of its result."""
    try:
        with files.open(digest) as file, tarfile.open(fileobj=file, mode="r:", encoding="utf-8") as archive:
            return all(member_name(member.name).partition("/")[0] == FOLDER for member in archive)
    except (LostFileError, tarfile.TarError):
        return False
