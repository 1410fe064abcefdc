"""Turns the `items` of a batch task into something that the controller can read."""

import itertools
import json
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from warmfleet.airflow.compat import read_sequence
from warmfleet.airflow.functions.arguments import EncodedValues, classes_named_in
from warmfleet.airflow.storage import sources
from warmfleet.airflow.storage.paths import storage_path
from warmfleet.airflow.storage.rows import as_cell, as_json_text
from warmfleet.airflow.xcoms.batch_results import ResultsReference
from warmfleet.airflow.xcoms.stored_values import ValueFetcher
from warmfleet.airflow.xcoms.values import StoredValue, to_xcom
from warmfleet.client import Client
from warmfleet.client.uploads.json_values import as_json
from warmfleet.model.errors import InvalidInputError
from warmfleet.model.limits import MAX_ITEM_BYTES
from warmfleet.model.requests import BatchResults
from warmfleet.model.spec import JobOutputs, Upload
from warmfleet.model.statuses import JobStatus
from warmfleet.runtime.values.nodes import escape

if TYPE_CHECKING:
    from airflow.sdk import ObjectStoragePath

_OUTPUTS = re.compile(r"job://([0-9]{1,15})(?:/(.*))?")
# How many results of an earlier batch are read to learn which classes must travel with the function.
_SAMPLE_SIZE = 200
_STOPPING_SECONDS = 300


class Items(NamedTuple):
    """Where the controller finds a batch's items, and what a function needs in order to read them."""

    source: Upload | JobOutputs | BatchResults
    encoded: bool = False
    classes: Sequence[type] = ()
    versions: Upload | None = None  # as in `Batch.item_versions`


def prepare_items(
    items: Any, client: Client, *, for_function: bool, folder: Path | None = None, cached: bool = False
) -> Items:
    """Return the source of the items, which are uploaded unless the controller has them.

    :param folder: where a relative path starts
    :param cached: whether the batch uses the cache, which must then notice a change in a file of a glob
    """
    if isinstance(items, str) and (found := _OUTPUTS.fullmatch(items.strip())):
        if not sources.is_parquet(found[0]):
            return Items(JobOutputs(job_id=int(found[1]), path=found[2] or ""))
        with tempfile.TemporaryDirectory() as scratch, client.download_outputs(found[0], scratch).open("rb") as file:
            return _upload_rows(sources.parquet_rows(file, found[0]), client, for_function)
    if isinstance(items, Mapping) and ("results" in items or "batch_id" in items):
        return _from_batch(ResultsReference.of(items), client)
    if not isinstance(items, list | tuple) and sources.names_files(items):
        path = storage_path(items, "items", folder or Path.cwd())
        if sources.is_glob(path):
            return _from_glob(path, client, cached)
        return _from_file(path, client, for_function)
    if isinstance(items, StoredValue) and items.node["format"] in sources.FRAME_FORMATS:
        with ValueFetcher(lambda controller_id, _: client.pinned(controller_id)) as fetcher:
            rows = sources.frame_rows(fetcher.fetch(items.node), items.node["format"])
            return _upload_rows(rows, client, for_function)
    if isinstance(items, StoredValue) and items.node["format"] == "path":
        with ValueFetcher(lambda controller_id, _: client.pinned(controller_id)) as fetcher:
            if (copy := Path(fetcher.fetch(items.node))).is_file():
                return _from_file(storage_path(copy, "items"), client, for_function)
    if isinstance(items, StoredValue) and items.node["format"] == "jsonl":
        with ValueFetcher(lambda controller_id, _: client.pinned(controller_id)) as fetcher:
            items = to_xcom(fetcher.elements(items))
    if isinstance(items, str | bytes) or not isinstance(items, Sequence):
        raise InvalidInputError(
            f"`items` is {_described(items)}. Give a list, a JSON Lines or Parquet file, a glob, a frame that a pool "
            f"function has returned, or another batch's `.results` or `.failed_items`.{_hint(items)}"
        )
    if not for_function:
        return Items(client.upload_items(as_json(items, "items", read_sequence)))
    values = EncodedValues(read_sequence(items), "items[{}]".format, MAX_ITEM_BYTES, client)
    return Items(client.upload_items(values.data), values.encoded, values.classes)


def _from_batch(reference: ResultsReference, client: Client) -> Items:
    # This raises on another controller, where the same id would mean another job.
    client, batch_id = client.pinned(reference.controller_id), reference.batch_id
    if reference.failed_items and client.job(batch_id).status is JobStatus.CANCELLING:
        client.wait(batch_id, _STOPPING_SECONDS)  # a task that has run out of time does not wait for its batch to stop
    sample = client.result_page(batch_id, limit=_SAMPLE_SIZE).items
    if reference.failed_items:
        sample += tuple(itertools.islice(client.results(batch_id, failed=True), _SAMPLE_SIZE))
        classes = classes_named_in([item.item for item in sample if item.item_encoded])
    else:
        classes = classes_named_in([item.result for item in sample if item.encoded])
    return Items(BatchResults(job_id=batch_id, failed_items=reference.failed_items), classes=classes)


def _from_glob(pattern: "ObjectStoragePath", client: Client, cached: bool) -> Items:
    files = sources.matching_files(pattern)
    versions = client.upload_items(sources.file_version(pattern, each) for each in files.values()) if cached else None
    return Items(client.upload_items(list(files)), versions=versions)


def _from_file(path: "ObjectStoragePath", client: Client, for_function: bool) -> Items:
    sources.require_item_file(path)
    if sources.is_parquet(path.name):
        with path.fs.open(path.path, "rb") as file:
            return _upload_rows(sources.parquet_rows(file, path), client, for_function)
    with tempfile.TemporaryDirectory(prefix="warmfleet-items-") as scratch:
        return Items(client.upload(sources.copy_lines(path, Path(scratch)), use_gitignore=False))


def _upload_rows(groups: Iterable[list[Any]], client: Client, for_function: bool) -> Items:
    """Upload the rows of a table, with only one group in memory. A command gets a date and the like as text."""
    if not for_function:
        return Items(client.upload_items(json.loads(as_json_text(as_cell(row))) for rows in groups for row in rows))
    encoded, classes = False, dict[type, None]()

    def encode() -> Iterator[Any]:
        nonlocal encoded
        start = 0
        for rows in groups:
            values = EncodedValues(rows, lambda at, start=start: f"items[{start + at}]", MAX_ITEM_BYTES, client)  # type: ignore[misc]
            # A later group may be more than JSON, so this one must be right either way.
            data = values.data if values.encoded else escape(values.data)
            encoded = encoded or values.encoded or data != values.data
            classes.update(dict.fromkeys(values.classes))
            start += len(rows)
            yield from data

    upload = client.upload_items(encode())
    return Items(upload, encoded, list(classes))


def _described(items: object) -> str:
    return repr(items) if items is None or isinstance(items, StoredValue) else f"of type {type(items).__name__}"


def _hint(items: object) -> str:
    """Return a sentence on the likely mistake behind an unusable `items`."""
    if items is None:
        return " Did the task that supplies it return nothing, or leave no files?"
    if isinstance(items, str):
        return " A template gives a string unless the DAG has render_template_as_native_obj=True."
    return " Sort a set, so that a retry finds the same order." if isinstance(items, set | frozenset) else ""
