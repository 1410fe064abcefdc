"""The files of stored values: Arrow's IPC format for frames, `.npy` for arrays, and JSON for what is merely large.

A reader returns an object that shares no writable memory with its file, so a call cannot spoil it for the next.
"""

from __future__ import annotations

import itertools
import json
import os
import posixpath
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from . import arrow, frames
from .errors import DecodingError, EncodingError, library
from .nodes import FOLDER, Node
from .scalars import is_instance

Convert = Callable[[Any], Any]


class Format(NamedTuple):
    """How one class of a library is stored. `write` and `read` get a function for the parts that need the JSON form."""

    module: str
    class_name: str
    suffix: str
    write: Callable[[Any, str, Convert], None]
    read: Callable[[str, Convert], Any]

    @property
    def name(self) -> str:
        return f"{self.module}.{self.class_name}"

    @property
    def noun(self) -> str:
        return f"a {self.name}"


def _write_array(value: Any, path: str, _: Convert) -> None:
    if value.dtype.hasobject:
        raise EncodingError("is a record array with Python objects in it. Pass it as a DataFrame.")
    library("numpy", "A NumPy array").save(path, value, allow_pickle=False)


def _write_polars(value: Any, path: str, _: Convert) -> None:
    frame = value.to_frame() if hasattr(value, "to_frame") else value
    for name, dtype in frame.schema.items():
        # Polars would write the objects' addresses.
        if dtype == library("polars", "A Polars frame").Object:
            raise EncodingError(f"has Python objects in its column {name!r}. Give the column one of Polars' types.")
    frame.write_ipc(path)


def _read_polars(path: str, _: Convert) -> Any:
    with open(path, "rb") as file:
        return library("polars", "A Polars frame").read_ipc(file)


def _write_column(value: Any, path: str, _: Convert) -> None:
    arrow.write(arrow.pyarrow().table({"values": value}), path)


def _read_batch(path: str, _: Convert) -> Any:
    table = arrow.read(path)
    columns = [column.combine_chunks() for column in table.columns]
    return arrow.pyarrow().RecordBatch.from_arrays(columns, schema=table.schema)


_FORMATS = {
    each.name: each
    for each in (
        Format("pandas", "DataFrame", ".arrow", frames.write_frame, frames.read_frame),
        Format("pandas", "Series", ".arrow", frames.write_series, frames.read_series),
        Format("pandas", "Index", ".arrow", frames.write_index, frames.read_index),
        Format("pandas.api.extensions", "ExtensionArray", ".arrow", frames.write_array, frames.read_array),
        Format("polars", "DataFrame", ".arrow", _write_polars, _read_polars),
        Format("polars", "Series", ".arrow", _write_polars, lambda path, _: _read_polars(path, _).to_series()),
        Format("pyarrow", "Table", ".arrow", lambda v, path, _: arrow.write(v, path), lambda path, _: arrow.read(path)),
        Format("pyarrow", "RecordBatch", ".arrow", lambda value, path, _: arrow.write(value, path), _read_batch),
        Format("pyarrow", "ChunkedArray", ".arrow", _write_column, lambda path, _: arrow.read(path)[0]),
        Format("pyarrow", "Array", ".arrow", _write_column, lambda path, _: arrow.read(path)[0].combine_chunks()),
        Format(
            *("numpy", "ndarray", ".npy", _write_array),
            lambda path, _: library("numpy", "A NumPy array").load(path, allow_pickle=False),
        ),
    )
}


def format_of(value: Any) -> Format | None:
    """Return the format for a value that always goes to a file."""
    for each in _FORMATS.values():
        if is_instance(value, each.module, each.class_name):
            cls = type(value)
            # A subclass from elsewhere, or a masked array, holds more than the file would.
            if cls.__module__.partition(".")[0] != each.module.partition(".")[0] or cls.__name__ in (
                "MaskedArray",
                "matrix",
            ):
                raise EncodingError(f"is a {cls.__name__}, which would arrive as {each.noun}. Convert it to one.")
            return each
    return None


def read(name: str, path: str, decode: Convert) -> Any:
    if name not in _FORMATS:
        raise DecodingError(f"A value has the unknown format {name!r}. Did a later version of Warmfleet write it?")
    return _FORMATS[name].read(path, decode)


def place_among(source: Path, root: str) -> str | None:
    """Return the path in the archive of a file or folder that is under `root` already, and so needs no copy."""
    real, top = source.resolve(), Path(root).resolve()
    if top not in real.parents or real.name != source.name or not (real.is_file() or real.is_dir()):
        return None
    return None if any(each.is_symlink() for each in real.rglob("*")) else real.relative_to(top).as_posix()


def write_path(source: Path, root: str, place: str) -> str:
    """Store a file or folder under `place` in the archive's folder `root`, and return its path in the archive."""
    if not (source.is_file() or source.is_dir()):
        raise EncodingError(
            "is a Path at which there is no file or folder. Was it in a temporary folder that has been removed? "
            "To pass only the name, wrap it in str()."
        )
    name = os.path.basename(os.path.abspath(source)) or "root"
    os.mkdir(os.path.join(root, place))
    try:
        copy_path(os.fspath(source), os.path.join(root, place, name))
    except OSError as error:
        raise EncodingError(f"is a Path that cannot be copied: {error}") from None
    return f"{place}/{name}"


def copy_path(source: str, target: str) -> Path:
    """Copy a file or folder. A link becomes a copy of what it leads to, which the other machine would lack."""
    if os.path.isdir(source):
        shutil.copytree(
            source, target, ignore=shutil.ignore_patterns(FOLDER), copy_function=shutil.copy, dirs_exist_ok=True
        )
    else:
        shutil.copy(source, target)
    return Path(target)


def path_name(reference: Node) -> str:
    """Return the name that a stored file or folder had."""
    return posixpath.basename(posixpath.normpath(f"/{reference['path']}"))


def size_of(path: str) -> int:
    files = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
    return sum(map(os.path.getsize, files if os.path.isdir(path) else [path]))


def path_in(folder: str, reference: Node) -> str:
    """Return the place of a reference's file in a folder, which no path can lead out of."""
    return os.path.join(folder, posixpath.normpath(f"/{reference['path']}").lstrip("/"))


def read_json(folder: str, reference: Node) -> Any:
    """Return the encoded data of a value that `Encoder.store` wrote."""
    is_list = reference["format"] == "jsonl"
    with open(os.path.join(folder, "value.jsonl" if is_list else "value.json"), "rb") as file:
        if not is_list:
            return json.load(file)
        if "at" in reference:
            return json.loads(next(itertools.islice(file, reference["at"], None), b""))
        return json.loads(b"[%b]" % b",".join(file))
