"""Lets a process that a call spawns import the code of the DAG file.

multiprocessing and joblib send a function to such a process by the name of its module. They also pass `sys.path` on, so
a file of that name on the path is enough.
"""

from __future__ import annotations

import json
import os
import sys
from typing import Any

_STUB = """\
import importlib, json, sys
sys.path.append({parent!r})
with open({code!r}) as file:
    importlib.import_module({package!r} + ".definitions").Definitions().define(json.load(file))
"""


class ChildModules:
    """Keeps a folder with a file for each module that is taken apart, which defines the same parts again."""

    def __init__(self) -> None:
        self._folder: str | None = None
        self._written: dict[str, dict[str, Any]] = {}

    def use(self, folder: str) -> None:
        self._folder = folder

    def offer(self, modules: list[str], function: dict[str, Any]) -> None:
        """Make the modules importable in a child, where they are made by defining `function` again."""
        if self._folder is None:
            return
        for name in modules:
            if self._written.get(name) != function and "." not in name:
                os.makedirs(self._folder, mode=0o700, exist_ok=True)
                stem = os.path.join(self._folder, name)
                parent = os.path.dirname(os.path.dirname(__file__))
                # The stub never changes, so Python's cache of its bytecode cannot go stale.
                _write(f"{stem}.py", _STUB.format(parent=parent, code=f"{stem}.json", package=__package__))
                _write(f"{stem}.json", json.dumps(function))
                self._written[name] = function
        if self._folder not in sys.path:
            sys.path.append(self._folder)

    def withdraw(self) -> None:
        """Take the folder off the path, so that the next call cannot import this one's modules."""
        if self._folder in sys.path:
            sys.path.remove(self._folder)


def _write(path: str, text: str) -> None:
    with open(path, "w") as file:
        file.write(text)
