"""The client that commands use."""

import argparse
import os

from warmfleet.cli import options
from warmfleet.client import Client
from warmfleet.model.errors import InvalidInputError

# Someone is watching, and would rather hear of a wrong address than wait.
_RETRY_SECONDS = "10"

VERBS = {"service": "serve", "pool": "pool"}


def connect(start_embedded: bool = True) -> Client:
    try:
        retry_seconds = options.seconds(os.environ.get("WARMFLEET_RETRY_SECONDS") or _RETRY_SECONDS)
    except argparse.ArgumentTypeError as error:
        raise InvalidInputError(f"WARMFLEET_RETRY_SECONDS {error}.") from None
    return Client(retry_seconds=retry_seconds, start_embedded=start_embedded)
