"""Copies `warmfleet.runtime` out of the agent's bundle, for the user's Python to import."""

from __future__ import annotations

import importlib.resources
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.resources.abc import Traversable


def runtime_launcher(folder: str) -> str:
    """Return the path of `launch.py` in a copy of the runtime under `folder`. The copy is made if it is missing."""
    package = os.path.join(folder, "warmfleet_runtime")
    launcher = os.path.join(package, "launch.py")
    if not os.path.exists(launcher):
        _copy(importlib.resources.files("warmfleet") / "runtime", package)
    return launcher


def _copy(source: Traversable, target: str) -> None:
    os.makedirs(target, exist_ok=True)
    # The launcher goes last, so that a copy which was cut short is made again.
    for entry in sorted(source.iterdir(), key=lambda each: each.name == "launch.py"):
        path = os.path.join(target, entry.name)
        if entry.is_dir():
            _copy(entry, path)
        else:
            with open(path, "wb") as file:
                file.write(entry.read_bytes())
