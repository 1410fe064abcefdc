"""Reads items from a file, a glob or a stored frame, a few at a time."""

import contextlib
import gzip
import hashlib
import os
import posixpath
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from warmfleet.airflow.storage.paths import is_local
from warmfleet.airflow.storage.rows import JSON_LINES_SUFFIXES, PARQUET_SUFFIXES, require
from warmfleet.airflow.xcoms.values import find_class
from warmfleet.model.errors import InvalidInputError, NotFoundError, TooLargeError
from warmfleet.model.limits import MAX_BATCH_BYTES, MAX_BATCH_ITEMS, MIB
from warmfleet.runtime.values import Decoder, DecodingError, arrow, frames

if TYPE_CHECKING:
    from airflow.sdk import ObjectStoragePath

Details = dict[str, Any]  # what a file system's listing says of a file
FRAME_FORMATS = ("pandas.DataFrame", "polars.DataFrame", "pyarrow.Table", "pyarrow.RecordBatch")
_ROWS_AT_ONCE = 1000
_WILDCARD = re.compile(r"[*?\[]")
_ALTERNATIVES = re.compile(r"\{[^{}]*,[^{}]*\}")
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
# A list that a template has turned into text must not pass for a glob.
_PATH = re.compile(r"(?![\[({])[^\n]*([/*]|\.[A-Za-z]\w*$)[^\n]*")


def names_files(items: object) -> bool:
    """Tell whether `items` is a path, a URL or a glob."""
    if isinstance(items, str):
        return bool(_PATH.fullmatch(items.strip()))
    from airflow.sdk import ObjectStoragePath

    return isinstance(items, os.PathLike | ObjectStoragePath)


def is_glob(path: "ObjectStoragePath") -> bool:
    """Tell whether a path is a pattern. A file's own name may have brackets in it."""
    return bool(_WILDCARD.search(path.path)) and not path.fs.isfile(path.path)


def matching_files(pattern: "ObjectStoragePath") -> dict[str, Details]:
    """Return the files that match, sorted. As in a shell, a wildcard matches no name that starts with a dot."""
    try:
        found = pattern.fs.glob(pattern.path, detail=True)
    except ValueError as error:
        raise InvalidInputError(f"`items`: {pattern} is not a valid glob: {error}.") from None
    if not found and (braces := _ALTERNATIVES.search(pattern.path)):
        raise InvalidInputError(
            f"`items`: a glob has no alternatives such as {braces[0]}. Use only *, **, ? and [...]."
        )
    fixed = len(posixpath.dirname(_WILDCARD.split(pattern.path)[0]))
    wants_hidden = "/." in pattern.path[fixed:]
    prefix = "" if is_local(pattern) else f"{pattern.protocol}://" + (f"{pattern.conn_id}@" if pattern.conn_id else "")
    return {
        prefix + name: details
        for name, details in sorted(found.items())
        # An object store's console makes a folder as an empty object whose name ends with a slash.
        if details["type"] != "directory" and not name.endswith("/") and (wants_hidden or "/." not in name[fixed:])
    }


def file_version(pattern: "ObjectStoragePath", details: Details) -> str:
    """Return what changes with the content of a file that a glob has found: its store's ETag, or else its hash."""
    if tag := details.get("ETag") or details.get("etag"):
        return str(tag)
    hashed = hashlib.sha256()
    with pattern.fs.open(details["name"], "rb") as file:
        while block := file.read(MIB):
            hashed.update(block)
    return hashed.hexdigest()


def is_parquet(name: str) -> bool:
    """Tell whether a file is named as Parquet. People add `.gzip` to the name of one that is compressed inside."""
    return name.lower().removesuffix(".gz").removesuffix(".gzip").endswith(PARQUET_SUFFIXES)


