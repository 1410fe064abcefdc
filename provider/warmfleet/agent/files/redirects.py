"""Support mounts at paths that the agent's user cannot write, such as `/data` on a cloud machine.

The files go to a folder of the agent's own, and `sudo` makes a link to it.
"""

from __future__ import annotations

import os
import subprocess

from warmfleet.agent.errors import AgentError


class MountRedirects:
    """Redirects an unwritable path to the same path under `root`."""

    def __init__(self, root: str, may_use_sudo: bool) -> None:
        self._root = os.path.realpath(root)
        self._may_use_sudo = may_use_sudo

    def real_path(self, path: str) -> str:
        """Return where the files for an absolute `path` really go."""
        existing = path
        while not os.path.lexists(existing):
            existing = os.path.dirname(existing)
        linked = os.path.realpath(path).startswith(f"{self._root}/")
        return self._root + path if linked or not os.access(existing, os.W_OK) else path

    def link(self, place: str) -> None:
        """If `place` is a redirected path, make the original path a link to it. This call blocks."""
        path = place.removeprefix(self._root)
        if not place.startswith(f"{self._root}/") or os.path.realpath(path) == place:
            return
        import shutil  # only here, as it adds to the memory of every agent that loads it

        sudo = shutil.which("sudo") if self._may_use_sudo else None
        if sudo is not None and not os.path.lexists(path):
            # The agent reaps every child itself, so these exit codes may be lost. The link shows whether they worked.
            for command in (["mkdir", "-p", "--", os.path.dirname(path)], ["ln", "-s", "--", place, path]):
                subprocess.run([sudo, "-n", *command], stdin=subprocess.DEVNULL, capture_output=True)
        if os.path.realpath(path) != place:
            raise AgentError(f"this user cannot write {path}. Mount it under ~/ instead.")
        os.makedirs(os.path.dirname(place), exist_ok=True)
