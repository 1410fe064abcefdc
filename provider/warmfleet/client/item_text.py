"""Shows a batch's items to a reader."""

import textwrap

from warmfleet.model.views import ItemResult
from warmfleet.runtime.values import DecodingError, decode
from warmfleet.runtime.values.nodes import dumps

_VALUE_CHARACTERS = 200


def item_value(item: ItemResult) -> str:
    """Return the start of an item on one line: as JSON, or as Python writes it if it is more than JSON."""
    try:
        text = repr(decode(item.item)) if item.item_encoded else dumps(item.item)
    except DecodingError:
        text = dumps(item.item)
    text = text.replace("\n", " ")
    return text if len(text) <= _VALUE_CHARACTERS else f"{text[:_VALUE_CHARACTERS]}..."


def item_reason(item: ItemResult) -> str:
    """Return the first line of the reason why an item did not succeed."""
    return textwrap.shorten((item.reason or "").partition("\n")[0], _VALUE_CHARACTERS, placeholder="...")
