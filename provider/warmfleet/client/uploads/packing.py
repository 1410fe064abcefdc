"""Choose the files of a folder or git repository, and make a tar archive of them."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

from pathspec import GitIgnoreSpec

from warmfleet.home import Home
from warmfleet.model.errors import SpecError
from warmfleet.model.spec import GitRepository
from warmfleet.system.archive import ArchiveError, pack

# These folders change when the user's files do not, and a changed upload replaces every replica.
_NEVER_SENT = frozenset({".git", "__pycache__"})
_GIT_SECONDS = 1800

# Patterns, and the relative path of the folder that they apply to.
_Rules = list[tuple[str, GitIgnoreSpec]]


def pack_path(path: Path, archive: IO[bytes], field: str, *, use_gitignore: bool = True) -> str:
    """Write a file or folder into an archive. Return the name in it of a single file, or "" for a folder."""
    try:
        if path.is_dir():
            pack(path, chosen_paths(path, use_gitignore=use_gitignore), archive, copy_linked_files=True)
            return ""
        if not path.is_file():
            raise SpecError(f"{field}: {path} is neither a file nor a folder.")
        real = path.resolve()
        pack(real.parent, [real.name], archive)
        return real.name
    except ArchiveError as error:
        raise SpecError(f"{field}: {error} A line in .skyignore leaves a path out.") from None
    except OSError as error:
        raise SpecError(
            f"{field}: cannot pack {error.filename or path}: {error.strerror or error}. "
            "A line in .skyignore leaves a path out."
        ) from None


def chosen_paths(root: Path, *, use_gitignore: bool = True) -> Iterator[str]:
    """Yield the relative paths that `.skyignore` does not exclude or, without that file, that no `.gitignore` does."""
    root = root.resolve()
    use_gitignore = use_gitignore and not (root / ".skyignore").is_file()
    state_folder = str(Home.locate().path.resolve())
    pending = [("", _read_rules(root / (".git/info/exclude" if use_gitignore else ".skyignore"), ""))]
    while pending:
        prefix, rules = pending.pop()
        if use_gitignore:
            rules = rules + _read_rules(root / prefix / ".gitignore", prefix)
        for entry in list(os.scandir(root / prefix)):
            is_folder = entry.is_dir(follow_symlinks=False)
            path = prefix + entry.name + "/" * is_folder
            # The state folder holds the controller's token and key.
            if entry.name in _NEVER_SENT or entry.path == state_folder or _is_ignored(path, rules):
                continue
            yield path.rstrip("/")
            if is_folder:
                pending.append((path, rules))


def pack_repository(repository: GitRepository, archive: IO[bytes], field: str) -> str:
    """Fetch a git repository with this machine's `git` and credentials, and pack it as `pack_path` does a folder."""
    with tempfile.TemporaryDirectory(prefix="warmfleet-") as folder:
        try:
            _check_out(repository, folder)
        except FileNotFoundError:
            raise SpecError(f"{field}: a git repository needs the `git` command on this machine. Install it.") from None
        except subprocess.SubprocessError as error:
            git_message = (getattr(error, "stderr", None) or b"it took too long").decode(errors="replace").strip()
            problem = f"{field}: cannot fetch {repository.ref or 'HEAD'} of {repository.url}. Git says: {git_message}"
            raise SpecError(_without_login(problem, repository.url)) from None
        return pack_path(Path(folder), archive, field, use_gitignore=False)


def _check_out(repository: GitRepository, folder: str) -> None:
    url = os.path.abspath(repository.url) if os.path.isdir(repository.url) else repository.url
    count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    environment = {
        **{
            name: value
            for name, value in os.environ.items()
            if name not in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
        },
        "GIT_TERMINAL_PROMPT": "0",
        # The address may hold a token, so it stays off the command line.
        "GIT_CONFIG_COUNT": str(count + 1),
        f"GIT_CONFIG_KEY_{count}": "remote.origin.url",
        f"GIT_CONFIG_VALUE_{count}": url,
    }

    def git(*arguments: str, **variables: str) -> str:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            env={**environment, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=_GIT_SECONDS,
        )
        return done.stdout.decode(errors="replace").strip()

    git("init", "--quiet")
    try:
        git("fetch", "--quiet", "--depth=1", "--", "origin", repository.ref or "HEAD")
        commit = "FETCH_HEAD"
    except subprocess.CalledProcessError as refusal:
        # A server resolves no shortened commit id.
        try:
            git("fetch", "--quiet", "--tags", "--", "origin", "+refs/heads/*:refs/remotes/origin/*")
            commit = git("rev-parse", "--verify", "--end-of-options", f"{repository.ref or 'HEAD'}^{{commit}}")
        except subprocess.CalledProcessError:
            raise refusal from None
    git("checkout", "--quiet", "--detach", commit)
    if os.path.exists(os.path.join(folder, ".gitmodules")):
        git("submodule", "--quiet", "init")
        # A submodule has an origin of its own.
        git("submodule", "--quiet", "update", "--init", "--recursive", GIT_CONFIG_COUNT=str(count))


def _without_login(text: str, url: str) -> str:
    """Return the text without the user and password that the URL may hold."""
    try:
        login = urlsplit(url).netloc.rpartition("@")[0]
    except ValueError:
        return text.replace(url, "the repository")
    return text.replace(f"{login}@", "") if login else text


def _read_rules(file: Path, prefix: str) -> _Rules:
    if not os.path.isfile(file):
        return []
    lines = file.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
    try:
        return [(prefix, GitIgnoreSpec.from_lines(lines))]
    except ValueError as error:
        raise SpecError(f"{file} has a pattern that cannot be read: {error}. Correct or remove that line.") from None


def _is_ignored(path: str, rules: _Rules) -> bool:
    """Return whether a path is excluded. The nearest ignore file with a matching pattern decides."""
    for prefix, patterns in reversed(rules):
        verdict = patterns.check_file(path.removeprefix(prefix)).include
        if verdict is not None:
            return verdict
    return False
