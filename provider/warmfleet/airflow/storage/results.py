"""Writes a batch's items and their results to the file that `results_to` names."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from warmfleet.airflow.storage.columns import Column
from warmfleet.airflow.storage.paths import publish, storage_path
from warmfleet.airflow.storage.rows import JSON_LINES_SUFFIXES, PARQUET_SUFFIXES, as_cell, as_json_text, require
from warmfleet.airflow.xcoms.stored_values import ValueFetcher
from warmfleet.airflow.xcoms.values import StoredValue, find_class, note_origin
from warmfleet.client import Client
from warmfleet.model.errors import InvalidInputError
from warmfleet.model.limits import MIB
from warmfleet.model.views import ItemResult, Job
from warmfleet.runtime.values import Decoder, DecodingError, arrow, references_in
from warmfleet.runtime.values.nodes import Node, key_of

if TYPE_CHECKING:
    from airflow.sdk import ObjectStoragePath

Row = dict[str, Any]
# A group of rows ends with its page of results, or once it holds this much of stored values.
_GROUP_BYTES = 8 * MIB


class _ContentDecoder(Decoder):
    """Loads stored values, since a reference expires. A stored file has no place in a row, and is named instead."""

    def stored(self, reference: Node) -> Any:
        return str(StoredValue(reference)) if reference["format"] == "path" else super().stored(reference)


def results_path(value: Any) -> "ObjectStoragePath":
    """Return `results_to` as a path, or raise an error if no results could be written there."""
    path = storage_path(value, "results_to")
    if path.suffix.lower() in PARQUET_SUFFIXES:
        require("pyarrow.parquet", "Writing Parquet")
    elif path.suffix.lower() not in JSON_LINES_SUFFIXES:
        raise InvalidInputError(f"`results_to` is {path}. End it with .jsonl or .parquet, which chooses the format.")
    return path


def write_results(client: Client, batch: Job, target: "ObjectStoragePath") -> None:
    """Write a row for each item of a batch that has ended, in order."""
    groups = functools.partial(_groups_of_rows, client, batch)
    with tempfile.TemporaryDirectory(prefix="warmfleet-results-") as folder:
        file = Path(folder, "results")
        if target.suffix.lower() in PARQUET_SUFFIXES:
            _write_parquet(groups, file)
        else:
            with file.open("wb") as lines:
                lines.writelines(as_json_text(row) + b"\n" for rows in groups() for row in rows)
        publish(file, target)


def _groups_of_rows(client: Client, batch: Job) -> Iterator[list[Row]]:
    offset: int | None = 0
    while offset is not None:
        page = client.result_page(batch.id, offset)
        pending, offset = list(reversed(page.items)), page.next
        while pending:
            rows, sizes = [], dict[str, int]()
            with ValueFetcher(lambda *_: client) as fetcher:
                decoder = _ContentDecoder(find_class, fetcher.fetch, fetcher.scratch)
                while pending and sum(sizes.values()) < _GROUP_BYTES:
                    item = pending.pop()
                    encoded = [item.item if item.item_encoded else None, item.result if item.encoded else None]
                    note_origin(encoded, batch.controller_id, None)
                    sizes.update((key_of(each), each["bytes"]) for each in references_in(encoded))
                    rows.append(_row(item, decoder))
            yield rows


def _row(item: ItemResult, decoder: Decoder) -> Row:
    try:
        return {
            "index": item.index,
            "item": as_cell(decoder.decode(item.item)) if item.item_encoded else item.item,
            "status": item.status and item.status.value,
            "result": as_cell(decoder.decode(item.result)) if item.encoded else item.result,
            "reason": item.reason,
            "job_id": item.job_id,
        }
    except DecodingError as error:
        raise InvalidInputError(f"`results_to`: item {item.index} cannot be written. {error}") from None


def _write_parquet(groups: Callable[[], Iterator[list[Row]]], file: Path) -> None:
    """Read the rows twice, since a Parquet file needs its columns' types before its first row."""
    pyarrow, parquet = arrow.pyarrow(), require("pyarrow.parquet", "Writing Parquet")
    varying = {"item": Column(), "result": Column()}
    for rows in groups():
        for name, column in varying.items():
            column.add([row[name] for row in rows])
    types = {name: column.parquet_type() for name, column in varying.items()}
    as_text = [name for name, found in types.items() if found is None]
    number, text = pyarrow.int64(), pyarrow.string()
    types |= dict.fromkeys(as_text, text)
    columns = {"index": number, "item": types["item"], "status": text, "result": types["result"]}
    schema = pyarrow.schema({**columns, "reason": text, "job_id": number})
    with parquet.ParquetWriter(file, schema) as writer:
        for rows in groups():
            for row in rows:
                row.update({name: as_json_text(row[name]).decode() for name in as_text if row[name] is not None})
            writer.write_table(pyarrow.Table.from_pylist(rows, schema))
