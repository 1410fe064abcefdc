"""Stores pandas objects as Arrow tables that any Arrow reader can use.

`pyarrow.Table.from_pandas` would refuse some frames and change others: lists in cells become arrays, integers among
None become floats, and an index loses its frequency. So each column and each level of the index is converted here, and
the schema's metadata holds a note on how to convert it back. A column that Arrow has no type for becomes JSON text.
"""

from __future__ import annotations

import base64
import datetime
import json
import os
from collections.abc import Callable
from typing import Any

from . import arrow
from .errors import EncodingError, library
from .nodes import dumps

Convert = Callable[[Any], Any]
Note = dict[str, Any]
_METADATA_KEY = b"warmfleet"
# A large frame's numbers stay in a mapping of its file. A small frame is copied, since a mapping takes a descriptor,
# and so is a wide one, since pandas is slow on many columns that are not in one block.
_MAPPED_BYTES = 16 * 1024**2
_MOST_MAPPED_COLUMNS = 64


def write_frame(frame: Any, path: str, encode: Convert) -> None:
    columns, notes = [], []
    for label, column in frame.items():
        try:
            array, note = _to_arrow(column, encode)
        except EncodingError as error:
            raise error.within(f"[{label!r}]") from None
        columns.append((label, array))
        notes.append(note)
    try:
        attrs = encode(dict(frame.attrs))
    except EncodingError as error:
        raise error.within(".attrs") from None
    labels = _index_as_text(frame.columns, encode)
    arrow.write(_table(frame.index, columns, {"columns": notes, "labels": labels, "attrs": attrs}, encode), path)


def read_frame(path: str, decode: Convert) -> Any:
    pandas = _pandas()
    mapping = arrow.PrivateMapping(path) if os.path.getsize(path) >= _MAPPED_BYTES else None
    table = arrow.read(path) if mapping is None else mapping.table
    about, index = _about(table), _index_of(table, decode)
    columns = {at: _from_arrow(table[at], note, decode) for at, note in enumerate(about["columns"])}
    copy = True
    if mapping is not None and len(columns) <= _MOST_MAPPED_COLUMNS:
        copy = False
        for at, note in enumerate(about["columns"]):
            columns[at] = mapping.writable(columns[at].to_numpy()) if note["as"] == "numpy" else columns[at].copy()
    frame = pandas.DataFrame(columns, index=pandas.RangeIndex(len(index)), copy=copy)
    frame.index, frame.columns = index, _index_from_text(about["labels"], decode)
    frame.attrs = decode(about["attrs"])
    return frame


def rows_of(table: Any, decode: Convert) -> list[dict[str, Any]]:
    """Return a dict for each row of a frame's table. It has the named levels of the index, and None for a gap."""
    about = _about(table)
    levels = zip(about["index"]["levels"], decode(about["index"]["names"]))
    notes = [*about["columns"], *(None if name is None else note for note, name in levels)]
    rows: list[dict[str, Any]] = [{} for _ in range(table.num_rows)]
    for name, column, note in zip(table.column_names, table.columns, notes):
        if note is not None:
            series = _from_arrow(column, note, decode)
            for row, cell, missing in zip(rows, series.tolist(), series.isna()):
                row[name] = None if missing else cell
    return rows


def write_series(series: Any, path: str, encode: Convert) -> None:
    frame = series.to_frame("values")
    frame.attrs = {"name": series.name, "attrs": series.attrs}
    write_frame(frame, path, encode)


def read_series(path: str, decode: Convert) -> Any:
    frame = read_frame(path, decode)
    series = frame.pop("values")
    series.name, series.attrs = frame.attrs["name"], frame.attrs["attrs"]
    return series


def write_array(array: Any, path: str, encode: Convert) -> None:
    write_series(_pandas().Series(array), path, encode)


def read_array(path: str, decode: Convert) -> Any:
    return read_series(path, decode).array


def write_index(index: Any, sink: Any, encode: Convert) -> None:
    arrow.write(_table(index, [], {"columns": []}, encode), sink)


def read_index(source: str | bytes, decode: Convert) -> Any:
    return _index_of(arrow.read(source), decode)


def _pandas() -> Any:
    return library("pandas", "A pandas frame")


def _about(table: Any) -> Any:
    return json.loads(table.schema.metadata[_METADATA_KEY])


