"""Finds the Parquet type of a column whose cells come a group at a time."""

import datetime
import decimal
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from warmfleet.airflow.storage.rows import require
from warmfleet.runtime.values import arrow

# A subclass stands before its base.
_KINDS = (
    *(bool, int, float, decimal.Decimal, str, bytes, list, dict),
    *(datetime.datetime, datetime.date, datetime.time, datetime.timedelta),
)
_LARGEST_EXACT_FLOAT = 2**53
_COMPATIBLE = ({"int", "float"}, {"int", "large int"})
_FEW_KEYS = 1000


class Column:
    """The one type that holds all the cells of a column, without changing any of them."""

    def __init__(self) -> None:
        self._type = arrow.pyarrow().null()
        self._shape = _Shape()

    def add(self, cells: list[Any]) -> None:
        """Widen the type to hold these cells, which `as_cell` has made."""
        pyarrow, known, self._type = arrow.pyarrow(), self._type, None
        if known is not None and self._shape.takes(cells):
            try:
                schemas = [pyarrow.schema({"cell": each}) for each in (known, pyarrow.array(cells).type)]
                self._type = pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
            except (pyarrow.ArrowException, OverflowError, TypeError):
                return

    def parquet_type(self) -> Any:
        """Return the Arrow type, or None if no type fits. Parquet has none for a dict without keys, for example."""
        pyarrow, parquet = arrow.pyarrow(), require("pyarrow.parquet", "Writing Parquet")
        if self._type is not None:
            try:
                parquet.write_table(pyarrow.schema({"cell": self._type}).empty_table(), pyarrow.BufferOutputStream())
            except pyarrow.ArrowException:
                return None
        return self._type


@dataclass
class _Shape:
    """The kinds of value that have stood at one place in the cells.

    Arrow cannot be left to judge a mixture. Without an error, it turns `True` among floats into 1.0, and cuts the
    time off a `datetime` that follows a `date`.
    """

    kinds: set[str] = field(default_factory=set)
    parts: defaultdict[str | None, "_Shape"] = field(default_factory=lambda: defaultdict(_Shape))  # None in a list
    most_keys: int = 0  # of one dict

    def takes(self, cells: list[Any]) -> bool:
        """Note more cells, and tell whether all cells so far can share a type."""
        cells = [cell for cell in cells if cell is not None]
        self.kinds |= _kinds_of(cells)
        if (len(self.kinds) > 1 and self.kinds not in _COMPATIBLE) or "zoned time" in self.kinds:
            return False
        if "list" in self.kinds:
            return self.parts[None].takes([each for cell in cells for each in cell])
        return "dict" not in self.kinds or self._takes_dicts(cells)

    def _takes_dicts(self, cells: list[dict[Any, Any]]) -> bool:
        by_key = defaultdict(list)
        for cell in cells:
            self.most_keys = max(self.most_keys, len(cell))
            for key, each in cell.items():
                by_key[key].append(each)
        # Keys that are data, such as the words of a word count, would make a struct with a field for every word.
        if len(by_key.keys() | self.parts.keys()) > max(_FEW_KEYS, 2 * self.most_keys):
            return False
        return all(isinstance(key, str) and self.parts[key].takes(values) for key, values in by_key.items())


def _kinds_of(cells: list[Any]) -> set[str]:
    kinds = set()
    for found in set(map(type, cells)):
        kind = next((each for each in _KINDS if issubclass(found, each)), found)
        same: Iterator[Any] = (cell for cell in cells if type(cell) is found)
        if kind is int:
            kinds |= {"large int" if abs(cell) > _LARGEST_EXACT_FLOAT else "int" for cell in same}
        elif kind in (datetime.datetime, datetime.time):
            kinds |= {f"zoned {kind.__name__}" if cell.tzinfo else kind.__name__ for cell in same}
        else:
            kinds.add(kind.__name__)
    return kinds
