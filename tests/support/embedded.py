"""A state folder for an embedded controller, and the clearing up after it."""

import contextlib
import json

import psutil

from tests.support.controller import QUICK_SETTINGS
from tests.support.processes import processes_under
from warmfleet import Client
from warmfleet.client import embedded
from warmfleet.home import Home


@contextlib.contextmanager
def embedded_home():
    """On leaving, take everything down as a user would, and fail if that leaves a process."""
    home = Home.locate()
    home.create()
    home.config.write_text(json.dumps(QUICK_SETTINGS))
    try:
        yield home
        if embedded.stored_fleets(home):
            with Client() as client:
                client.down(pattern="*", cancel_jobs=True, timeout=120)
    finally:
        embedded.stop(home)
        leaked = processes_under(home.path)
        descriptions = [repr(process) for process in leaked]
        for process in leaked:
            with contextlib.suppress(psutil.Error):
                process.kill()
    assert not descriptions, f"left running: {descriptions}"
