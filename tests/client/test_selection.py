"""The files that are sent from a folder, with git itself as the judge."""

import io
import os
import random
import shutil
import subprocess
import tarfile

import pytest

from tests.client.test_packing import commit, files_chosen, git, make, repository
from warmfleet.client.uploads.packing import pack_path
from warmfleet.client.uploads.selection import chosen_paths
from warmfleet.client.uploads.uploader import Uploader
from warmfleet.model.errors import NotFoundError, SpecError
from warmfleet.model.spec import LocalPath, Spec

NAMES = ["a", "b", "ab", "a.b", "A", "1", "é", "a b", "a ", " a", "#a", "!a", "[a]", "*", "-", "]", "\\", ":a", "a\tb"]
WILDCARDS = r"* ** ? ?? a* *b *a* a*b *.* *** \* \#a \!a \[a] \\ a\ "
BRACKETS = r"[ab] [!a] [^a] [a-c] [c-a] []] [a-] [--1] [\]] [a/b] [a [!] "
CLASSES = "[[:digit:]] [[:upper:][:punct:]] [![:alpha:]]* [[:nope:]] [[:a] *[[:space:]]*"
GLOBS = [*(WILDCARDS + BRACKETS + CLASSES).split(), "a\\ "]


@pytest.fixture(autouse=True)
def _no_personal_rules(monkeypatch, tmp_path):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "none"))


def random_rules(dice):
    def line():
        levels = "/".join(
            dice.choice(dice.choice([NAMES[:3], NAMES, GLOBS, GLOBS[:3]])) for _ in range(dice.choice([1, 1, 2, 3]))
        )
        return dice.choice(["", "", "", "!", "/", "!/"]) + levels + dice.choice(["", "", "", "/", "  ", "\r", "\t"])

    return "\n".join(line() for _ in range(dice.randint(1, 6)))


def random_tree(dice, folder, nested_rules, depth=0):
    folder.mkdir()
    if depth == 0 or (nested_rules and dice.random() < 0.3):
        (folder / ".gitignore").write_bytes(random_rules(dice).encode())
    for name in sorted({*dice.sample(NAMES, 5), *NAMES[:2]}):
        kind = dice.random()
        if kind < 0.3 and depth < 2:
            random_tree(dice, folder / name, nested_rules, depth + 1)
        elif kind < 0.35:
            (folder / name).symlink_to(".")
        else:
            (folder / name).touch()


def listed_by_git(folder, *options):
    command = ["git", *options, "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    return set(os.fsdecode(subprocess.check_output(command, cwd=folder)).split("\0")) - {""}


def not_folders(root):
    return {path for path in chosen_paths(root) if (root / path).is_symlink() or not (root / path).is_dir()}


@pytest.mark.parametrize("name", [".gitignore", ".skyignore"])
def test_generated_rules_leave_what_git_leaves(tmp_path, name):
    git(tmp_path, "init", "--quiet", "--bare", "judge")
    for seed in range(100):
        root = tmp_path / str(seed)
        random_tree(random.Random(seed), root, nested_rules=name == ".gitignore")
        if name == ".skyignore":
            shutil.copy(root / ".gitignore", root / name)
        expected = listed_by_git(root, f"--git-dir={tmp_path}/judge", "--work-tree=.")
        assert not_folders(root) == expected, (seed, (root / name).read_bytes())


def test_generated_repositories_give_what_git_lists(tmp_path):
    for seed in range(15):
        top, dice = tmp_path / str(seed), random.Random(seed)
        random_tree(dice, top, nested_rules=True)
        everything = sorted(path for path in top.glob("**/*") if path.is_file())
        git(top, "init", "--quiet")
        git(top, "--literal-pathspecs", "add", "--force", "--", *dice.sample(everything, 3))
        for root in [top, *(path for path in top.iterdir() if path.is_dir() and not path.is_symlink())]:
            if root.name != ".git" and (expected := listed_by_git(root)):
                assert not_folders(root) == expected, root


def test_a_pattern_of_many_stars_is_answered(tmp_path):
    make(tmp_path, {".skyignore": "*a" * 40 + "*b\n.*", "a" * 200: ""})
    assert files_chosen(tmp_path) == {"a" * 200}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_rules_read_the_same_however_they_were_saved(tmp_path, encoding):
    make(tmp_path, {"é": "", "kept": ""})
    (tmp_path / ".skyignore").write_text("é\r\n.*\r\n", encoding=encoding)
    assert files_chosen(tmp_path) == {"kept"}


@pytest.fixture
def project(tmp_path):
    top = repository(tmp_path / "top", {".gitignore": ".env\n*.json\nbuild/\n", "app/kept.json": "", "app/gone": ""})
    (top / "app/gone").unlink()
    return make(top, dict.fromkeys(["app/.env", "app/new.py", "app/logs/a.json", "app/build/out.json"], ""))


def test_a_folder_in_a_repository_follows_the_repository(project):
    assert set(chosen_paths(project / "app")) == {"kept.json", "new.py", "logs"}


def test_a_folder_that_is_ignored_whole_is_sent_when_it_is_named(project):
    assert files_chosen(project / "app/build") == {"out.json"}


def test_a_mount_keeps_the_data_that_the_repository_ignores_and_a_workdir_does_not(project):
    make(
        project, {".gitignore": ".env\ndata/*\n!.gitkeep", "data/.gitkeep": "", "data/.env": "", "data/2026/a.csv": ""}
    )
    make(project, {"data/2026/.gitignore": "*.tmp", "data/2026/a.tmp": ""})
    sent = []

    def send(call):
        if call.method == "HEAD":
            raise NotFoundError("No such file.")
        call.upload.seek(0)
        with tarfile.open(fileobj=call.upload) as archive:
            sent.append(set(archive.getnames()))

    folder = LocalPath(path=str(project / "data"))
    Uploader(send).prepare(Spec(workdir=folder, file_mounts={"/data": folder}))
    assert sent == [{".gitkeep"}, {".gitkeep", "2026", "2026/a.csv"}]


def test_a_folder_of_which_nothing_would_be_sent_is_refused(project):
    with pytest.raises(SpecError, match=r"ignore every file in .*logs.*empty \.skyignore"):
        pack_path(project / "app/logs", io.BytesIO(), "workdir")


def test_a_committed_folder_that_became_a_link_is_not_followed(project, tmp_path):
    shutil.move(project / "app", tmp_path / "far")
    (project / "app").symlink_to(tmp_path / "far")
    assert set(chosen_paths(project)) == {".gitignore", "app"}


def test_a_repository_within_a_folder_is_asked_for_its_own_files(project, tmp_path):
    inner = repository(project / "app/inner", {".gitignore": "*.txt", "kept.txt": ""})
    make(inner, {"scratch.txt": ""})
    expected = {".gitignore", "kept.txt"}
    for root, prefix in [(project, "app/inner/"), (tmp_path, "top/app/inner/")]:
        assert {path.removeprefix(prefix) for path in files_chosen(root) if path.startswith(prefix)} == expected
    commit(project, {})
    assert "app/inner/kept.txt" in files_chosen(project)


def test_without_git_the_repository_s_rules_still_hold(project, monkeypatch, caplog):
    monkeypatch.setenv("PATH", "")
    assert files_chosen(project / "app") == {"new.py"}
    assert "no `git` command" in caplog.text
