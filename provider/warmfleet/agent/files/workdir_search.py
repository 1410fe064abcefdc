"""Find out whether the files that a job brings name `sky_workdir`. Such a job needs a home of its own."""

from __future__ import annotations

import contextlib
import itertools
import json
import os

from warmfleet.agent.files.homes import WORKDIR
from warmfleet.agent.files.shared_mounts import Upload
from warmfleet.agent.files.transfers import Transfers
from warmfleet.agent.threads import in_thread, in_thread_to_completion
from warmfleet.system.removal import remove

_LARGEST_SCRIPT_BYTES = 1024**2
_REMEMBERED_SEARCHES = 1000


class WorkdirSearch:
    """Searches the same uploads only once."""

    def __init__(self, transfers: Transfers) -> None:
        self._transfers = transfers
        self._found: dict[str, bool] = {}

    async def in_placed(self, uploads: list[Upload], path: str) -> bool:
        """Search the file or folder at which these uploads have been placed."""
        key = json.dumps(uploads)
        if key not in self._found:
            found = await in_thread(_is_named_under, path)
            if len(self._found) >= _REMEMBERED_SEARCHES:
                self._found.clear()
            self._found[key] = found
        return self._found[key]

    async def in_packed(self, upload: Upload, scratch: str) -> bool:
        """Search an upload that has not been placed yet, by way of the folder `scratch`."""
        if (found := self._found.get(json.dumps([upload]))) is not None:
            return found
        try:
            await self._transfers.unpack(upload, scratch)
            return await self.in_placed([upload], scratch)
        finally:
            await in_thread_to_completion(remove, scratch)


def _is_named_under(top: str) -> bool:
    below = (os.path.join(parent, name) for parent, _, names in os.walk(top) for name in names)
    for path in itertools.chain([top], below):
        with contextlib.suppress(OSError):
            if os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_SCRIPT_BYTES:
                with open(path, "rb") as file:
                    if WORKDIR.encode() in file.read():
                        return True
    return False