def _table(index: Any, columns: list[tuple[Any, Any]], about: Note, encode: Convert) -> Any:
    """Return the table of the columns, followed by the levels of the index."""
    pandas = _pandas()
    note: Note = {"names": encode(list(index.names)), "multi": isinstance(index, pandas.MultiIndex), "levels": []}
    if isinstance(index, pandas.RangeIndex):
        note["range"] = [index.start, index.stop, index.step]
    else:
        unnamed = index.set_names([None] * index.nlevels)  # or pandas would take a level's number for a name
        for level, name in enumerate(index.names):
            values = unnamed.get_level_values(level)
            try:
                array, level_note = _to_arrow(pandas.Series(values, dtype=values.dtype, copy=False), encode)
            except EncodingError as error:
                raise error.within(".index") from None
            columns.append(("index" if name is None else name, array))
            note["levels"].append(level_note)
        if isinstance(index, (pandas.DatetimeIndex, pandas.TimedeltaIndex)):
            note["freq"] = _frequency(index)
    metadata = {_METADATA_KEY: dumps({**about, "index": note})}
    return arrow.pyarrow().Table.from_arrays([array for _, array in columns], _unique(columns), metadata=metadata)


def _unique(columns: list[tuple[Any, Any]]) -> list[str]:
    """Return a distinct name for each column, which other readers of the file need."""
    names: dict[str, None] = {}
    for label, _ in columns:
        name = str(label)
        while name in names:
            name += f".{len(names)}"
        names[name] = None
    return list(names)


def _frequency(index: Any) -> str | None:
    """Return the name of an index's frequency, unless the name leaves something out, such as a calendar's holidays."""
    try:
        return index.freqstr if _pandas().tseries.frequencies.to_offset(index.freqstr) == index.freq else None
    except ValueError:
        return None


def _index_of(table: Any, decode: Convert) -> Any:
    pandas, about = _pandas(), _about(table)
    note = about["index"]
    names = decode(note["names"])
    if "range" in note:
        return pandas.RangeIndex(*note["range"], name=names[0])
    levels = []
    for at, level_note in enumerate(note["levels"], len(about["columns"])):
        values = _from_arrow(table[at], level_note, decode)
        levels.append(pandas.Index(values, dtype=values.dtype, copy=True, tupleize_cols=False))
    if note["multi"]:
        return pandas.MultiIndex.from_arrays(levels, names=names)
    index = levels[0]
    index.name = names[0]
    if note.get("freq"):
        index.freq = note["freq"]
    return index


def _index_as_text(index: Any, encode: Convert) -> str:
    """Return a small index, such as the labels of the columns, in a form that fits in the metadata."""
    sink = arrow.pyarrow().BufferOutputStream()
    write_index(index, sink, encode)
    return base64.b64encode(sink.getvalue()).decode()


def _index_from_text(text: str, decode: Convert) -> Any:
    return read_index(base64.b64decode(text), decode)


