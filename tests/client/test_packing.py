import io
import os
import subprocess
import tarfile

import pytest

from warmfleet.client.uploads.packing import chosen_paths, pack_path, pack_repository
from warmfleet.client.uploads.uploader import locate
from warmfleet.home import Home
from warmfleet.model.errors import SpecError
from warmfleet.model.spec import GitRepository, LocalPath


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


def test_gitignore_files_leave_what_git_leaves(tmp_path):
    names = (
        "a.py a.log keep.log top sub/top sub/b.log sub/c.tmp c.tmp build/x build/keep.log sub/build docs/a/b.pdf é.py"
    )
    ignores = {".gitignore": "*.log\n!keep.log\n/top\nbuild/\ndocs/**/*.pdf\n", "sub/.gitignore": "!b.log\r\n*.tmp\r\n"}
    make(tmp_path, dict.fromkeys(names.split(), "") | ignores)
    git(tmp_path, "init", "--quiet")
    by_git = git(tmp_path, "ls-files", "-z", "--others", "--exclude-per-directory=.gitignore")
    assert files_chosen(tmp_path) == set(by_git.split("\0")) - {""}
    assert "sub/b.log" in by_git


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


def test_a_git_repository_is_fetched_at_a_branch_tag_or_commit(tmp_path):
    git(tmp_path, "init", "--quiet", "--initial-branch=main")
    for text in ("one", "two"):
        make(tmp_path, {"file": text})
        git(tmp_path, "add", "file")
        git(tmp_path, "commit", "--quiet", "-m", text)
        git(tmp_path, "tag", text)
    first = git(tmp_path, "rev-parse", "one")
    for ref, text in [(None, "two"), ("main", "two"), ("one", "one"), (first, "one"), (first[:8], "one")]:
        assert packed(pack_repository, GitRepository(url=tmp_path.as_uri(), ref=ref)) == ("", {"file": text})
    for ref in ("missing", "--help"):
        with pytest.raises(SpecError, match=f"cannot fetch {ref} of"):
            packed(pack_repository, GitRepository(url=tmp_path.as_uri(), ref=ref))


def test_a_failed_fetch_does_not_show_the_login(serve, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = serve(lambda request: (404, b""))
    with pytest.raises(SpecError, match="cannot fetch HEAD") as raised:
        packed(pack_repository, GitRepository(url=server.url.replace("//", "//me:marker@") + "/repo.git"))
    assert server.requests
    assert "marker" not in str(raised.value)
