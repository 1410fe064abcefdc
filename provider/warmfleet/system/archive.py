"""Pack workdirs, mounts and outputs into reproducible tar archives, and unpack such archives safely."""

from __future__ import annotations

import os
import shutil
import stat
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

_BLOCK_BYTES = 1024**2


class ArchiveError(Exception):
    """An archive cannot be made or opened. The message names the entry and what is wrong with it."""


def walk(root: str | os.PathLike[str]) -> Iterator[str]:
    """Yield the relative path of everything under `root`. Links are listed, not followed."""

    def refuse(error: OSError) -> None:
        raise error

    for folder, folders, files in os.walk(root, onerror=refuse):
        for name in folders + files:
            yield os.path.relpath(os.path.join(folder, name), root)


def pack(
    root: str | os.PathLike[str],
    relative_paths: Iterable[str | os.PathLike[str]],
    fileobj: IO[bytes],
    *,
    copy_linked_files: bool = False,
) -> None:
    """Write an archive of exactly these paths. Naming a folder does not add its content.

    Sockets, pipes and devices are left out. A link that leads out of `root` is refused, unless it leads to a file and
    `copy_linked_files` is set.
    """
    base = Path(os.path.realpath(root))
    options: dict[str, Any] = {"format": tarfile.PAX_FORMAT, "encoding": "utf-8", "copybufsize": _BLOCK_BYTES}
    with tarfile.TarFile(fileobj=fileobj, mode="w", **options) as archive:
        for parts in sorted({_parts(os.fspath(path)) for path in relative_paths} - {()}):
            source, entry = base.joinpath(*parts), tarfile.TarInfo("/".join(parts))
            status = source.lstat()
            if stat.S_ISLNK(status.st_mode):
                target = Path(os.path.realpath(source))
                if target.is_relative_to(base):
                    entry.type, entry.mode = tarfile.SYMTYPE, 0o777
                    entry.linkname = _portable_link(source, target, depth=len(parts) - 1)
                    archive.addfile(entry)
                    continue
                if not (copy_linked_files and target.is_file()):
                    raise ArchiveError(
                        f"{source} is a link to {target}, which is outside {base}. "
                        "Copy what it points to into the folder, or leave the link out."
                    )
                status = target.stat()
            entry.mode = status.st_mode & 0o777
            if stat.S_ISDIR(status.st_mode):
                entry.type = tarfile.DIRTYPE
                archive.addfile(entry)
            elif stat.S_ISREG(status.st_mode):
                entry.size = status.st_size
                with source.open("rb") as content:
                    archive.addfile(entry, content)


def _portable_link(link: Path, target: Path, depth: int) -> str:
    """Return the link's own text, or a relative path if that text depends on where the root is."""
    text = os.readlink(link)
    if os.path.isabs(text) or os.path.normpath(text).split("/").count("..") > depth:
        return os.path.relpath(target, link.parent)
    return text


def unpack(archive: str | os.PathLike[str] | IO[bytes], dest: str | os.PathLike[str], path: str = "") -> None:
    """Extract a plain or gzipped archive, or only `path` in it, as `dest`. If `path` names a file, so does `dest`.

    Nothing is written outside `dest`, and no link is left that leads out of it.
    """
    try:
        with (
            tarfile.open(archive, encoding="utf-8")
            if isinstance(archive, (str, os.PathLike))
            else tarfile.open(fileobj=archive, encoding="utf-8")
        ) as opened:
            _extract(opened, Path(dest), path)
    except (tarfile.TarError, zlib.error, EOFError) as error:
        raise ArchiveError(f"The archive is damaged, or is not a tar file: {error}") from None
    except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
        raise ArchiveError(f"A file and a folder would both be at {error.filename}.") from None


def _extract(archive: tarfile.TarFile, dest: Path, path: str) -> None:
    prefix = _parts(path)
    entries = {_parts(entry.name): entry for entry in archive}
    chosen = {parts[len(prefix) :]: entry for parts, entry in entries.items() if parts[: len(prefix)] == prefix}
    if prefix and not chosen:
        present = ", ".join(sorted({parts[0] for parts in entries if parts})[:20]) or "nothing"
        raise ArchiveError(f"There is no {path!r} among the files. At their top level they hold: {present}.")
    if prefix and () in chosen and not chosen[()].isdir():
        dest.parent.mkdir(parents=True, exist_ok=True)
        _write_file(archive, chosen[()], dest)
        return

    dest.mkdir(parents=True, exist_ok=True)
    base = Path(os.path.realpath(dest))
    chosen.pop((), None)
    for parts, entry in chosen.items():
        parents = (chosen.get(parts[:depth]) for depth in range(1, len(parts)))
        if any(parent and not parent.isdir() for parent in parents):
            raise ArchiveError(f"The archive's entry {entry.name!r} lies under a file or link.")
    links = []
    try:
        for parts, entry in chosen.items():
            target = base.joinpath(*parts)
            folder = target if entry.isdir() else target.parent
            if not _inside(folder, base):
                raise ArchiveError(f"The archive's entry {entry.name!r} would be written outside its folder.")
            folder.mkdir(parents=True, exist_ok=True)
            if entry.isdir():
                # Its owner must be able to fill it now and remove it later.
                target.chmod(entry.mode & 0o777 | 0o700)
            elif entry.issym() and _inside(folder / entry.linkname, base):
                target.unlink(missing_ok=True)
                target.symlink_to(entry.linkname)
                links.append(target)
            else:
                _write_file(archive, entry, target)
    finally:
        # A later link can change where an earlier one leads.
        escaping = [link for link in links if not _inside(link, base)]
        for link in escaping:
            link.unlink(missing_ok=True)
    if escaping:
        raise ArchiveError(f"The archive's link {str(escaping[0].relative_to(base))!r} leads outside its folder.")


def _write_file(archive: tarfile.TarFile, entry: tarfile.TarInfo, target: Path) -> None:
    """Extract one file. A link to a file elsewhere in the archive becomes a copy of it."""
    try:
        content = archive.extractfile(entry)
    except (KeyError, RecursionError):
        content = None
    if content is None:
        problem = "is a link that leads outside its folder" if entry.linkname else "is not a file, folder or link"
        raise ArchiveError(f"The archive's entry {entry.name!r} {problem}.")
    # Replaced, not overwritten: what is there may be a link.
    target.unlink(missing_ok=True)
    with content, target.open("xb") as file:
        shutil.copyfileobj(content, file, _BLOCK_BYTES)
    target.chmod(entry.mode & (0o755 if entry.issym() else 0o777))


def _inside(path: Path, base: Path) -> bool:
    """Return whether `path` leads to a place under `base`. A path that cannot be followed to its end does not."""
    resolved = Path(os.path.realpath(path))
    try:
        # `realpath` gives up in silence on a loop or on a path that grows too long, so the kernel must agree with it.
        return resolved.is_relative_to(base) and os.path.samestat(path.stat(), resolved.lstat())
    except (FileNotFoundError, NotADirectoryError):
        return not os.path.exists(path)
    except OSError:
        return False


def _parts(name: str) -> tuple[str, ...]:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or "\0" in name:
        raise ArchiveError(f"The path {name!r} leads outside its folder.")
    return path.parts
