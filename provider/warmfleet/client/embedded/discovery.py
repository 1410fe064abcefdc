"""Read from the state folder whether its controller runs, and how to call it."""

import contextlib
import json
import os
from dataclasses import dataclass

from warmfleet.client.embedded.locks import is_locked
from warmfleet.home import Home
from warmfleet.settings import Settings


@dataclass(frozen=True)
class Address:
    """A controller's identity and location, as it writes them into its state folder."""

    id: str
    url: str
    pid: int


def last_address(home: Home) -> Address | None:
    """Return the address that the folder's latest controller wrote, whether or not it still runs."""
    try:
        written = json.loads(home.address.read_bytes())
        return Address(str(written["id"]), str(written["url"]), int(written["pid"]))
    except (OSError, ValueError, LookupError, TypeError):
        return None


def running(home: Home) -> Address | None:
    """Return the address of the folder's controller if it is running.

    The lock shows that a controller lives, and the pid shows that the address is not that of an earlier controller.
    """
    import psutil

    address = last_address(home)
    return address if address and psutil.pid_exists(address.pid) and is_locked(home.controller_lock) else None


def token(home: Home) -> str:
    """Return the newest token in the state folder, else the token in the settings, else an empty string."""
    with contextlib.suppress(OSError, ValueError, IndexError):
        return home.token.read_text().split()[0]
    return Settings.load(home).token or ""


def ca_file(home: Home) -> str | None:
    """Return the certificate authority's file that the folder's settings name."""
    return Settings.load(home).ca_file


def stored_fleets(home: Home) -> int:
    """Count the fleets in the folder's database. The count is only for a hint, so an unreadable database has none."""
    if not os.path.exists(home.database):
        return 0
    import sqlite3

    try:
        with contextlib.closing(sqlite3.connect(f"{home.database.as_uri()}?mode=ro", uri=True, timeout=1)) as database:
            return int(database.execute("SELECT count(*) FROM warmfleet_fleets").fetchone()[0])
    except sqlite3.Error:
        return 0
