"""Print to the user and ask questions. Data goes to standard output, and everything else to standard error."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from warmfleet.model.errors import InvalidInputError, WarmfleetError

# The two labels are coloured without Rich, whose import would delay every usage error.
_RED, _YELLOW = "31", "33"

_STYLE_OR_ERASE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def as_text(text: str) -> str:
    """Remove or escape control characters, so that no name or log can move the cursor or recolour the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], _STYLE_OR_ERASE.sub("", text))


def allows_colour(stream: TextIO) -> bool:
    """Return whether the stream is a terminal on which the user wants colour."""
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def write(text: str, stream: TextIO) -> None:
    """Write and flush text, escaping the characters that the stream's encoding lacks."""
    encoding = stream.encoding or "utf-8"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


def say(text: str, end: str = "\n") -> None:
    """Print data on standard output."""
    write(as_text(text) + end, sys.stdout)


def note(text: str) -> None:
    """Print a remark on standard error."""
    write(f"{as_text(text)}\n", sys.stderr)


def warn(text: str) -> None:
    write(f"{_label('Warning:', _YELLOW)} {as_text(text)}\n", sys.stderr)


def error(text: str) -> None:
    write(f"{_label('Error:', _RED)} {as_text(text)}\n", sys.stderr)


def print_json(value: Any, one_line: bool = False) -> None:
    import json

    text = json.dumps(value, indent=None if one_line else 2, default=lambda model: model.model_dump(mode="json"))
    write(f"{text}\n", sys.stdout)


def command(*words: object) -> str:
    """Return a command to suggest, quoted so that it can be pasted whatever the names in it hold."""
    import shlex

    return shlex.join(["warmfleet", *map(str, words)])


def confirm(question: str, yes: bool) -> None:
    """Ask a question unless `yes` is set, and raise an error unless the user agrees."""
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
    """Yield a function that shows progress: beside a spinner on a terminal, else as a line for each new text."""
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
    """Print a message on Ctrl-C, which stops only the waiting, to tell the user what keeps running."""
    try:
        yield
    except KeyboardInterrupt:
        note(f"\n{message}")
        raise


def _label(text: str, colour: str) -> str:
    return f"\x1b[{colour}m{text}\x1b[0m" if allows_colour(sys.stderr) else text
