"""Lend each worker a copy of an environment that is exactly as it was built.

A worker may install into its environment or edit its files, even as root, so it can share no file with another, not
even by a hard link. But copying takes seconds. So a copy is kept when its worker has gone, and the next worker restores
only the files that have changed. It finds those by the time of their inode's last change, which no program can set.
"""

from __future__ import annotations

import io
import json
import os
import stat

from warmfleet.system.cache import COPY_PREFIX, LOCK, walk
from warmfleet.system.file_locks import FileLock, try_lock
from warmfleet.system.removal import remove

ORIGINAL = "original"
VENV = "venv"
_STAMPS = "stamps.json"
_COPYING_THREADS = 4
_BLOCK_BYTES = 120 * 1024

Stamps = dict[str, list[int]]  # by relative path, each folder before its content


class DamagedOriginalError(Exception):
    """The original is no longer as it was built, as after a crash of the machine."""


def record(folder: str) -> None:
    """Write down the state of the environment in `folder`, which has just been built."""
    _write_stamps(folder, _survey(os.path.join(folder, VENV)))


def borrow(entry: str) -> tuple[str, FileLock]:
    """Return the path of an unchanged copy of the environment in the cache's `entry`, and the lock on that copy."""
    folder, lock = _claim(entry)
    try:
        _restore(os.path.join(entry, ORIGINAL), folder)
    except BaseException:
        remove(folder)
        lock.release()
        raise
    return os.path.join(folder, VENV), lock


def discard_if_damaged(entry: str) -> None:
    """Remove the original, unless another worker has already built it again."""
    original = os.path.join(entry, ORIGINAL)
    recorded, found = _read_stamps(original), _survey(os.path.join(original, VENV))
    if not recorded or any(name not in found or not _same_content(found[name], recorded[name]) for name in recorded):
        remove(original)


def _claim(entry: str) -> tuple[str, FileLock]:
    """Lock a copy that no worker uses, or else a new and empty folder."""
    while True:
        folder = os.path.join(entry, COPY_PREFIX + os.urandom(4).hex())
        for name in os.listdir(entry):
            if name.startswith(COPY_PREFIX) and (lock := try_lock(os.path.join(entry, name, LOCK))):
                # If its last worker's agent was killed, that worker's processes may still be writing to the old path.
                os.rename(os.path.join(entry, name), folder)
                return folder, lock
        os.mkdir(folder)
        if lock := try_lock(os.path.join(folder, LOCK)):
            return folder, lock


def _restore(original: str, copy: str) -> None:
    """Remove from the copy whatever has been added or changed, and copy whatever it then lacks."""
    source, target = os.path.join(original, VENV), os.path.join(copy, VENV)
    if os.path.islink(target):
        os.unlink(target)
    os.makedirs(target, exist_ok=True)
    wanted, expected, intact = _read_stamps(original), _read_stamps(copy), {}
    if not wanted:
        raise DamagedOriginalError
    for name, stamp in _survey(target).items():
        if name in wanted and expected.get(name) == stamp:
            intact[name] = stamp
        else:
            _remove_with_content(target, name, expected)
    missing = {name: stamp for name, stamp in wanted.items() if name not in intact}
    if missing:
        _copy(source, target, missing)
        _write_stamps(copy, intact | {name: _stamp(os.lstat(os.path.join(target, name))) for name in missing})


def _remove_with_content(target: str, name: str, expected: Stamps) -> None:
    path = os.path.join(target, name)
    if name in expected and os.path.isdir(path):
        for inner in [each for each in expected if each.startswith(f"{name}/")]:
            del expected[inner]
    remove(path)


def _copy(source: str, target: str, stamps: Stamps) -> None:
    from concurrent.futures import ThreadPoolExecutor

    def copy_files(names: list[str]) -> None:
        for name in names:
            _copy_file(f"{source}/{name}", f"{target}/{name}", stamps[name])

    files = []
    for name, (mode, *_) in stamps.items():
        if stat.S_ISDIR(mode):
            os.mkdir(os.path.join(target, name))
        else:
            files.append(name)
    share = len(files) // _COPYING_THREADS + 1
    with ThreadPoolExecutor(_COPYING_THREADS) as threads:
        list(threads.map(copy_files, (files[start : start + share] for start in range(0, len(files), share))))


def _copy_file(source: str, target: str, stamp: list[int]) -> None:
    """Copy a file or a link of the original. For thousands of small files, `shutil.copy2` takes twice as long."""
    try:
        status = os.lstat(source)
    except FileNotFoundError:
        raise DamagedOriginalError from None
    if not _same_content(_stamp(status), stamp):
        raise DamagedOriginalError
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(source), target)
        return
    with io.FileIO(source) as reader, io.FileIO(target, "x") as writer:
        while block := reader.read(_BLOCK_BYTES):
            while block:
                block = block[writer.write(block) :]
        os.chmod(writer.fileno(), status.st_mode)
        # Bytecode is valid only while its source keeps its time of modification.
        os.utime(writer.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))


def _survey(folder: str) -> Stamps:
    return {name: _stamp(status) for name, status in walk(folder)}


def _stamp(status: os.stat_result) -> list[int]:
    if stat.S_ISDIR(status.st_mode):
        return [status.st_mode]
    return [status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _same_content(one: list[int], other: list[int]) -> bool:
    """Compare two stamps of an original's file, except for what changes when Kubernetes sets a volume's group."""
    return one[1:3] == other[1:3]


def _read_stamps(folder: str) -> Stamps:
    try:
        with open(os.path.join(folder, _STAMPS), "rb") as file:
            stamps: Stamps = json.load(file)
    except (FileNotFoundError, ValueError):
        return {}
    return stamps


def _write_stamps(folder: str, stamps: Stamps) -> None:
    with open(os.path.join(folder, _STAMPS), "w") as file:
        file.write(json.dumps(stamps))
