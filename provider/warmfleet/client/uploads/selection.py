"""Choose which files of a folder are sent: those that git would list, unless a `.skyignore` decides."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from warmfleet.client.uploads.git import GitError, git
from warmfleet.client.uploads.ignore_rules import IgnoreRules
from warmfleet.home import Home

logger = logging.getLogger(__name__)

# These folders change when the user's files do not, and a changed upload replaces every replica.
_NEVER_SENT = frozenset({".git", "__pycache__"})

# The rules of each ignore file, outermost first, with the depth of the folder that they apply to.
_Rules = list[tuple[int, IgnoreRules]]


def chosen_paths(root: Path, *, use_gitignore: bool = True, is_data: bool = False) -> list[str]:
    """Return the relative paths of the files, links and folders to send.

    :param is_data: the folder may be named for the very files that its repository ignores, such as `data/*` or `*.pt`.
        Rules from outside the folder then leave out only what is hidden, such as `.env`.
    """
    root = root.resolve()
    # The state folder holds the controller's token and key.
    chooser = _Chooser(Home.locate().path.resolve())
    if (root / ".skyignore").is_file():
        paths = chooser.by_rules(root, [(len(root.parts), IgnoreRules((root / ".skyignore").read_bytes()))])
    elif not use_gitignore:
        paths = chooser.by_rules(root, [])
    elif top := next((folder for folder in (root, *root.parents) if _is_repository(folder)), None):
        paths = chooser.in_repository(root, top, [])
        if is_data and root != top:
            by_own_rules = chooser.by_rules(root, [], nested=True)
            paths = iter({*paths, *(path for path in by_own_rules if not _is_hidden(path, root))})
    else:
        paths = chooser.by_rules(root, [], nested=True)
    return ["/".join(path.parts[len(root.parts) :]) for path in paths]


class _Chooser:
    def __init__(self, state_folder: Path) -> None:
        self._state_folder = state_folder

    def by_rules(self, root: Path, outer: _Rules, *, nested: bool = False) -> Iterator[Path]:
        """Yield what the rules leave. With `nested`, each folder's `.gitignore` and each repository count too."""
        pending = [(root, outer)]
        while pending:
            folder, rules = pending.pop()
            if nested:
                rules = rules + _read_rules(folder / ".gitignore", folder)
            for entry in list(os.scandir(folder)):
                path, is_folder = folder / entry.name, entry.is_dir(follow_symlinks=False)
                if self._is_left_out(path, is_folder, rules):
                    continue
                yield path
                if is_folder and nested and _is_repository(path):
                    yield from self.in_repository(path, path, rules)
                elif is_folder:
                    pending.append((path, rules))

    def in_repository(self, root: Path, top: Path, outer: _Rules) -> Iterator[Path]:
        """Yield what git lists under `root`, in the repository whose top folder is `top`, less what `outer` ignores."""
        try:
            names = git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")[:-1]
            # To name a folder that the repository ignores, such as `build`, is to ask for its content.
            ignored_whole = not names and root != top and _ignored_by_git(root, [root])
            paths = self.by_rules(root, outer, nested=True) if ignored_whole else self._listed(root, names, outer)
            yield from list(paths)
        except GitError as error:
            logger.warning("Only .gitignore files choose what is sent from %s, committed or not. %s", root, error)
            yield from self.by_rules(root, outer + _rules_above(root, top), nested=True)

    def _listed(self, root: Path, names: list[str], outer: _Rules) -> Iterator[Path]:
        """Yield the listed paths that exist, the content of repositories among them, and the folders."""
        folders, refused = {root}, set()
        for name in names:
            path = root
            *parents, last = name.rstrip("/").split("/")
            for parent in parents:
                path /= parent
                if path not in folders:
                    # Git also lists what is committed under a folder that has since been removed or become a link.
                    if path in refused or not _is_folder(path) or self._is_left_out(path, True, outer):
                        refused.add(path)
                        break
                    folders.add(path)
                    yield path
            else:
                path /= last
                if os.path.lexists(path) and not self._is_left_out(path, is_folder := _is_folder(path), outer):
                    yield path
                    if is_folder and _is_repository(path):
                        refused.add(path)
                        yield from self.in_repository(path, path, outer)
        yield from self._folders_without_files(root, folders, folders | refused, outer)

    def _folders_without_files(self, root: Path, level: set[Path], known: set[Path], outer: _Rules) -> Iterator[Path]:
        """Yield the folders that git neither lists nor ignores. A script may count on an empty `logs/`."""
        while level:
            found = [
                Path(each) for folder in level for each in os.scandir(folder) if each.is_dir(follow_symlinks=False)
            ]
            found = [path for path in found if path not in known and not self._is_left_out(path, True, outer)]
            level = set(found) - _ignored_by_git(root, found)
            yield from level

    def _is_left_out(self, path: Path, is_folder: bool, rules: _Rules) -> bool:
        return path.name in _NEVER_SENT or path == self._state_folder or _is_ignored(path, is_folder, rules)


def _is_hidden(path: Path, root: Path) -> bool:
    return any(name.startswith(".") for name in path.parts[len(root.parts) :])


def _is_repository(folder: Path) -> bool:
    return os.path.isfile(folder / ".git") or os.path.lexists(folder / ".git/HEAD")


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _ignored_by_git(root: Path, paths: list[Path]) -> set[Path]:
    """Return the paths that git's rules ignore, whatever is committed."""
    asked = "".join(f"{path}\0" for path in paths)
    answer = git(root, "check-ignore", "-z", "--stdin", "--no-index", stdin=asked, ok=1) if paths else ""
    return set(map(Path, answer.split("\0")[:-1]))


def _rules_above(root: Path, top: Path) -> _Rules:
    """Return the rules that a repository has for `root` outside that folder, or none if they ignore `root` itself."""
    rules, folder = _read_rules(top / ".git/info/exclude", top), top
    for name in root.relative_to(top).parts:
        rules += _read_rules(folder / ".gitignore", folder)
        folder /= name
        if _is_ignored(folder, True, rules):
            return []
    return rules


def _read_rules(file: Path, folder: Path) -> _Rules:
    # Git does not follow a link here either.
    return [(len(folder.parts), IgnoreRules(file.read_bytes()))] if file.is_file() and not file.is_symlink() else []


def _is_ignored(path: Path, is_folder: bool, rules: _Rules) -> bool:
    """Return whether a path is excluded. The nearest ignore file with a matching pattern decides."""
    names = [os.fsencode(name) for name in path.parts] if rules else []
    verdicts = (each.verdict(names[depth:], is_folder) for depth, each in reversed(rules))
    return next((verdict for verdict in verdicts if verdict is not None), False)
