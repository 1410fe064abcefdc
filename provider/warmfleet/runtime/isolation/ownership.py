"""Tells a call's code from the code of loaders and imports, and tags the processes that each starts."""

from __future__ import annotations

import contextvars
import resource
import sys

from . import environment

_RLIMIT_LOCKS = 10

# A context variable, so that a loader's asyncio tasks stay the loader's even though they run during a call.
# It is unset in a loader and in a new thread, and False while a module is being imported.
in_call: contextvars.ContextVar[bool] = contextvars.ContextVar("warmfleet_in_call")


class SpoiledError(Exception):
    """A call has done something to the process that cannot be undone. The message continues "The function ..."."""


def tag_process(tag: str) -> None:
    """Tag the processes that start from now on, as `warmfleet.system.tags` describes."""
    environment.set_variable(environment.TAG_VARIABLE, tag)
    if sys.platform == "linux":
        try:
            resource.setrlimit(_RLIMIT_LOCKS, (int(tag), resource.RLIM_INFINITY))
        except (OSError, ValueError, OverflowError):
            return  # the variable has to do
