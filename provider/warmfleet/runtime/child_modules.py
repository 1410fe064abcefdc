"""Lets a process that a call spawns import the code of the DAG file.

multiprocessing and joblib send a function to such a process by the name of its module. They also pass `sys.path` on, so
a file of that name on the path is enough. That file reads the code from this process, through Linux's /proc, since the
code may have a password in it and must not stay on a disk.
"""

from __future__ import annotations

import json
import os
import sys
from typing import Any

_STUB = """\
import importlib, json, sys
sys.path.append({parent!r})
with open("/proc/{pid}/fd/{descriptor}") as file:
    importlib.import_module({package!r} + ".definitions").Definitions().define(json.load(file))
"""


class ChildModules:
    """Keeps a folder with a file for each module that is taken apart, which defines the same parts again."""

    def __init__(self) -> None:
        self._folder: str | None = None
        self._descriptor: int | None = None
        self._function: dict[str, Any] | None = None
        self._stubs: set[str] = set()

    def begin(self, folder: str) -> None:
        """Take the folder off the path, so that the next call cannot import the modules of the last."""
        self._folder = folder
        while folder in sys.path:
            sys.path.remove(folder)

    def offer(self, modules: list[str], function: dict[str, Any]) -> None:
        """Make the modules importable in a child, where they are made by defining `function` again."""
        if self._folder is None or sys.platform != "linux":
            return
        if self._descriptor is None:
            self._descriptor = _file_in_memory()
        if function != self._function:
            os.ftruncate(self._descriptor, 0)
            os.pwrite(self._descriptor, json.dumps(function).encode(), 0)
            self._function = function
        for name in {each for each in modules if "." not in each} - self._stubs:
            os.makedirs(self._folder, exist_ok=True)
            parent = os.path.dirname(os.path.dirname(__file__))
            with open(os.path.join(self._folder, f"{name}.py"), "w") as file:
                file.write(
                    _STUB.format(parent=parent, pid=os.getpid(), descriptor=self._descriptor, package=__package__)
                )
            self._stubs.add(name)
        if self._folder not in sys.path:
            sys.path.append(self._folder)


def _file_in_memory() -> int:
    """Return the descriptor of a new file that has no name."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("warmfleet-code")
    import tempfile  # for a Python that was built against an old C library, as conda's are

    with tempfile.TemporaryFile(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as file:
        return os.dup(file.fileno())
