"""Sends `logging` to the call's log, as Airflow does for a task, and reads and restores its configuration."""

from __future__ import annotations

import contextlib
import functools
import logging
import sys
from collections.abc import Callable
from typing import Any

_UNCONFIGURED: tuple[Any, ...] = (logging.NOTSET, True, False, [], [])


def configure(is_importing: Callable[[], bool]) -> None:
    """Write records from INFO up to standard error."""
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s", stream=sys.stderr)
    ours, basic_config = logging.root.handlers[-1], logging.basicConfig

    @functools.wraps(basic_config)
    def replace_ours(**options: Any) -> None:
        # `basicConfig` does nothing once there is a handler. That suits a library, but not the user's own code.
        if not is_importing():
            logging.root.removeHandler(ours)
        basic_config(**options)

    logging.basicConfig = replace_ours


def read() -> tuple[int, dict[Any, Any], dict[Any, Any]]:
    loggers = {
        logger: (logger.level, logger.propagate, logger.disabled, logger.handlers[:], logger.filters[:])
        for logger in (logging.root, *logging.root.manager.loggerDict.values())
        if isinstance(logger, logging.Logger)
        and (logger.level or logger.handlers or logger.filters or logger.disabled or not logger.propagate)
    }
    handlers = {
        handler: (handler.level, handler.formatter, handler.filters[:], _stream_of(handler))
        for logger in loggers
        for handler in logger.handlers
    }
    return logging.root.manager.disable, loggers, handlers


def write(wanted: tuple[int, dict[Any, Any], dict[Any, Any]]) -> None:
    disabled_up_to, loggers, handlers = wanted
    _, present_loggers, present_handlers = read()
    for handler in present_handlers.keys() - handlers.keys():
        with contextlib.suppress(Exception):
            handler.flush()
    for logger in {*loggers, *present_loggers}:
        logger.level, logger.propagate, logger.disabled, attached, filters = loggers.get(logger, _UNCONFIGURED)
        logger.handlers, logger.filters = attached[:], filters[:]
    for handler, (level, formatter, filters, stream) in handlers.items():
        handler.level, handler.formatter, handler.filters = level, formatter, filters[:]
        if stream is not None:
            handler.stream = stream
    logging.disable(disabled_up_to)  # this also clears the levels that loggers have cached


def _stream_of(handler: logging.Handler) -> object:
    # A subclass, such as FileHandler, opens and closes its stream by itself.
    return handler.stream if type(handler) is logging.StreamHandler else None
