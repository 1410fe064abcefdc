import contextlib
import gzip
import io
import os
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warmfleet.system.archive import ArchiveError, pack, unpack, walk


def packed(folder, order=sorted, **options):
    buffer = io.BytesIO()
    pack(folder, order(walk(folder)), buffer, **options)
    return buffer.getvalue()


def handmade(*entries):
    """Each entry is a name, a type and the target of a link."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, kind, target in entries:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname, entry.mode = kind, target, 0o4755
            tar.addfile(entry)
    return io.BytesIO(buffer.getvalue())


@pytest.fixture
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    (folder / "deep/é x").mkdir(parents=True)
    for name, text in {"run.sh": "echo", "deep/é x/data": "data", "n" * 200: ""}.items():
        (folder / name).write_text(text)
    (folder / "run.sh").chmod(0o751)
    (folder / "empty").mkdir()
    (folder / "deep/up").symlink_to("../run.sh")
    (folder / "absolute").symlink_to(folder / "deep")
    os.mkfifo(folder / "pipe")
    return folder


def test_the_same_content_gives_the_same_bytes(folder):
    before = packed(folder)
    os.utime(folder / "run.sh", (1, 1))
    moved = folder.rename(folder.with_name(f"{folder.name}-moved"))
    (moved / "absolute").unlink()
    (moved / "absolute").symlink_to(moved / "deep")
    assert packed(moved, lambda paths: sorted(paths, reverse=True)) == before
    (moved / "run.sh").chmod(0o755)
    assert packed(moved) != before


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_modes_empty_folders_and_links_come_through(folder, tmp_path, compress):
    unpack(io.BytesIO(compress(packed(folder))), tmp_path)
    assert set(walk(tmp_path)) == set(walk(folder)) - {"pipe"}
    assert (tmp_path / "run.sh").stat().st_mode & 0o777 == 0o751
    assert (os.readlink(tmp_path / "deep/up"), os.readlink(tmp_path / "absolute")) == ("../run.sh", "deep")


def test_a_path_picks_a_file_or_a_folder(folder, tmp_path):
    (tmp_path / "archive").write_bytes(packed(folder))
    unpack(tmp_path / "archive", tmp_path / "new/file", "deep/é x/data")
    assert (tmp_path / "new/file").read_text() == "data"
    unpack(tmp_path / "archive", tmp_path / "part", "./deep/")
    assert sorted(walk(tmp_path / "part")) == ["up", "é x", "é x/data"]
    assert not (tmp_path / "part/up").is_symlink()
    assert (tmp_path / "part/up").read_text() == "echo"
    with pytest.raises(ArchiveError, match="no 'dee' among"):
        unpack(tmp_path / "archive", tmp_path / "none", "dee")


def test_a_link_that_leaves_is_refused_or_copied(folder, tmp_path):
    (tmp_path / "far").write_text("far")
    (folder / "link").symlink_to(tmp_path / "far")
    with pytest.raises(ArchiveError, match="link is a link to"):
        packed(folder)
    unpack(io.BytesIO(packed(folder, copy_linked_files=True)), tmp_path / "copy", "link")
    assert (tmp_path / "copy").read_text() == "far"


@pytest.mark.parametrize(
    "entries",
    [
        [("../x", tarfile.REGTYPE, "")],
        [("a", tarfile.SYMTYPE, "..")],
        [("a", tarfile.LNKTYPE, "../victim")],
        [("a", tarfile.SYMTYPE, "b/.."), ("b", tarfile.SYMTYPE, ".")],
        [("a", tarfile.SYMTYPE, "b/.."), ("b", tarfile.SYMTYPE, "."), ("a/x", tarfile.REGTYPE, "")],
        [("a", tarfile.FIFOTYPE, "")],
    ],
)
def test_an_entry_that_does_not_belong_is_refused(tmp_path, entries):
    (tmp_path / "victim").touch()
    with pytest.raises(ArchiveError):
        unpack(handmade(*entries), tmp_path / "dest")
    assert set(os.listdir(tmp_path)) - {"dest"} == {"victim"}


def test_a_link_that_is_already_there_is_not_written_through(tmp_path):
    (tmp_path / "victim").write_text("safe")
    (tmp_path / "dest").mkdir()
    (tmp_path / "dest/file").symlink_to(tmp_path / "victim")
    (tmp_path / "dest/folder").symlink_to(tmp_path)
    with pytest.raises(ArchiveError):
        unpack(handmade(("file", tarfile.REGTYPE, ""), ("folder/victim", tarfile.REGTYPE, "")), tmp_path / "dest")
    assert (tmp_path / "victim").read_text() == "safe"
    assert (tmp_path / "dest/file").stat().st_mode & 0o7777 == 0o755


names = st.lists(st.sampled_from(["a", "b", "c"]), min_size=1, max_size=2).map("/".join)
targets = st.lists(st.sampled_from(["a", "b", ".", ".."]), min_size=1, max_size=3).map("/".join)
kinds = st.sampled_from([tarfile.SYMTYPE, tarfile.SYMTYPE, tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.LNKTYPE])


@settings(max_examples=300)
@given(st.lists(st.tuples(names, kinds, targets), max_size=6))
def test_nothing_ever_lands_or_leads_outside(tmp_path_factory, entries):
    outside = Path(tempfile.mkdtemp(dir=tmp_path_factory.getbasetemp())).resolve()
    dest = outside / "1/2/dest"
    with contextlib.suppress(ArchiveError):
        unpack(handmade(*entries), dest)
    assert {path for path in walk(outside) if not path.startswith("1/2/dest/")} == {"1", "1/2", "1/2/dest"}
    assert all((dest / path).resolve().is_relative_to(dest) for path in walk(dest))


@pytest.mark.parametrize("damage", [lambda data: b"junk" * 500, lambda data: gzip.compress(data)[:200]])
def test_a_damaged_archive_is_an_archive_error(folder, tmp_path, damage):
    with pytest.raises(ArchiveError, match="damaged"):
        unpack(io.BytesIO(damage(packed(folder))), tmp_path)
