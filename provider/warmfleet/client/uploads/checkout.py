"""Make a checkout of a git repository in which git works, and that has the same bytes each time.

A changed upload replaces every replica. So `.git` keeps nothing of when or how it was fetched, and no login.
"""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from warmfleet.client.uploads.git import GitError, git
from warmfleet.model.spec import GitRepository
from warmfleet.system.archive import walk
from warmfleet.system.removal import remove

_FIRST_DEPTH = 50
_FETCHED = "refs/fetched"
_KEPT_IN_GIT_FOLDER = {"HEAD", "config", "modules", "objects", "packed-refs", "refs", "reftable", "shallow"}


def check_out(repository: GitRepository, folder: Path) -> None:
    """Fetch the repository into an empty folder, or raise `GitError`."""
    url = os.path.abspath(repository.url) if os.path.isdir(repository.url) else repository.url
    origin, ref = {"remote.origin.url": url}, repository.ref or "HEAD"
    git(folder, "init", "--quiet", "--template=")
    listing = git(folder, "ls-remote", "--symref", "--", "origin", "HEAD", ref, "refs/tags/*", config=origin)
    advertised = {name: value for value, _, name in (line.partition("\t") for line in reversed(listing.splitlines()))}
    commit = _fetch(folder, origin, ref, _tagged_commits(advertised))
    git(folder, "checkout", "--quiet", "--detach", commit)
    if (folder / ".gitmodules").exists():
        git(folder, "submodule", "--quiet", "init", config=origin)
        # A submodule has an origin of its own.
        git(folder, "submodule", "--quiet", "update", "--init", "--recursive")
    git(folder, "remote", "add", "--", "origin", url)
    submodules = git(folder, "submodule", "--quiet", "foreach", "--recursive", "pwd").splitlines()
    for submodule in map(Path, submodules):
        (_git_folder(submodule) / "shallow").write_text(git(submodule, "rev-parse", "HEAD"))
        _normalize(submodule, url, None)
    _normalize(folder, url, _branch(ref, advertised))


def git_files(folder: Path, sent: Collection[str]) -> Iterator[str]:
    """Yield the paths that make a checkout a repository. Git is told not to miss the files that are not `sent`."""
    names = git(folder, "ls-files", "-z").split("\0")[:-1]
    if unsent := "".join(f"{name}\0" for name in names if name not in sent):
        git(folder, "update-index", "--skip-worktree", "-z", "--stdin", stdin=unsent)
    yield from (".git", *(f".git/{path}" for path in walk(folder / ".git")))
    yield from (f"{path}/.git" for path in sent if os.path.isfile(folder / path / ".git"))


def without_login(text: str, url: str) -> str:
    """Return the text without the user and password that the URL may hold."""
    try:
        login = urlsplit(url).netloc.rpartition("@")[0]
    except ValueError:
        return text.replace(url, "the repository")
    return text.replace(f"{login}@", "") if login else text


def _fetch(folder: Path, origin: dict[str, str], ref: str, tags: dict[str, str]) -> str:
    """Fetch recent history, back to a tag if there is one, since versions are derived from it. Return the commit."""

    def fetch(option: str, *refspecs: str) -> None:
        wanted = "".join(f"{each}\n" for each in refspecs or [f"+{ref}:{_FETCHED}"])
        git(folder, "fetch", "--quiet", "--no-tags", option, "--stdin", "origin", stdin=wanted, config=origin)

    depth = _FIRST_DEPTH
    try:
        fetch(f"--depth={depth}")
    except GitError as refusal:
        # A server resolves no shortened commit id.
        try:
            fetch("--force", "refs/heads/*:refs/remotes/origin/*", "refs/tags/*:refs/tags/*")
            return git(folder, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").strip()
        except GitError:
            raise refusal from None
    while True:
        history = set(git(folder, "rev-list", _FETCHED).split())
        if found := [f"{tag}:{tag}" for tag, commit in tags.items() if commit in history]:
            fetch("--force", *found)
        if found or not tags or len(history) < depth:
            return _FETCHED
        depth *= 8
        fetch(f"--depth={depth}")


def _tagged_commits(advertised: dict[str, str]) -> dict[str, str]:
    """Return the commit of each tag. An annotated tag is listed twice, and with its commit under `NAME^{}`."""
    tags = (name for name in advertised if name.startswith("refs/tags/") and not name.endswith("^{}"))
    return {tag: advertised.get(f"{tag}^{{}}", advertised[tag]) for tag in tags}


def _branch(ref: str, advertised: dict[str, str]) -> str | None:
    """Return the full name of the branch that a ref stands for, or None if it is a tag or a commit."""
    name = advertised.get("HEAD", "").removeprefix("ref: ") if ref == "HEAD" else f"refs/heads/{ref}"
    known = ref == "HEAD" or (name in advertised and f"refs/tags/{ref}" not in advertised)
    return name if known and name.startswith("refs/heads/") else None


def _normalize(folder: Path, url: str, branch: str | None) -> None:
    """Leave only what follows from the commit and the tags in its history."""
    git_folder, commit = _git_folder(folder), git(folder, "rev-parse", "HEAD").strip()
    git(folder, "update-ref", "--no-deref", "HEAD", commit)
    # Not `--merged`, which misses tags where the dates of commits are out of order.
    history = set(git(folder, "rev-list", "HEAD").split())
    listing = git(folder, "for-each-ref", "--format=%(refname) %(objectname) %(*objectname)").splitlines()
    refs = {ref for ref, *ids in map(str.split, listing) if not (ref.startswith("refs/tags/") and ids[-1] in history)}
    symbolic = {ref for ref in refs if ref.endswith("/HEAD")}
    for group in (symbolic, refs - symbolic):
        git(folder, "update-ref", "--no-deref", "--stdin", stdin="".join(f"delete {ref}\n" for ref in group))
    if branch is not None:
        git(folder, "update-ref", branch, commit)
        git(folder, "symbolic-ref", "HEAD", branch)
    for entry in git_folder.iterdir():
        if entry.name not in _KEPT_IN_GIT_FOLDER:
            remove(str(entry))
    # An index that is read from the commit holds no times or inode numbers.
    git(folder, "read-tree", "HEAD")
    git(folder, "pack-refs", "--all")
    # How the server packed the objects varies, and so does the work of several threads.
    git(folder, "repack", "-adFnq", config={"pack.threads": "1"})
    git(folder, "prune")
    config = git_folder / "config"
    if not url.startswith("ssh://"):  # where the user's name is no secret, and is needed
        config.write_text(without_login(config.read_text(), url))


def _git_folder(folder: Path) -> Path:
    return Path(git(folder, "rev-parse", "--absolute-git-dir").removesuffix("\n"))
