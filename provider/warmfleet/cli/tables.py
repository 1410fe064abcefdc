"""Tables with one whole line for each row, whatever the terminal's width, so that `grep` and `awk` work on them."""

import io
import sys
from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from warmfleet.cli import terminal
from warmfleet.model.statuses import Word


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    """Print one or more rows under a header made of their keys."""
    _print_columns(
        [[_styled(title, "bold") for title in rows[0]], *(list(map(_cell, row.values())) for row in rows)], 2
    )


def print_facts(facts: Mapping[str, object]) -> None:
    """Print each name and its value on a line, with the values aligned."""
    _print_columns([[Text(f"{name}:"), _cell(value)] for name, value in facts.items()], 1)


def _print_columns(rows: list[list[Text]], gap: int) -> None:
    columns = list(zip(*rows, strict=True))
    # Given the widths, Rich has no reason to cut or wrap a line.
    widths = [max(cell.cell_len for cell in column) + gap for column in columns]
    table = Table.grid(*(Column(width=width, no_wrap=True) for width in widths))
    # Rich draws a long table faster if each column goes in as one cell of many lines.
    table.add_row(*(Text("\n").join(column) for column in columns))
    drawn = io.StringIO()
    coloured = terminal.allows_colour(sys.stdout)
    console = Console(
        file=drawn, width=sum(widths), force_terminal=False, color_system="standard" if coloured else None
    )
    console.print(table)
    # Rich pads the last column too, which on a narrow terminal would wrap into empty lines.
    terminal.write("".join(f"{line.rstrip()}\n" for line in drawn.getvalue().splitlines()), sys.stdout)


def _cell(value: object) -> Text:
    """Return a value as one line of `Text`, which Rich never reads as markup."""
    text = ",".join(map(str, value)) if isinstance(value, tuple | list) else "" if value is None else str(value)
    return _styled(" ".join(terminal.as_text(text).replace("\t", " ").splitlines()) or "-", _colour(value))


def _styled(text: str, style: str) -> Text:
    # The style of a whole `Text` would cover its padding too.
    return Text().append(text, style)


def _colour(value: object) -> str:
    if not isinstance(value, Word) or value.value in ("CANCELLED", "NO_REPLICA"):
        return ""
    if value.value in ("READY", "RUNNING", "SUCCEEDED"):
        return "green"
    return "red" if "FAILED" in value.value else "yellow"
