"""Encodes the arguments of a call, or the items of a batch, and uploads the files among them."""

import inspect
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from warmfleet.airflow.compat import read_sequence
from warmfleet.airflow.xcoms.batch_results import ResultsReference
from warmfleet.airflow.xcoms.values import find_class, to_xcom
from warmfleet.client import Client
from warmfleet.model.errors import InvalidInputError
from warmfleet.model.statuses import JobStatus
from warmfleet.runtime.values import Encoder, EncodingError, classes_in, decode, references_in
from warmfleet.runtime.values.nodes import NO_DIGEST, fill_in_digest, size_of

_LIST_ANNOTATION = re.compile(r"(\w+\.)*(list|List|Sequence|Iterable)\b")


class EncodedValues:
    """Values that are ready to be sent.

    Values that are all plain JSON are left as that, and `encoded` is False. A worker of any version can take those.

    :param name_of: returns what an error calls the value at an index
    :param max_bytes: a value whose JSON is larger goes to a file
    """

    def __init__(self, values: Sequence[Any], name_of: Callable[[int], str], max_bytes: int, client: Client) -> None:
        with tempfile.TemporaryDirectory(prefix="warmfleet-arguments-") as folder:
            encoder = Encoder(folder=folder, read_sequence=read_sequence)
            self.data = [_encode(encoder, value, name_of, at, max_bytes) for at, value in enumerate(values)]
            if encoder.files:
                fill_in_digest(self.data, client.upload(folder, use_gitignore=False).digest)
        self.encoded = encoder.typed
        self.classes: list[type] = []  # the user's classes, which must travel with the function
        if self.encoded:
            _check_origins(self.data, client)
            self.classes = list({**dict.fromkeys(classes_named_in(self.data)), **dict.fromkeys(encoder.classes)})
            self.classes.sort(key=lambda cls: (cls.__module__, cls.__qualname__))
        elif encoder.escaped:
            self.data = decode(self.data)


def with_batch_results(value: Any, parameter: inspect.Parameter | None, client: Client) -> Any:
    """Return the list that a batch's `.results` or `.failed_items` stands for, if the parameter is annotated as a list.

    Any other argument is returned as it is. A function of release 0.1.0 expects the reference itself.
    """
    if parameter is None or not (isinstance(value, Mapping) and {"batch_id", "controller_id"} <= value.keys()):
        return value
    annotation = parameter.annotation
    if not _LIST_ANNOTATION.match(annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)):
        return value
    batch = ResultsReference.of(value)
    items = client.pinned(batch.controller_id).results(batch.batch_id)
    if batch.failed_items:
        found = ((each.item, each.item_encoded) for each in items if each.status is not JobStatus.SUCCEEDED)
    else:
        found = ((each.result, each.encoded) for each in items if each.status is JobStatus.SUCCEEDED)
    return [to_xcom(data) if is_encoded else data for data, is_encoded in found]


def classes_named_in(data: Any) -> list[type]:
    """Return the classes that encoded data names, as far as this process has them."""
    return [cls for name in classes_in(data) if (cls := find_class(*name))]


def _encode(encoder: Encoder, value: Any, name_of: Callable[[int], str], index: int, max_bytes: int) -> Any:
    try:
        data = encoder.encode(value, "")
    except EncodingError as error:
        raise InvalidInputError(str(error.within(name_of(index)))) from None
    # The controller must see a reference to another job's value, so a value with one in it is never put in a file.
    if size_of(data) > max_bytes and all(each["digest"] == NO_DIGEST for each in references_in(data)):
        return encoder.store(data)
    return data


def _check_origins(data: Any, client: Client) -> None:
    """Refuse a value from another controller, and take out of each reference what only Airflow needs."""
    origins = {}
    for reference in references_in(data):
        reference.pop("conn_id", None)
        origins[reference.pop("controller_id", None)] = reference.get("job")
    origins.pop(None, None)
    for controller_id in origins.keys() - {client.info().id} if origins else ():
        raise InvalidInputError(
            f"The value from job {origins[controller_id]} is stored on the controller {controller_id}, and this task "
            "uses another. Give both tasks one connection, or pass the value through a task that loads it."
        )
