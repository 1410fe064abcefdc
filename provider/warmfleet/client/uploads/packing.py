"""Make a tar archive of a file, a folder or a git repository."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from warmfleet.client.uploads.checkout import check_out, git_files, without_login
from warmfleet.client.uploads.git import GitError
from warmfleet.client.uploads.selection import chosen_paths
from warmfleet.model.errors import SpecError
from warmfleet.model.spec import GitRepository
from warmfleet.system.archive import ArchiveError, pack


def pack_path(path: Path, archive: IO[bytes], field: str, *, use_gitignore: bool = True, is_data: bool = False) -> str:
    """Write a file or folder into an archive. Return the name in it of a single file, or "" for a folder."""
    with _explaining_errors(field, path):
        if path.is_dir():
            chosen = chosen_paths(path, use_gitignore=use_gitignore, is_data=is_data)
            if not _has_file(path, chosen) and _has_file(path, chosen_paths(path, use_gitignore=False)):
                raise SpecError(
                    f"{field}: git's rules ignore every file in {path}, so none would be sent. "
                    "To send them all, put an empty .skyignore in that folder."
                )
            pack(path, chosen, archive, copy_linked_files=True)
            return ""
        if not path.is_file():
            raise SpecError(f"{field}: {path} is neither a file nor a folder.")
        real = path.resolve()
        pack(real.parent, [real.name], archive)
        return real.name


def pack_repository(repository: GitRepository, archive: IO[bytes], field: str) -> str:
    """Fetch a git repository with this machine's `git` and credentials, and pack the checkout with its `.git`."""
    with tempfile.TemporaryDirectory(prefix="warmfleet-") as name, _explaining_errors(field, folder := Path(name)):
        try:
            check_out(repository, folder)
            chosen = set(chosen_paths(folder, use_gitignore=False))
            pack(folder, [*chosen, *git_files(folder, chosen)], archive, copy_linked_files=True)
        except GitError as error:
            problem = f"{field}: cannot fetch {repository.ref or 'HEAD'} of {repository.url}. {error}"
            raise SpecError(without_login(problem, repository.url)) from None
    return ""


def _has_file(root: Path, paths: list[str]) -> bool:
    return any(os.path.isfile(root / path) for path in paths)


@contextlib.contextmanager
def _explaining_errors(field: str, path: Path) -> Iterator[None]:
    try:
        yield
    except ArchiveError as error:
        raise SpecError(f"{field}: {error} A line in .skyignore leaves a path out.") from None
    except OSError as error:
        raise SpecError(
            f"{field}: cannot pack {error.filename or path}: {error.strerror or error}. "
            "A line in .skyignore leaves a path out."
        ) from None
