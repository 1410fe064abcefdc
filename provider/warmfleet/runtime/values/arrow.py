"""Reads and writes files in Arrow's IPC format, which is also known as Feather."""

from __future__ import annotations

import mmap
import re
from typing import Any

from .errors import MissingCodeError, library


def pyarrow() -> Any:
    module = library("pyarrow", "Storing or reading a frame")
    # Earlier versions unpickle whatever a file's schema tells them to (CVE-2023-47248).
    if tuple(map(int, re.findall(r"\d+", module.__version__)[:3])) < (14, 0, 1):
        raise MissingCodeError(
            f"Storing or reading a frame needs pyarrow 14.0.1 or later, and this Python has {module.__version__}. "
            'On a worker, add "pyarrow>=14.0.1" to the pool\'s `requirements`.'
        )
    return module


def write(table: Any, sink: Any) -> None:
    """Write a table or a record batch, uncompressed so that reading it costs no more than a copy."""
    ipc = pyarrow().ipc
    with ipc.new_file(sink, table.schema, options=ipc.IpcWriteOptions(unify_dictionaries=True)) as writer:
        writer.write(table)


def read(source: str | bytes) -> Any:
    """Return the table in a file or in bytes. A file is mapped read-only, and may be deleted while the table lives."""
    arrow = pyarrow()
    with arrow.memory_map(source) if isinstance(source, str) else arrow.BufferReader(source) as file:
        return arrow.ipc.open_file(file).read_all()


class PrivateMapping:
    """The table in a file that is mapped copy-on-write: its memory can be changed, and the file stays as it is."""

    def __init__(self, path: str) -> None:
        with open(path, "rb") as file:
            self._memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        self._buffer = pyarrow().py_buffer(self._memory)
        self.table = pyarrow().ipc.open_file(self._buffer).read_all()

    def writable(self, values: Any) -> Any:
        """Return a NumPy array that can be changed. One that is a view of the table needs no copy for that."""
        offset = values.ctypes.data - self._buffer.address
        if not (values.flags.c_contiguous and 0 <= offset <= self._buffer.size - values.nbytes):
            return values.copy()
        return library("numpy", "A frame").frombuffer(self._memory, values.dtype, len(values), offset)


def write_parquet(table: Any, path: str) -> None:
    library("pyarrow.parquet", "Writing Parquet").write_table(table, path)
