"""Turns the `items` of a batch task into something that the controller can read."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from warmfleet.airflow.compat import read_sequence
from warmfleet.airflow.functions.arguments import EncodedValues, classes_named_in
from warmfleet.airflow.xcoms.batch_results import ResultsReference
from warmfleet.airflow.xcoms.stored_values import ValueFetcher
from warmfleet.airflow.xcoms.values import StoredValue, to_xcom
from warmfleet.client import Client
from warmfleet.client.uploads.json_values import as_json
from warmfleet.model.errors import InvalidInputError
from warmfleet.model.limits import MAX_ITEM_BYTES
from warmfleet.model.requests import BatchResults
from warmfleet.model.spec import JobOutputs, Upload

_OUTPUTS = re.compile(r"job://([0-9]{1,15})(?:/(.*))?")
# How many results of an earlier batch are read to learn which classes must travel with the function.
_SAMPLE_SIZE = 200


class Items(NamedTuple):
    """Where the controller finds a batch's items, and what a function needs in order to read them."""

    source: Upload | JobOutputs | BatchResults
    encoded: bool = False
    classes: Sequence[type] = ()


def prepare_items(items: Any, client: Client, *, for_function: bool) -> Items:
    """Return the source of the items. A list is uploaded first."""
    if isinstance(items, str) and (found := _OUTPUTS.fullmatch(items.strip())):
        return Items(JobOutputs(job_id=int(found[1]), path=found[2] or ""))
    if isinstance(items, Mapping) and ("results" in items or "batch_id" in items):
        reference = ResultsReference.of(items)
        # This raises on another controller, where the same id would mean another job.
        sample = client.pinned(reference.controller_id).result_page(reference.batch_id, limit=_SAMPLE_SIZE).items
        classes = classes_named_in([item.result for item in sample if item.encoded])
        return Items(BatchResults(job_id=reference.batch_id), classes=classes)
    if isinstance(items, StoredValue) and items.node["format"] == "jsonl":
        with ValueFetcher(lambda controller_id, _: client.pinned(controller_id)) as fetcher:
            items = to_xcom(fetcher.elements(items))
    if isinstance(items, str | bytes) or not isinstance(items, Sequence):
        raise InvalidInputError(
            f"`items` is {_described(items)}. Give a list, job://ID/FILE for a JSON Lines file that a job has left, "
            f"or another batch's `.results`.{_hint(items)}"
        )
    if not for_function:
        return Items(client.upload_items(as_json(items, "items", read_sequence)))
    values = EncodedValues(read_sequence(items), "items[{}]".format, MAX_ITEM_BYTES, client)
    return Items(client.upload_items(values.data), values.encoded, values.classes)


def _described(items: object) -> str:
    return repr(items) if items is None or isinstance(items, StoredValue) else f"of type {type(items).__name__}"


def _hint(items: object) -> str:
    """Return a sentence on the likely mistake behind an unusable `items`."""
    if items is None:
        return " Did the task that supplies it return nothing, or leave no files?"
    if isinstance(items, str):
        return " A template gives a string unless the DAG has render_template_as_native_obj=True."
    return " Sort a set, so that a retry finds the same order." if isinstance(items, set | frozenset) else ""
