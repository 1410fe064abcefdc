"""The empty folder that each job finds at $WARMFLEET_OUTPUTS."""

from __future__ import annotations

import contextlib
import os
import stat

from warmfleet.system.removal import remove

_MOST_SPARES = 8


class OutputFolders:
    """Hands out output folders.

    Most jobs leave their folder empty, so it is renamed for the next job. Making and removing a folder would cost four
    times as much.
    """

    def __init__(self) -> None:
        self._spares: list[str] = []
        self._mode = stat.S_IFDIR

    def provide(self, path: str) -> None:
        if self._spares:
            with contextlib.suppress(OSError):
                os.rename(self._spares.pop(), path)
                # A daemon that was told the old path may have written there since.
                if not os.listdir(path):
                    return
            remove(path)
        os.mkdir(path)
        self._mode = os.lstat(path).st_mode

    def take_back(self, path: str) -> bool:
        """Reuse or remove an empty folder. Return False if it holds files; the caller must then remove it."""
        with contextlib.suppress(OSError):
            if os.lstat(path).st_mode == self._mode and len(self._spares) < _MOST_SPARES and not os.listdir(path):
                self._spares.append(path)
            else:
                os.rmdir(path)
            return True
        return not os.path.isdir(path)
