"""Reads and writes files in Arrow's IPC format, which is also known as Feather."""

from __future__ import annotations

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


def write_parquet(table: Any, path: str) -> None:
    library("pyarrow.parquet", "Writing Parquet").write_table(table, path)
