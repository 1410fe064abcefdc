"""The settings of the operating system, the interpreter and the standard library that are restored after a call."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` turns each value into an enum, which is 30 times slower
import builtins
import functools
import gc
import operator
import os
import resource
import signal
import sys
import time
import warnings
from typing import Any

from . import environment, logs
from .baseline import Setting
from .ownership import SpoiledError

_SIGNALS = sorted(map(int, signal.valid_signals()))
_TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)
# Reading each limit is a system call, so this leaves out the exotic ones, such as those on message queues.
_LIMITS = [
    getattr(resource, f"RLIMIT_{name}")
    for name in ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "STACK")
]
_DECIMAL_FIELDS = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")


def _namespace(module: Any) -> Setting:
    """Return the setting for everything that a module holds, such as `sys.stdout` and `sys.excepthook`."""
    names = vars(module)

    def write(wanted: dict[str, Any]) -> None:
        names.update(wanted)
        for name in names.keys() - wanted.keys():
            del names[name]

    return Setting(module.__name__, names.copy, write)


def _attributes(module: str, *paths: str) -> Setting:
    """Return the setting for some attributes of a module. A path may have dots."""
    get = operator.attrgetter(*paths)

    def write(wanted: Any) -> None:
        for path, value in zip(paths, wanted if len(paths) > 1 else [wanted]):
            *owners, name = path.split(".")
            setattr(functools.reduce(getattr, owners, sys.modules[module]), name, value)

    return Setting(f"{module}.{paths[0]}", lambda: get(sys.modules[module]), write, module)


def _contents(module: Any, name: str) -> Setting:
    """Return the setting for what a module's list holds."""

    def write(wanted: list[Any]) -> None:
        getattr(module, name)[:] = wanted

    return Setting(f"the contents of {module.__name__}.{name}", lambda: list(getattr(module, name)), write)


def _accessors(module: str, getter: str, setter: str) -> Setting:
    def write(wanted: Any) -> None:
        getattr(sys.modules[module], setter)(wanted)

    if module == "sys":
        return Setting(f"sys.{getter}", getattr(sys, getter), write)
    return Setting(f"{module}.{getter}", lambda: getattr(sys.modules[module], getter)(), write, module)


def _read_umask() -> int:
    mask = os.umask(0o077)
    os.umask(mask)
    return mask


def _write_limits(wanted: tuple[tuple[int, int], ...]) -> None:
    for limit, values in zip(_LIMITS, wanted):
        if resource.getrlimit(limit) != values:
            resource.setrlimit(limit, values)


def _write_handlers(wanted: tuple[Any, ...]) -> None:
    for number, handler in zip(_SIGNALS, wanted):
        # None stands for a handler that C code installed before Python started.
        if _signal.getsignal(number) != handler:
            _signal.signal(number, _signal.SIG_DFL if handler is None else handler)


def _read_timers() -> tuple[bool, ...]:
    real, virtual, profiling = map(signal.getitimer, _TIMERS)
    return real[0] > 0, virtual[0] > 0, profiling[0] > 0


def _write_timers(armed: tuple[bool, ...]) -> None:
    for timer, wanted in zip(_TIMERS, armed):
        if not wanted:
            signal.setitimer(timer, 0)


def _write_gc(wanted: tuple[bool, tuple[int, ...]]) -> None:
    (gc.enable if wanted[0] else gc.disable)()
    gc.set_threshold(*wanted[1])


def _read_decimal() -> tuple[Any, ...]:
    context = sys.modules["decimal"].getcontext()
    return (*(getattr(context, name) for name in _DECIMAL_FIELDS), context.traps.copy())


def _write_decimal(wanted: tuple[Any, ...]) -> None:
    for name, value in zip((*_DECIMAL_FIELDS, "traps"), wanted):
        setattr(sys.modules["decimal"].getcontext(), name, value)


def _read_current_loop() -> tuple[Any, dict[str, Any], bool]:
    """Read what `asyncio.get_event_loop` depends on. After one `asyncio.run`, it would raise in every later call."""
    policy = sys.modules["asyncio.events"]._event_loop_policy
    current = dict(getattr(getattr(policy, "_local", None), "__dict__", {}))
    return policy, current, bool(current.get("_loop") and current["_loop"].is_closed())


