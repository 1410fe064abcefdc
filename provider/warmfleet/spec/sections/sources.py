"""Reads `workdir` and `file_mounts`, which say where files come from. Nothing here looks at the file system."""

import re

from pydantic import BaseModel

from warmfleet.model.base import is_printable
from warmfleet.model.spec import Bucket, GitRepository, JobOutputs, LocalPath
from warmfleet.spec.yaml.fields import Field, Reader

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]{0,30}://")
_JOB = re.compile(r"job://([0-9]{1,15})(?:/(.*))?")
# The keys of SkyPilot's storage map.
_STORAGE: dict[str, Reader] = {
    "name": Field.word,
    "source": lambda field: [item.word() for item in field.items()] if isinstance(field.value, list) else field.word(),
    "store": Field.word,
    "persistent": Field.boolean,
    "mode": Field.word,
    "type": Field.word,
    "config": Field.json_map,
}


def read_local_path(field: Field, wanted: str = "a path") -> LocalPath:
    path = field.text(wanted)
    if not path.strip() or "\n" in path:
        field.expected(wanted)
    if name := field.empty_variable():
        if not path.strip("/"):
            field.refuse("would send the whole disk.")
        field.warn(f"holds the variable {name}, which is empty.")
    return LocalPath(path=path, spec_folder=field.origin.folder)


def read_workdir(field: Field) -> BaseModel:
    if isinstance(field.value, BaseModel):  # from a loaded spec
        return field.value
    if isinstance(field.value, dict):
        values = field.read({"url": _read_git_word, "ref": _read_git_word})
        if "url" not in values:
            field.refuse("has no `url`. Give the git repository's, or write a folder's path in place of the map.")
        return GitRepository(**values)
    wanted = "a folder, or {url, ref} for a git repository"
    text = field.text(wanted)
    if text.startswith("job://"):
        return _read_job_outputs(field)
    if _URL.match(text) or text.startswith("git@"):
        field.refuse("is a URL. Write `workdir: {url: URL}` for a git repository; a bucket goes in `file_mounts`.")
    return read_local_path(field, wanted)


def read_file_mounts(field: Field) -> dict[str, BaseModel]:
    mounts = {}
    for entry in field.entries("a map from destination to source"):
        if not entry.key.strip() or not is_printable(entry.key) or ".." in entry.key.split("/"):
            entry.refuse("is not a usable destination. Give a path on the replica, with no `..` in it.")
        mounts[entry.key] = _read_mount(entry)
    return mounts


def _read_mount(field: Field) -> BaseModel:
    if isinstance(field.value, BaseModel):  # from a loaded spec
        return field.value
    if isinstance(field.value, dict):
        storage = field.read(_STORAGE)
        if "name" not in storage and "source" not in storage:
            field.refuse("names no bucket. Give the storage map a `name` or a `source`.")
        return Bucket(storage=storage)
    wanted = "a local path, job://ID, a bucket URL or a storage map"
    text = field.text(wanted)
    if text.startswith("job://"):
        return _read_job_outputs(field)
    if _URL.match(text) and not text.partition("://")[2].strip("/"):
        field.refuse("names no bucket.")
    return Bucket(storage=field.word(wanted)) if _URL.match(text) else read_local_path(field, wanted)


def _read_job_outputs(field: Field) -> JobOutputs:
    found = _JOB.fullmatch(field.text().strip())
    parts = [part for part in (found[2] or "").split("/") if part not in ("", ".")] if found else []
    if found is None or ".." in parts:
        field.expected("job://ID or job://ID/path, with a job's number and a path inside its outputs")
    return JobOutputs(job_id=int(found[1]), path="/".join(parts))


def _read_git_word(field: Field) -> str:
    """Read a URL or a ref that is safe to pass to git as an argument."""
    word = field.word()
    if word.startswith("-"):
        field.refuse("starts with `-`, which git would read as an option. Remove the dash.")
    return word
