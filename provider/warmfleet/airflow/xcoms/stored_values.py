"""Fetches stored values from their controller, for an ordinary task."""

import atexit
import itertools
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from warmfleet.airflow.compat import read_sequence
from warmfleet.airflow.xcoms.values import StoredValue, TypedValue, find_class
from warmfleet.client import Client
from warmfleet.model.errors import InvalidInputError, NotFoundError
from warmfleet.model.values import expired
from warmfleet.runtime.values import Decoder, DecodingError, arrow, formats, records, references_in
from warmfleet.runtime.values.nodes import Node, dumps, key_of


class ValueFetcher:
    """Fetches values into a temporary folder, each only once. It is a context manager, which removes that folder.

    :param client_of: returns a client for the id of a controller and of a connection to it
    :param beside: a folder on the disk where the files will end up, so that they can be moved there
    """

    def __init__(self, client_of: Callable[[str, str | None], Client], beside: Path | None = None) -> None:
        self._client_of = client_of
        self._folder = Path(tempfile.mkdtemp(prefix=".warmfleet-", dir=beside))
        self._fetched: dict[str, str] = {}
        self._numbers = itertools.count()

    def __enter__(self) -> "ValueFetcher":
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def load(self, value: Any) -> Any:
        """Return the value with each reference in it replaced. A part that holds no reference is returned as it is."""
        try:
            return self._load(value)
        except DecodingError as error:
            raise InvalidInputError(str(error)) from None

    def download(self, value: StoredValue, target: Path) -> Path:
        """Put a value's file or folder at `target`, and return that path. A file goes into a folder that is there."""
        reference, source = value.node, self.fetch(value.node)
        is_json = reference["format"] in ("json", "jsonl")
        if target.is_dir() and (is_json or not os.path.isdir(source)):
            target /= os.path.basename(source) + ".json" * is_json
        if is_json:
            data = formats.read_json(source, reference)
            if references_in(data):
                raise InvalidInputError(f"{value!r} holds frames, arrays or files, so it is not one file. Use `load`.")
            lines = data if target.suffix == ".jsonl" and isinstance(data, list) else [data]
            target.write_text("".join(f"{dumps(each)}\n" for each in lines), encoding="utf-8")
        elif reference["format"] != "path" and source.endswith(".arrow") and target.suffix == ".parquet":
            arrow.write_parquet(arrow.read(source), os.fspath(target))
        elif os.path.isdir(source) and target.exists():
            shutil.copytree(source, target, copy_function=os.replace, dirs_exist_ok=True)
        else:
            os.replace(source, target)
        return target

    def elements(self, value: StoredValue) -> Any:
        """Return a stored list or dict with its parts still encoded, and their references complete."""
        reference = value.node
        data = formats.read_json(self.fetch(reference), reference)
        for inner in references_in(data):
            inner.update({name: reference[name] for name in ("digest", "job", "controller_id", "conn_id")})
            inner["path"] = f"{reference['path']}/{inner['path']}"
        return data

    def fetch(self, reference: Node) -> str:
        """Return the path of a local copy of a stored value."""
        key, job_id = key_of(reference), reference.get("job")
        client = self._client_of(reference["controller_id"], reference["conn_id"])
        if job_id is None:
            return formats.path_in(self._fetch_upload(client, reference["digest"]), reference)
        if key not in self._fetched:
            try:
                path = client.download_outputs(f"job://{job_id}/{reference['path']}", self.scratch())
            except NotFoundError:
                _require_job(client, job_id)
                raise
            self._fetched[key] = os.fspath(path)
        return self._fetched[key]

    def scratch(self) -> str:
        """Return a new, empty folder that lasts as long as the fetcher."""
        folder = self._folder / str(next(self._numbers))
        folder.mkdir()
        return os.fspath(folder)

    def _fetch_upload(self, client: Client, digest: str) -> str:
        """Unpack the archive in which a task sent the large items of a batch."""
        from warmfleet.system.archive import unpack

        if digest not in self._fetched:
            folder = self.scratch()
            with tempfile.TemporaryFile() as archive:
                client.download(digest, archive)
                archive.seek(0)
                unpack(archive, Path(folder), "")
            self._fetched[digest] = folder
        return self._fetched[digest]

    def _load(self, value: Any) -> Any:
        if isinstance(value, TypedValue):
            return Decoder(find_class, self.fetch, _lasting_folder).decode(value.node)
        if isinstance(value, dict):
            loaded = {key: self._load(each) for key, each in value.items()}
            return value if all(loaded[key] is each for key, each in value.items()) else loaded
        if record := records.take_apart(value):
            kind, state = record
            loaded = self._load(state)
            return value if loaded is state else records.put_together(kind, type(value), loaded)
        if isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray | range):
            value = read_sequence(value)
            elements = [self._load(each) for each in value]
            if any(new is not old for new, old in zip(elements, value, strict=True)):
                return tuple(elements) if isinstance(value, tuple) else elements
        return value


def _require_job(client: Client, job_id: int) -> None:
    try:
        client.job(job_id)
    except NotFoundError:
        raise NotFoundError(expired(job_id)) from None


def _lasting_folder() -> str:
    """Return a new folder that is removed when the task's process ends."""
    folder = tempfile.mkdtemp(prefix="warmfleet-value-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