def _write_current_loop(wanted: tuple[Any, dict[str, Any], bool]) -> None:
    policy, current, _ = wanted
    sys.modules["asyncio.events"]._event_loop_policy = policy  # type: ignore[attr-defined]
    if hasattr(policy, "_local"):
        vars(policy._local).clear()
        vars(policy._local).update(current)
    if _read_current_loop() != wanted:
        raise SpoiledError("closed the event loop that a loader or an import had made")


def _locale(wanted: str | None = None) -> str:
    locale = sys.modules["_locale"]
    return str(locale.setlocale(locale.LC_ALL, wanted))


ENVIRONMENT = Setting("its variables", environment.read, environment.write)

# In the order in which they are restored: a list before its contents, and TZ before the time zone.
SETTINGS = [
    Setting("its timers", _read_timers, _write_timers),
    _namespace(builtins),
    _namespace(sys),
    # With its id, since a plain copy that a call has put in its place would compare equal.
    Setting("os.environ", lambda: (id(os.environ), os.environ), lambda wanted: setattr(os, "environ", wanted[1])),
    ENVIRONMENT,
    _contents(sys, "path"),
    _contents(sys, "argv"),
    Setting("its signal handlers", lambda: (*map(_signal.getsignal, _SIGNALS),), _write_handlers),
    Setting(
        "its blocked signals",
        lambda: _signal.pthread_sigmask(_signal.SIG_BLOCK, ()),
        functools.partial(signal.pthread_sigmask, signal.SIG_SETMASK),
    ),
    Setting("its umask", _read_umask, os.umask),
    Setting("a hard resource limit", lambda: (*map(resource.getrlimit, _LIMITS),), _write_limits),
    Setting(
        "its priority",
        functools.partial(os.getpriority, os.PRIO_PROCESS, 0),
        functools.partial(os.setpriority, os.PRIO_PROCESS, 0),
    ),
    Setting("its user or group", lambda: (os.geteuid(), os.getegid()), None),
    Setting("its time zone", lambda: (time.tzname, time.timezone), lambda _: time.tzset()),
    Setting("its locale", _locale, _locale, "_locale"),
    Setting("the garbage collector", lambda: (gc.isenabled(), gc.get_threshold()), _write_gc),
    _accessors("sys", "getrecursionlimit", "setrecursionlimit"),
    _accessors("sys", "getswitchinterval", "setswitchinterval"),
    _accessors("sys", "gettrace", "settrace"),
    _accessors("sys", "getprofile", "setprofile"),
    _accessors("_socket", "getdefaulttimeout", "setdefaulttimeout"),
    _accessors("_csv", "field_size_limit", "field_size_limit"),
    _attributes("warnings", "filters", "showwarning", "formatwarning"),
    _contents(warnings, "filters"),
    _attributes("threading", "excepthook", "_trace_hook", "_profile_hook"),
    _attributes("tempfile", "tempdir"),
    _attributes("multiprocessing", "context._default_context._actual_context"),  # the start method
    _attributes("logging", "_warnings_showwarning", "_logRecordFactory", "_loggerClass"),
    Setting("its loggers", logs.read, logs.write),
    Setting("the decimal context", _read_decimal, _write_decimal, "decimal"),
    Setting("the current event loop", _read_current_loop, _write_current_loop, "asyncio"),
]
if sys.platform == "linux":
    SETTINGS.append(Setting("its CPUs", lambda: os.sched_getaffinity(0), functools.partial(os.sched_setaffinity, 0)))
if hasattr(sys, "get_int_max_str_digits"):
    SETTINGS.append(_accessors("sys", "get_int_max_str_digits", "set_int_max_str_digits"))


def forget_history() -> None:
    """Reset what has no value to go back to: which warnings have been shown, and where a seeded generator stands."""
    warnings._filters_mutated()  # type: ignore[attr-defined]
    # Going back to a saved state would give every call the same numbers.
    if random := sys.modules.get("random"):
        random.seed(int.from_bytes(os.urandom(16), "big"))
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(memoryview(os.urandom(16)).cast("I").tolist())
