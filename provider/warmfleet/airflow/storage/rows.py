"""Turns values into what a row of JSON Lines or Parquet can hold."""

import dataclasses
import datetime
import decimal
import enum
from importlib import import_module
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from warmfleet.model.errors import InvalidInputError
from warmfleet.runtime.values.scalars import is_instance

PARQUET_SUFFIXES = (".parquet", ".pq")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_CELLS = (str, int, float, bytes, datetime.date, datetime.time, datetime.timedelta, decimal.Decimal)


def as_cell(value: Any) -> Any:
    """Return a value as dicts, lists and the scalars that Parquet has types for. A frame becomes a list of rows."""
    if isinstance(value, enum.Enum):
        return as_cell(value.value)
    if isinstance(value, dict):
        return {key: as_cell(each) for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [as_cell(each) for each in value]
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, datetime.datetime) and getattr(value, "nanosecond", None):
        return value.isoformat()  # both writers would take a pandas `Timestamp` for a datetime, and round it
    if isinstance(value, _CELLS):
        return value
    if isinstance(value, BaseModel):
        return as_cell(dict(value))
    if dataclasses.is_dataclass(value):
        return {field.name: as_cell(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if is_instance(value, "pandas", "DataFrame") or is_instance(value, "pandas", "Series"):
        return as_cell(_pandas_rows(value))
    if type(value).__module__ == "numpy" and value.dtype.kind in "mM":
        return value.astype(str).tolist()  # `tolist` alone gives nanoseconds as bare numbers
    for method in ("to_dicts", "to_pylist", "to_list", "tolist"):
        if hasattr(value, method):
            return as_cell(getattr(value, method)())
    return to_jsonable_python(value, serialize_unknown=True)


def _pandas_rows(value: Any) -> Any:
    """Return a frame or a series as a list. Its index is kept, unless that only numbers the rows."""
    if any(value.index.names) or value.index.dtype.kind not in "iu":
        if value.ndim == 1:
            value = value.to_frame("value" if value.name in (None, *value.index.names) else value.name)
        # A column may have the name of a level, as after `set_index(..., drop=False)`.
        value = value.rename_axis([f"{name}_index" if name in value.columns else name for name in value.index.names])
        value = value.reset_index()
    return value.to_list() if value.ndim == 1 else value.to_dict("records")


def as_json_text(cell: Any) -> bytes:
    """Return what `as_cell` gave as JSON: a time in ISO 8601, bytes in Base64, and NaN or an infinity as null."""
    try:
        return to_json(cell, bytes_mode="base64", inf_nan_mode="null")
    except PydanticSerializationError as error:
        raise InvalidInputError(f"A value cannot be written as JSON: {error}") from None


def require(module: str, purpose: str) -> Any:
    """Import a library that Airflow need not have."""
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise InvalidInputError(f"{purpose} needs {package} in Airflow's own Python. Install it there.") from None