def _to_arrow(column: Any, encode: Convert) -> tuple[Any, Note]:
    """Return a Series as an Arrow array, and the note that `_from_arrow` needs."""
    pandas, pyarrow, dtype = _pandas(), arrow.pyarrow(), column.dtype
    if not isinstance(dtype, pandas.api.extensions.ExtensionDtype):
        values = column.to_numpy()
        if dtype.kind in "biufmM" and dtype.itemsize <= 8 and dtype.isnative:
            return pyarrow.array(values), {"as": "numpy", "dtype": dtype.str}
        if dtype.kind == "O" and (plain := _plain_objects(values)):
            return plain
    elif isinstance(dtype, pandas.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        words = pyarrow.array([str(each) for each in dtype.categories], pyarrow.large_string())
        note = {"as": "category", "categories": _index_as_text(dtype.categories, encode), "ordered": dtype.ordered}
        return pyarrow.DictionaryArray.from_arrays(pyarrow.array(codes, mask=codes < 0), words), note
    elif isinstance(dtype, pandas.DatetimeTZDtype):
        instants = pyarrow.array(column.dt.tz_convert("UTC"))
        # These zones go by their name, from which pandas makes its own default kind: pytz's, before pandas 3.
        if type(dtype.tz).__module__.startswith(("dateutil", "pytz")):
            return instants, {"as": "zoned", "zone": pyarrow.array(column.iloc[:0]).type.tz}
        return instants, {"as": "zoned", "zone": encode(dtype.tz)}
    elif isinstance(dtype, pandas.StringDtype):
        note = {"as": "string", "storage": dtype.storage, "nan": dtype.na_value is not pandas.NA}
        try:
            return pyarrow.array(column), note
        except UnicodeError:
            raise EncodingError("has text that is not valid Unicode. Store it as bytes.") from None
    elif isinstance(dtype, pandas.ArrowDtype):
        return pyarrow.array(column), {"as": "arrow"}
    elif isinstance(dtype, pandas.IntervalDtype):
        ends = [_to_arrow(pandas.Series(end), encode) for end in (column.array.left, column.array.right)]
        pairs = pyarrow.StructArray.from_arrays([array for array, _ in ends], ["left", "right"])
        return pairs, {"as": "interval", "ends": ends[0][1], "closed": dtype.closed}
    elif hasattr(dtype, "__from_arrow__"):
        return pyarrow.array(column), {"as": "extension", "dtype": str(dtype)}
    cells = encode(column.tolist())
    return pyarrow.array(map(dumps, cells), pyarrow.large_string(), size=len(cells)), {
        "as": "json",
        "dtype": str(dtype),
    }


def _plain_objects(values: Any) -> tuple[Any, Note] | None:
    """Convert a column of Python objects if Arrow has a type that gives every one of them back as it is."""
    pandas, pyarrow, numpy = _pandas(), arrow.pyarrow(), library("numpy", "A pandas frame")
    missing = pandas.isna(values)
    present, blanks = set(map(type, values[~missing])), set(map(type, values[missing]))
    if len(present) != 1 or blanks not in (set(), {type(None)}, {float}):
        return None
    cls, note = present.pop(), {"as": "objects", "nan": float in blanks}
    types = {str: pyarrow.large_string(), bytes: pyarrow.large_binary(), datetime.date: pyarrow.date32()}
    types.update({bool: pyarrow.bool_(), int: pyarrow.int64()})
    if cls is numpy.ndarray:
        shapes = {(each.ndim, each.dtype) for each in values[~missing]}
        ndim, dtype = shapes.pop()
        if not shapes and ndim == 1 and dtype.kind in "iuf" and dtype.itemsize <= 8 and dtype.isnative:
            types[cls] = pyarrow.large_list(pyarrow.from_numpy_dtype(dtype))
            note["as"] = "arrays"
    try:
        return (pyarrow.array(values, types[cls], mask=missing), note) if cls in types else None
    except (OverflowError, UnicodeError):
        return None


def _from_arrow(column: Any, note: Note, decode: Convert) -> Any:
    """Return a Series, which may share read-only memory with the column."""
    pandas, numpy, way = _pandas(), library("numpy", "A pandas frame"), note["as"]
    if way == "numpy":
        values = column.to_numpy().astype(note["dtype"], copy=False)
    elif way == "category":
        codes = [chunk.indices.fill_null(-1).to_numpy() for chunk in column.chunks]
        dtype = pandas.CategoricalDtype(_index_from_text(note["categories"], decode), note["ordered"])
        values = pandas.Categorical.from_codes(numpy.concatenate(codes) if codes else [], dtype=dtype)
    elif way == "zoned":
        return pandas.Series(column.to_numpy()).dt.tz_localize("UTC").dt.tz_convert(decode(note["zone"]))
    elif way == "string":
        values = _strings(column, note)
    elif way == "arrow":
        values = pandas.arrays.ArrowExtensionArray(column)
    elif way == "interval":
        left, right = (_from_arrow(end, note["ends"], decode) for end in column.flatten())
        values = pandas.arrays.IntervalArray.from_arrays(left, right, note["closed"], copy=True)
    elif way == "extension":
        values = pandas.api.types.pandas_dtype(note["dtype"]).__from_arrow__(column)
    else:
        cells = _cells(column, note, decode)
        series = pandas.Series(numpy.fromiter(cells, object, len(cells)), dtype=object, copy=False)
        return series.astype(note["dtype"]) if note.get("dtype", "object") != "object" else series
    return pandas.Series(values, dtype=values.dtype, copy=False)


def _strings(column: Any, note: Note) -> Any:
    pandas = _pandas()
    try:
        dtype = pandas.StringDtype(note["storage"], *([float("nan")] if note["nan"] else []))
    except TypeError:
        # The text type of pandas 3, in a version that keeps such text as objects.
        return column.to_numpy()
    return dtype.__from_arrow__(column)


def _cells(column: Any, note: Note, decode: Convert) -> list[Any]:
    if note["as"] == "json":
        return [decode(json.loads(text)) for text in column.to_pylist()]
    blank = float("nan") if note["nan"] else None
    if note["as"] == "arrays":
        return [blank if each is None else each.copy() for each in column.to_numpy()]
    return [blank if each is None else each for each in column.to_pylist()]
