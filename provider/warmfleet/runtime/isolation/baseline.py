"""Remembers how the process is set up when no call runs, and puts it back that way."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .ownership import SpoiledError

_ABSENT = object()


class Setting(NamedTuple):
    """A part of the process's state. `read` runs after every call, so it must be cheap, and must return a copy."""

    name: str
    read: Callable[[], Any]
    write: Callable[[Any], object] | None  # None if a change cannot be undone
    module: str = "sys"  # the setting exists once this module has been imported


class Baseline:
    """Holds the value that each setting has at the start of a call."""

    def __init__(self, settings: Sequence[Setting]) -> None:
        self._settings = settings
        self._named = {setting.name: setting for setting in settings}
        self._reads = [(name, read, module) for name, read, _, module in settings]  # plain tuples unpack faster
        self._values = self.read()

    def read(self) -> dict[str, Any]:
        """Return the present value of each setting that exists."""
        modules = sys.modules
        return {name: read() for name, read, _, module in self._settings if modules.get(module)}

    def accept(self, setting: Setting) -> None:
        """Make a setting's present value the one to go back to."""
        self._values[setting.name] = setting.read()

    def keep_changes_since(self, before: dict[str, Any]) -> None:
        """Add the changes since an earlier `read` to the baseline, but not what the call had changed until then."""
        self._values = _merge(self._values, before, self.read())

    def restore(self) -> None:
        """Write back each setting that has changed, or raise `SpoiledError`."""
        modules, values = sys.modules, self._values
        for name, read, module in self._reads:
            if (module == "sys" or modules.get(module)) and read() != values.get(name, _ABSENT):
                if name in values:
                    self._write(self._named[name])
                values[name] = read()

    def _write(self, setting: Setting) -> None:
        problem = SpoiledError(f"changed {setting.name}, which cannot be undone")
        if setting.write is None:
            raise problem
        try:
            setting.write(self._values[setting.name])
        except (OSError, ValueError):
            raise problem from None


def _merge(base: Any, before: Any, after: Any) -> Any:
    """Return `base` with the change from `before` to `after` applied, member by member where they are containers."""
    if before is after or before == after:
        return base
    kind = type(after) if type(base) is type(before) is type(after) and base is not before else None
    if kind is dict:
        merged = {
            key: _merge(base.get(key, _ABSENT), before.get(key, _ABSENT), after.get(key, _ABSENT))
            for key in {**base, **after}
        }
        return {key: value for key, value in merged.items() if value is not _ABSENT}
    if kind is list:
        # In the order that they have now, and then those that the call had removed.
        kept = [each for each in after if each in base or each not in before]
        return kept + [each for each in base if each not in before and each not in after]
    if kind is tuple and len(base) == len(before) == len(after):
        return tuple(map(_merge, base, before, after))
    return after
