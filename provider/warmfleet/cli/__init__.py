# PYTHON_ARGCOMPLETE_OK
"""The command line. Only the parser is loaded before a command is known, so that `--help` is quick."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from warmfleet.cli import terminal
from warmfleet.cli.exit_status import BAD_INPUT, DONE, FAILED
from warmfleet.cli.parser import build_parser
from warmfleet.model.errors import InvalidInputError, NotFoundError, WarmfleetError

__all__ = ["BAD_INPUT", "DONE", "FAILED", "main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    parser = build_parser()
    # The shell sets this variable when it asks for completions. No other run pays for the import.
    if "_ARGCOMPLETE" in os.environ:
        import argcomplete

        argcomplete.autocomplete(parser)
    try:
        arguments = parser.parse_args(argv)
    except SystemExit as parsed:
        return BAD_INPUT if parsed.code else DONE
    module, _, function = arguments.handler.partition(".")
    try:
        status: int | None = getattr(import_module(f"warmfleet.cli.{module}"), function)(arguments)
        sys.stdout.flush()
    except WarmfleetError as error:
        terminal.error(str(error))
        if isinstance(error, NotFoundError) and arguments.listing:
            terminal.note(f"To see what there is: {arguments.listing}")
        return BAD_INPUT if isinstance(error, InvalidInputError) else FAILED
    except KeyboardInterrupt:
        return FAILED
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except Exception as error:
        if os.environ.get("WARMFLEET_DEBUG"):
            raise
        cause = f": {error}" if isinstance(error, OSError) else ""
        terminal.error(f"{type(error).__name__}{cause}. Run it again with WARMFLEET_DEBUG=1 to see where.")
        return FAILED
    return status or DONE
