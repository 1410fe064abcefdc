"""Printing and asking. Data goes to standard output, and everything else to standard error."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from warmfleet.model.errors import InvalidInputError, WarmfleetError

RED, GREEN, YELLOW, BOLD = "31", "32", "33", "1"

_STYLE_OR_ERASE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def as_text(text: str) -> str:
    """Nothing in a name or a log can move the cursor, set the title or recolour the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], _STYLE_OR_ERASE.sub("", text))


def painted(text: str, colour: str | None, stream: TextIO) -> str:
    allowed = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\x1b[{colour}m{text}\x1b[0m" if colour and allowed else text


def write(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


def say(text: str, end: str = "\n") -> None:
    write(as_text(text) + end, sys.stdout)


def note(text: str) -> None:
    write(f"{as_text(text)}\n", sys.stderr)


def warn(text: str) -> None:
    write(f"{painted('Warning:', YELLOW, sys.stderr)} {as_text(text)}\n", sys.stderr)


def error(text: str) -> None:
    write(f"{painted('Error:', RED, sys.stderr)} {as_text(text)}\n", sys.stderr)


def print_json(value: Any, one_line: bool = False) -> None:
    import json

    text = json.dumps(value, indent=None if one_line else 2, default=lambda model: model.model_dump(mode="json"))
    write(f"{text}\n", sys.stdout)


def command(*words: object) -> str:
    """A command to suggest, which can be pasted whatever the names in it hold."""
    import shlex

    return shlex.join(["warmfleet", *map(str, words)])


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    write(f"{as_text(question)} [y/N] ", sys.stderr)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer:
        note("")
        raise InvalidInputError("There is no one to ask. Add --yes to go ahead.")
    if answer.strip().lower() not in ("y", "yes"):
        raise WarmfleetError("Not confirmed, so nothing was done.")


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal; elsewhere, a line whenever the text changes."""
    if not sys.stderr.isatty():
        last = ""

        def on_new_line(text: str) -> None:
            nonlocal last
            if text != last:
                note(last := text)

        yield on_new_line
        return

    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
    from rich.table import Column

    columns = (
        SpinnerColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False, table_column=Column()),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task("", total=None)
        yield lambda text: display.update(task, description=as_text(text))


@contextlib.contextmanager
def on_interrupt(message: str) -> Iterator[None]:
    """Ctrl-C stops only the waiting, so say what goes on."""
    try:
        yield
    except KeyboardInterrupt:
        note(f"\n{message}")
        raise