def require_item_file(path: "ObjectStoragePath") -> None:
    if path.fs.isdir(path.path):
        raise InvalidInputError(f"`items`: {path} is a folder. For an item for each file in it, give {path}/*.")
    if not is_parquet(path.name) and not path.name.lower().removesuffix(".gz").endswith(
        (*JSON_LINES_SUFFIXES, ".json")
    ):
        raise InvalidInputError(
            f"`items`: {path} is not named as a JSON Lines file (.jsonl) or a Parquet file (.parquet). "
            "To make the path itself an item, put it in a list."
        )
    try:
        path.fs.info(path.path)  # unlike `exists`, this tells a refusal from an absence
    except FileNotFoundError:
        raise NotFoundError(f"`items`: there is no file {path}.") from None


def copy_lines(path: "ObjectStoragePath", folder: Path) -> Path:
    """Copy a JSON Lines file into a local folder, and return the copy. The controller checks its lines."""
    copy = folder / ("items.json" if path.name.lower().removesuffix(".gz").endswith(".json") else "items.jsonl")
    with path.fs.open(path.path, "rb", compression="infer") as source, copy.open("wb") as sink:
        try:
            while block := source.read(MIB):
                if sink.tell() + len(block) > MAX_BATCH_BYTES:
                    raise TooLargeError(f"`items`: {path} is larger than {MAX_BATCH_BYTES // MIB} MiB. Split it.")
                sink.write(block)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InvalidInputError(f"`items`: {path} is not a whole gzip file: {error}") from None
    return copy


def parquet_rows(file: IO[bytes], name: object) -> Iterator[list[Any]]:
    """Yield the rows of a Parquet file, in groups."""
    parquet, pyarrow = require("pyarrow.parquet", "Reading Parquet"), arrow.pyarrow()
    try:
        reader = parquet.ParquetFile(file, buffer_size=MIB, pre_buffer=False)
        _check_table(reader.metadata.num_rows, reader.schema_arrow.names, name)
        yield from map(_plain_rows, reader.iter_batches(_ROWS_AT_ONCE))
    except pyarrow.ArrowInvalid as error:
        raise InvalidInputError(f"`items`: {name} cannot be read as Parquet: {error}") from None


def _plain_rows(rows: Any) -> list[Any]:
    """Return the rows of a Parquet file without the marks that pandas leaves on what it saves."""
    pyarrow, columns = arrow.pyarrow(), {}
    for name, column in zip(rows.schema.names, rows.columns, strict=True):
        # Row numbers would make an item new to the cache whenever it moved.
        if _UNNAMED_INDEX.fullmatch(name) and pyarrow.types.is_integer(column.type):
            continue
        columns[name] = column
        # A time in nanoseconds becomes a pandas object, which a worker without pandas cannot read.
        with contextlib.suppress(pyarrow.ArrowInvalid):  # the nanoseconds are in use
            if pyarrow.types.is_timestamp(column.type) and column.type.unit == "ns":
                columns[name] = column.cast(pyarrow.timestamp("us", column.type.tz))
            elif column.type == pyarrow.duration("ns"):
                columns[name] = column.cast(pyarrow.duration("us"))
    return list(pyarrow.table(columns).to_pylist()) if columns else [{}] * rows.num_rows


def frame_rows(path: str, format_name: str) -> Iterator[list[Any]]:
    """Yield the rows of a stored frame or table, in groups."""
    require("pyarrow", "Taking `items` from a frame")
    table = arrow.read(path)
    _check_table(table.num_rows, table.column_names, "the frame")
    try:
        for start in range(0, table.num_rows, _ROWS_AT_ONCE):
            part = table.slice(start, _ROWS_AT_ONCE)
            if format_name == "pandas.DataFrame":
                require("pandas", "Taking `items` from a pandas frame")
                yield frames.rows_of(part, Decoder(find_class).decode)
            else:
                yield part.to_pylist()
    except DecodingError as error:
        raise InvalidInputError(f"`items`: a cell of the frame cannot be an item. {error}") from None


def _check_table(rows: int, columns: list[str], name: object) -> None:
    if rows > MAX_BATCH_ITEMS:
        raise TooLargeError(
            f"`items`: {name} has {rows:,} rows, and a batch has {MAX_BATCH_ITEMS:,} at most. Split it."
        )
    if len(set(columns)) < len(columns):
        raise InvalidInputError(f"`items`: {name} has two columns of one name, so a row is no dict. Rename one.")
