"""The values that hold no other value: times, numbers, bytes and the like. This is the fixed list of their types."""

from __future__ import annotations

import base64
import datetime
import sys
from collections.abc import Callable
from typing import Any

from .errors import DecodingError, EncodingError, MissingCodeError, library
from .nodes import TAG, Node, node

# The types that `str` writes and their own constructor reads, by the kind of their node.
_TEXT_TYPES = {
    "complex": ("builtins", "complex"),
    "decimal": ("decimal", "Decimal"),
    "fraction": ("fractions", "Fraction"),
    "uuid": ("uuid", "UUID"),
    "path": ("pathlib", "PosixPath"),
    "pure path": ("pathlib", "PurePosixPath"),
    "pure windows path": ("pathlib", "PureWindowsPath"),
    **{f"IPv{v}{part}": ("ipaddress", f"IPv{v}{part}") for v in "46" for part in ("Address", "Network", "Interface")},
    **{name: ("pydantic", name) for name in ("AnyUrl", "AnyHttpUrl", "HttpUrl")},
}
_TEXT_KINDS = {place: kind for kind, place in _TEXT_TYPES.items()}


def is_instance(value: Any, module: str, name: str) -> bool:
    """Tell whether the value is of a library's class, without importing the library."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def encode_scalar(value: Any) -> Node | None:
    """Return the node for a value, or None if its type is not one of this module's."""
    package = type(value).__module__.partition(".")[0]
    if kind := _TEXT_KINDS.get((package, type(value).__name__)):
        return node(kind, str(value))
    if package == "pandas" and (found := _encode_pandas(value)):
        return found
    if is_instance(value, "numpy", "generic"):
        return _encode_numpy(value)
    if isinstance(value, (bytes, bytearray)):
        return node("bytes" if isinstance(value, bytes) else "bytearray", base64.b64encode(value).decode())
    if isinstance(value, range):
        return node("range", [value.start, value.stop, value.step])
    found = _encode_time(value)
    if found and package == "pendulum":
        found["pendulum"] = True
    return found


def decode_scalar(data: Node) -> Any:
    kind = data[TAG]
    if kind in _TEXT_TYPES:
        module, name = _TEXT_TYPES[kind]
        return getattr(library(module, f"A {name}"), name)(str(data["value"]))
    if kind not in _DECODERS:
        raise DecodingError(f"A value is of the unknown kind {kind!r}. Did a later version of Warmfleet write it?")
    value = _DECODERS[kind](data)
    return _as_pendulum(value, data) if data.get("pendulum") else value


def _encode_time(value: Any) -> Node | None:
    if isinstance(value, (datetime.datetime, datetime.time)):
        if isinstance(value, datetime.datetime):
            found = node("datetime", datetime.datetime.isoformat(value))
        else:
            found = node("time", datetime.time.isoformat(value))
        if zone := zone_name(value.tzinfo):
            found["zone"] = zone
        return {**found, "fold": 1} if value.fold else found
    if isinstance(value, datetime.date):
        return node("date", datetime.date.isoformat(value))
    if isinstance(value, datetime.timedelta):
        # Read through the base class, since pendulum's `Duration` gives these names other meanings.
        parts = [vars(datetime.timedelta)[name].__get__(value) for name in ("days", "seconds", "microseconds")]
        found = node("timedelta", parts)
        calendar = [getattr(value, name, 0) for name in ("years", "months")]
        return {**found, "calendar": calendar} if any(calendar) and type(value).__name__ == "Duration" else found
    if isinstance(value, datetime.tzinfo):
        zone, offset = zone_name(value), value.utcoffset(None)
        if zone or offset is not None:
            return node("zone", zone or (offset or datetime.timedelta()).total_seconds())
    return None


