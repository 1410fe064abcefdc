"""Find, start and stop the embedded controller: the controller that runs on this machine's state folder."""

from warmfleet.client.embedded.discovery import Address, ca_file, last_address, running, stored_fleets, token
from warmfleet.client.embedded.starting import START_SECONDS, ensure_running
from warmfleet.client.embedded.stopping import STOP_SECONDS, stop

__all__ = [
    "START_SECONDS",
    "STOP_SECONDS",
    "Address",
    "ca_file",
    "ensure_running",
    "last_address",
    "running",
    "stop",
    "stored_fleets",
    "token",
]
