"""Tables with one line for each row, whatever the terminal's width, so that they can be searched and cut."""

import sys
from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from warmfleet.cli import terminal
from warmfleet.model.statuses import Word

_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    coloured = [[(_cell(value), _colour(value)) for value in row] for row in rows]
    lines: list[list[tuple[str, str | None]]] = [[(title, terminal.BOLD) for title in header], *coloured]
    widths = [max(cell_len(text) for text, _ in column) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            terminal.painted(text, colour, sys.stdout) + " " * (width - cell_len(text))
            for (text, colour), width in zip(line, widths, strict=True)
        )
        terminal.write("  ".join(cells).rstrip() + "\n", sys.stdout)


def print_facts(facts: dict[str, object]) -> None:
    width = max(map(len, facts)) + 1
    for name, value in facts.items():
        text = terminal.painted(_cell(value), _colour(value), sys.stdout)
        terminal.write(f"{name + ':':{width}} {text}\n", sys.stdout)


def duration(start: float | None, end: float) -> str | None:
    """Its two largest units, such as `3h 20m`."""
    if start is None:
        return None
    left, parts = max(0, int(end - start)), list[str]()
    for unit, size in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}")
    return " ".join(parts[:2]) or "0s"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def listed(values: Sequence[object], most: int = 10) -> str:
    more = f" and {len(values) - most} more" if len(values) > most else ""
    return ", ".join(map(str, values[:most])) + more


def _cell(value: object) -> str:
    text = ",".join(map(str, value)) if isinstance(value, tuple | list) else "" if value is None else str(value)
    return " ".join(terminal.as_text(text).replace("\t", " ").splitlines()) or "-"


def _colour(value: object) -> str | None:
    if not isinstance(value, Word) or value.value in ("CANCELLED", "NO_REPLICA"):
        return None
    if value.value in ("READY", "RUNNING", "SUCCEEDED"):
        return terminal.GREEN
    return terminal.RED if "FAILED" in value.value else terminal.YELLOW
