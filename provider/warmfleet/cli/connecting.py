"""Make the client that the commands use."""

import argparse
import os

from warmfleet.cli import options
from warmfleet.client import Client
from warmfleet.model.errors import InvalidInputError

# A person at a terminal would rather hear of a wrong address than wait.
_RETRY_SECONDS = "10"

COMMAND_GROUPS = {"service": "serve", "pool": "pool"}


def connect(start_embedded: bool = True) -> Client:
    """Return a client of the controller that the environment names, or of the embedded controller."""
    try:
        retry_seconds = options.seconds(os.environ.get("WARMFLEET_RETRY_SECONDS") or _RETRY_SECONDS)
    except argparse.ArgumentTypeError as error:
        raise InvalidInputError(f"WARMFLEET_RETRY_SECONDS {error}.") from None
    return Client(retry_seconds=retry_seconds, start_embedded=start_embedded)