def zone_name(zone: datetime.tzinfo | None) -> str | None:
    """Return the IANA name of a zone from zoneinfo, pendulum or pytz. A fixed offset has none."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    return name if isinstance(name, str) else None


def _zone(name: str | float) -> datetime.tzinfo:
    if not isinstance(name, str):
        return datetime.timezone(datetime.timedelta(seconds=name))
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except zoneinfo.ZoneInfoNotFoundError:
        if name == "UTC":
            return datetime.timezone.utc
        raise MissingCodeError(
            f'This machine does not know the time zone {name}. On a worker, add "tzdata" to the pool\'s `requirements`.'
        ) from None


def _decode_time(cls: Any, data: Node) -> Any:
    written = cls.fromisoformat(data["value"]).replace(fold=data.get("fold", 0))
    if "zone" not in data:
        return written
    zoned = written.replace(tzinfo=_zone(data["zone"]))
    if cls is datetime.time or zoned.utcoffset() == written.utcoffset():
        return zoned
    # The two ends disagree about the zone's rules, as pytz and zoneinfo can. The instant is what must not change.
    return written.astimezone(zoned.tzinfo)


def _as_pendulum(value: Any, data: Node) -> Any:
    """Return pendulum's subclass of a time, as Airflow's context has it. Without pendulum, return the time itself."""
    try:
        pendulum = library("pendulum", "A time")
    except MissingCodeError:
        return value
    if isinstance(value, datetime.datetime):
        offset = value.utcoffset()
        zone = None if offset is None else pendulum.timezone(data.get("zone") or int(offset.total_seconds()))
        return pendulum.DateTime(*value.timetuple()[:6], value.microsecond, tzinfo=zone, fold=value.fold)
    if isinstance(value, datetime.date):
        return pendulum.Date(value.year, value.month, value.day)
    if isinstance(value, datetime.time):
        return pendulum.Time(value.hour, value.minute, value.second, value.microsecond, value.tzinfo, fold=value.fold)
    if isinstance(value, datetime.timedelta):
        years, months = data.get("calendar", (0, 0))
        days = value.days - 365 * years - 30 * months
        return pendulum.Duration(days, value.seconds, value.microseconds, years=years, months=months)
    return pendulum.timezone(data["value"] if isinstance(data["value"], str) else int(data["value"]))


def _encode_numpy(value: Any) -> Node:
    dtype = value.dtype
    if dtype.kind in "biuU":
        return node("numpy", value.item(), dtype=dtype.str)
    if dtype.kind == "f":
        return node("numpy", repr(value.item()) if dtype.itemsize <= 8 else str(value), dtype=dtype.str)
    if dtype.kind == "S":
        return node("numpy bytes", bytes(value).hex(), dtype=dtype.str)
    if dtype.kind in "cmM":
        return node("numpy bytes", value.tobytes().hex(), dtype=dtype.str)
    raise EncodingError("is a record of a NumPy array. Pass the array, or call `.item()` on the record.")


def _decode_numpy(data: Node) -> Any:
    numpy = library("numpy", "A NumPy number")
    dtype = numpy.dtype(str(data["dtype"]))
    if data[TAG] == "numpy":
        return dtype.type(data["value"])
    content = bytes.fromhex(data["value"])
    return dtype.type(content) if dtype.kind == "S" else numpy.frombuffer(content, dtype)[0]


def _encode_pandas(value: Any) -> Node | None:
    pandas = sys.modules["pandas"]
    if value is pandas.NA or value is pandas.NaT:
        return node("pandas missing", "NA" if value is pandas.NA else "NaT")
    if isinstance(value, (pandas.Timestamp, pandas.Timedelta)):
        zone = getattr(value, "tzinfo", None)
        # Some zones, such as dateutil's, have neither a name nor one offset. The time then keeps its present offset.
        named = zone and (zone_name(zone) or value.utcoffset().total_seconds())
        return node("pandas time", _encode_numpy(value.asm8), zone=named, text=str(value))
    if isinstance(value, pandas.Period):
        return node("pandas period", value.ordinal, freq=value.freqstr)
    return None


def _decode_pandas(data: Node) -> Any:
    pandas = library("pandas", "A pandas value")
    if data[TAG] == "pandas missing":
        return pandas.NA if data["value"] == "NA" else pandas.NaT
    if data[TAG] == "pandas period":
        return pandas.Period(ordinal=data["value"], freq=data["freq"])
    value = _decode_numpy(data["value"])
    if value.dtype.kind == "m":
        return pandas.Timedelta(value)
    stamp = pandas.Timestamp(value)
    return stamp if data["zone"] is None else stamp.tz_localize("UTC").tz_convert(_zone(data["zone"]))


_DECODERS: dict[str, Callable[[Node], Any]] = {
    "float": lambda data: float(data["value"]),
    "bytes": lambda data: base64.b64decode(data["value"]),
    "bytearray": lambda data: bytearray(base64.b64decode(data["value"])),
    "range": lambda data: range(*data["value"]),
    "date": lambda data: datetime.date.fromisoformat(data["value"]),
    "datetime": lambda data: _decode_time(datetime.datetime, data),
    "time": lambda data: _decode_time(datetime.time, data),
    "timedelta": lambda data: datetime.timedelta(*data["value"]),
    "zone": lambda data: _zone(data["value"]),
    "numpy": _decode_numpy,
    "numpy bytes": _decode_numpy,
    "pandas missing": _decode_pandas,
    "pandas period": _decode_pandas,
    "pandas time": _decode_pandas,
}
