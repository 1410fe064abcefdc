"""Runs the loaders and the calls of a resident process, and undoes what each call has done to that process."""

from __future__ import annotations

import contextlib
import contextvars
import gc
import importlib._bootstrap
import os
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from . import environment, logs, process_pools, settings, streams
from .baseline import Baseline
from .ownership import SpoiledError, in_call, tag_process
from .threads import CallThreads

if TYPE_CHECKING:
    from .event_loop import SharedLoop


class CallBoundary:
    """Use `load` for each loader and `finish_loading` once, and then `call` and `clean_up` for each call."""

    def __init__(self) -> None:
        self.streams = streams.StandardStreams()
        self._own_tag = os.environ[environment.TAG_VARIABLE]
        self._call_tag: str | None = None  # None unless a call is running
        self._threads = CallThreads()
        self._loop: SharedLoop | None = None
        self._baseline = Baseline(())
        self._has_warm_values = False
        self._kept_pools: list[Any] = []
        self._imported_context: dict[contextvars.ContextVar[Any], Any] = {}
        logs.configure(_is_importing)
        environment.watch_putenv(lambda: in_call.get(self._call_tag is not None))
        self._watch_imports()

    def load(self, loader: Callable[[], Any]) -> Any:
        """Run a loader. What it does to the process lasts."""
        self._has_warm_values = True
        return self._await_if_needed(loader())

    def finish_loading(self) -> None:
        """Take the process as it is now for the state in which every call starts."""
        self.streams.accept()
        self._imported_context.clear()
        self._kept_pools = process_pools.running()
        self._baseline = Baseline(settings.SETTINGS)

    def call(self, work: Callable[[], Any], tag: str) -> Any:
        """Run a call. The processes that it starts get this tag, and its variables are those that are set now."""
        self._baseline.accept(settings.ENVIRONMENT)
        self._call_tag = tag
        tag_process(tag)
        context = contextvars.copy_context()
        context.run(in_call.set, True)
        return context.run(lambda: self._await_if_needed(work()))

    def clean_up(self) -> str | None:
        """Undo the call. Return None, or else why the process must not serve another, as in `SpoiledError`."""
        try:
            if self._loop is not None:
                self._loop.end_call(self._has_warm_values)
            self._restore()
            if process_pools.running() != self._kept_pools or self._threads.busy():
                process_pools.stop(self._kept_pools)
                self._kept_pools = process_pools.running()
                self._threads.wait()
                self._restore()  # the threads may have changed more
            settings.forget_history()
        except SpoiledError as error:
            return str(error)
        except BaseException as error:
            return f"left its process in a state that could not be undone ({error!r})"
        finally:
            self._call_tag = None
            tag_process(self._own_tag)
        return None

    def _restore(self) -> None:
        streams.flush()
        while self._imported_context:
            variable, value = self._imported_context.popitem()
            variable.set(value)
        wrapped = self.streams.replaced
        self._baseline.restore()
        environment.undo_putenv()
        if wrapped and self.streams.replaced:
            self.streams.accept()  # an import has replaced them
        elif wrapped:
            gc.collect()  # a wrapper around `sys.stdout.buffer` closes that when it is collected, so let it be now
        self.streams.restore()

    def _await_if_needed(self, value: Any) -> Any:
        if not isinstance(value, types.CoroutineType):
            return value
        if self._loop is None:
            from .event_loop import SharedLoop

            self._loop = SharedLoop()
        return self._loop.run_until_complete(value)

    def _watch_imports(self) -> None:
        """Wrap the function through which every kind of import loads a module that is not loaded yet."""
        bootstrap: Any = importlib._bootstrap
        find_and_load = bootstrap._find_and_load

        def watched(name: str, *arguments: Any) -> Any:
            if name in sys.modules or _is_importing():
                return find_and_load(name, *arguments)
            with self._importing():
                return find_and_load(name, *arguments)

        # Python leaves the frames of importlib out of tracebacks and of a warning's `stacklevel`.
        watched.__code__ = watched.__code__.replace(co_filename=find_and_load.__code__.co_filename)
        bootstrap._find_and_load = watched

    @contextlib.contextmanager
    def _importing(self) -> Iterator[None]:
        """Let what the block does to the process last, since a module is imported only once."""
        tag = self._call_tag if threading.current_thread() is threading.main_thread() else None
        token = in_call.set(False)
        context, pools, before = contextvars.copy_context(), process_pools.running(), None
        # Another thread may be half way through importing a module whose settings are read. That must fail no import.
        with contextlib.suppress(Exception):
            before = self._baseline.read()
        if tag is not None:
            tag_process(self._own_tag)
        try:
            yield
        finally:
            if before is not None:
                with contextlib.suppress(Exception):
                    self._baseline.keep_changes_since(before)
                self._kept_pools += [each for each in process_pools.running() if each not in pools]
                for variable, value in contextvars.copy_context().items():
                    if variable not in context or context[variable] is not value:
                        self._imported_context[variable] = value
            if tag is not None:
                tag_process(tag)
            in_call.reset(token)


def _is_importing() -> bool:
    return not in_call.get(True)
