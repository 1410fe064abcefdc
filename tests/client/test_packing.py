import io
import os
import subprocess
import tarfile

import pytest

from warmfleet.client.uploads.packing import pack_path, pack_repository
from warmfleet.client.uploads.selection import chosen_paths
from warmfleet.client.uploads.uploader import locate
from warmfleet.home import Home
from warmfleet.model.errors import SpecError
from warmfleet.model.spec import GitRepository, LocalPath
from warmfleet.system.archive import unpack


def make(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def files_chosen(root):
    return {path for path in chosen_paths(root) if (root / path).is_file()}


def packed(pack, source):
    archive = io.BytesIO()
    inner_path = pack(source, archive, "workdir")
    archive.seek(0)
    with tarfile.open(fileobj=archive) as opened:
        return inner_path, {entry.name: opened.extractfile(entry).read().decode() for entry in opened if entry.isfile()}


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


def test_skyignore_takes_the_place_of_gitignore(tmp_path):
    make(tmp_path, {".skyignore": "\ufeffdata/\n.*ignore\n", ".gitignore": "*.bin", "model.bin": "", "data/big": ""})
    assert files_chosen(tmp_path) == {"model.bin"}


def test_the_state_folder_and_caches_are_never_sent(tmp_path):
    make(Home.locate().path, {"token": "secret"})
    make(tmp_path, {"a.py": "", "__pycache__/a.pyc": "", ".git/HEAD": ""})
    assert Home.locate().path.parent == tmp_path
    assert files_chosen(tmp_path) == {"a.py"}


def test_a_single_file_is_named_in_its_archive_even_through_a_link(tmp_path):
    make(tmp_path, {"far/model.txt": "weights", "far/other": ""})
    (tmp_path / "link").symlink_to("far/model.txt")
    assert packed(pack_path, tmp_path / "link") == ("model.txt", {"model.txt": "weights"})


def test_a_link_to_a_folder_outside_is_refused_with_the_fix(tmp_path):
    make(tmp_path, {"work/a": "", "elsewhere/b": ""})
    (tmp_path / "work/data").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(SpecError, match=r"workdir: .*work/data is a link.*\.skyignore"):
        packed(pack_path, tmp_path / "work")


def test_a_pipe_is_refused_rather_than_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(SpecError, match="neither a file nor a folder"):
        packed(pack_path, tmp_path / "pipe")


def test_a_path_is_tried_beside_the_spec_and_then_in_the_current_folder(tmp_path, monkeypatch):
    make(tmp_path, {"specs/both": "", "both": "", "here": ""})
    monkeypatch.chdir(tmp_path)

    def find(path):
        return locate(LocalPath(path=path, spec_folder=str(tmp_path / "specs")), "workdir")

    assert (find("both"), find("here")) == (tmp_path / "specs/both", tmp_path / "here")
    with pytest.raises(SpecError, match=f"{tmp_path}/specs/gone and {tmp_path}/gone"):
        find("gone")


def commit(folder, files):
    make(folder, files)
    git(folder, "add", "--force", ".")
    git(folder, "commit", "--quiet", "-m", "a change")


def repository(folder, files):
    folder.mkdir()
    git(folder, "init", "--quiet", "--initial-branch=main")
    commit(folder, files)
    return folder


def archive_of(url, ref=None):
    archive = io.BytesIO()
    pack_repository(GitRepository(url=url, ref=ref), archive, "workdir")
    return archive.getvalue()


def checkout_of(archive, folder):
    unpack(io.BytesIO(archive), folder)
    return folder


def test_a_git_repository_is_fetched_at_a_branch_tag_or_commit(tmp_path):
    origin = repository(tmp_path / "origin", {"file": "one"})
    git(origin, "tag", "--annotate", "-m", "one", "one")
    commit(origin, {"file": "two"})
    git(origin, "tag", "two")
    first = git(origin, "rev-parse", "one^{commit}")
    cases = [(None, "two", "main"), ("main", "two", "main"), *[(ref, "one", "") for ref in ("one", first, first[:8])]]
    for number, (ref, text, branch) in enumerate(cases):
        checkout = checkout_of(archive_of(origin.as_uri(), ref), tmp_path / str(number))
        assert (checkout / "file").read_text() == git(checkout, "describe", "--tags", "--dirty") == text
        assert git(checkout, "branch", "--show-current") == branch
    for ref in ("missing", "--help"):
        with pytest.raises(SpecError, match=f"cannot fetch {ref} of"):
            archive_of(origin.as_uri(), ref)


def test_a_checkout_reaches_back_to_its_tag(tmp_path):
    origin = repository(tmp_path / "origin", {"file": ""})
    git(origin, "tag", "v1")
    change = "commit refs/heads/main\ncommitter a <a@example.invalid> 1 +0000\ndata 0\n"
    history = f"{change}from refs/tags/v1\n" + change * 69
    subprocess.run(["git", "fast-import", "--quiet"], cwd=origin, input=history, text=True, check=True)
    assert git(checkout_of(archive_of(origin.as_uri()), tmp_path / "copy"), "describe", "--tags").startswith("v1-70-")


def test_a_checkout_is_clean_has_no_login_and_is_the_same_each_time(tmp_path, monkeypatch):
    url = "https://me:marker@git.invalid/origin"
    settings = {"protocol.file.allow": "always", f"url.{tmp_path.as_uri()}/.insteadOf": url.removesuffix("origin")}
    monkeypatch.setenv("GIT_CONFIG_COUNT", "2")
    for number, (key, value) in enumerate(settings.items()):
        monkeypatch.setenv(f"GIT_CONFIG_KEY_{number}", key)
        monkeypatch.setenv(f"GIT_CONFIG_VALUE_{number}", value)
    commit(repository(tmp_path / "library", {"code": "old"}), {"code": "library"})
    origin = repository(tmp_path / "origin", {".skyignore": "big", "big": "", "text": "line\n" * 1000})
    git(origin, "submodule", "--quiet", "add", "../library")
    commit(origin, {"text": "line\n" * 1001})
    archive = archive_of(url)
    checkout = checkout_of(archive, tmp_path / "copy")
    assert ((checkout / "library/code").read_text(), (checkout / "big").exists()) == ("library", False)
    assert git(checkout, "status", "--porcelain") == git(checkout, "fsck") == ""
    assert git(checkout / "library", "rev-parse", "HEAD") == git(tmp_path / "library", "rev-parse", "HEAD")
    assert git(checkout, "config", "remote.origin.url") == "https://git.invalid/origin"
    assert b"marker" not in archive

    git(origin, "checkout", "--quiet", "-b", "other")
    commit(origin, {"text": "line\n" * 1002})
    git(origin, "tag", "elsewhere")
    git(origin, "checkout", "--quiet", "main")
    git(origin, "gc", "--quiet")
    commit(tmp_path / "library", {"code": "newer"})
    assert archive_of(url) == archive


def test_a_failed_fetch_does_not_show_the_login(serve, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = serve(lambda request: (404, b""))
    with pytest.raises(SpecError, match="cannot fetch HEAD") as raised:
        packed(pack_repository, GitRepository(url=server.url.replace("//", "//me:marker@") + "/repo.git"))
    assert server.requests
    assert "marker" not in str(raised.value)
