"""The command `airflow warmfleet ...`, which hands its arguments to Warmfleet's own command line."""

import argparse
import sys

from warmfleet.airflow.compat import ActionCommand, Arg


class _AllArguments(Arg):
    """An argument that takes the rest of the command line unparsed."""

    def add_to_parser(self, parser: argparse.ArgumentParser) -> None:
        # With no prefix character that anyone can type, `--help` and the like are passed on, not parsed.
        parser.prefix_chars = "\0"
        parser._option_string_actions.clear()
        parser.add_argument("arguments", nargs=argparse.REMAINDER)


def _run(parsed: argparse.Namespace) -> None:
    from warmfleet.cli import main

    sys.exit(main(parsed.arguments))


def commands() -> list[ActionCommand]:
    """Return the commands that the provider adds to Airflow's command line."""
    arguments = [_AllArguments(("arguments",))]  # type: ignore[no-untyped-call]
    return [
        ActionCommand(name="warmfleet", help="Manage Warmfleet pools, services and jobs", func=_run, args=arguments)
    ]
