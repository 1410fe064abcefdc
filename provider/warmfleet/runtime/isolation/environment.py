"""Sets the process's variables call after call without growing, and reads and restores them cheaply."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

try:
    import ctypes
except ImportError:  # a Python that was built without libffi
    _libc = None
else:
    _libc = ctypes.PyDLL(None)

TAG_VARIABLE = "WARMFLEET_MARK"
_TAG = TAG_VARIABLE.encode()
# What `os.fsencode` uses. It costs as much as all the rest of setting a variable.
_CODEC = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()

# The dict behind `os.environ`. Going through the mapping would decode every variable after every call.
_variables: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]
_putenv, _unsetenv = os.putenv, os.unsetenv
_buffers: dict[bytes, Any] = {}
_every_buffer: list[Any] = []
_changed_in_libc: set[bytes] = set()


def set_variable(name: str, value: str | None) -> None:
    """Set a variable, or remove it if the value is None."""
    _set(name.encode(*_CODEC), None if value is None else value.encode(*_CODEC))


def read() -> dict[bytes, bytes]:
    found = _variables.copy()
    found.pop(_TAG, None)
    return found


def write(wanted: dict[bytes, bytes]) -> None:
    for name in {name for name, _ in read().items() ^ wanted.items()}:
        _set(name, wanted.get(name))


def watch_putenv(should_undo: Callable[[], bool]) -> None:
    """Record the uses of `os.putenv` and `os.unsetenv`, which reach child processes but do not show in `os.environ`."""

    def watched(change: Callable[..., None]) -> Any:
        def record(name: str | bytes, *value: str | bytes) -> None:
            change(name, *value)
            if should_undo():
                _changed_in_libc.add(os.fsencode(name))

        return record

    os.putenv, os.unsetenv = watched(_putenv), watched(_unsetenv)


def undo_putenv() -> None:
    while _changed_in_libc:
        name = _changed_in_libc.pop()
        _set(name, _variables.get(name))


def _set(name: bytes, value: bytes | None) -> None:
    if value is None:
        _unsetenv(name)
        _variables.pop(name, None)
        return
    entry = name + b"=" + value
    if _libc is None or 0 in entry:
        _putenv(name, value)
    else:
        # `os.putenv` calls setenv(3), which keeps a copy of every value for good, and each job has values of its own.
        # putenv(3) uses our buffer instead. An outgrown buffer is kept, as C code may still point into it.
        buffer = _buffers.get(name)
        if buffer is None or len(buffer) <= len(entry):
            buffer = _buffers[name] = ctypes.create_string_buffer(2 * len(entry))
            _every_buffer.append(buffer)
        buffer.value = entry
        _libc.putenv(buffer)
    _variables[name] = value
