"""The options that several commands share, and the types of their values."""

import argparse
import datetime
import math
import os
from collections.abc import Callable


def whole_number(least: int, most: int = 2**53) -> Callable[[str], int]:
    """Return an argparse type for a whole number within bounds."""

    def convert(text: str) -> int:
        try:
            if least <= int(text) <= most:
                return int(text)
        except ValueError:
            pass
        bounds = f"of at least {least}" if most == 2**53 else f"from {least} to {most}"
        raise argparse.ArgumentTypeError(f"must be a whole number {bounds}, not {text!r}")

    return convert


def seconds(text: str) -> float:
    """Parse a finite number of seconds that is not negative."""
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a number of seconds, not {text!r}")


def day(text: str) -> datetime.date:
    try:
        return datetime.date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a day such as 2025-01-31, not {text!r}") from None


def variable(text: str) -> tuple[str, str]:
    """Parse NAME=VALUE, or a NAME whose value comes from the environment."""
    name, equals, value = text.partition("=")
    if name and (equals or name in os.environ):
        return name, value if equals else os.environ[name]
    # The text is not quoted back, for it may be a secret whose name was forgotten.
    raise argparse.ArgumentTypeError("write NAME=VALUE, or the NAME of a variable that is set in this shell")


def add_variables(parser: argparse.ArgumentParser) -> None:
    for flag, help_text in (
        ("--env", "set one of the spec's envs; NAME alone takes this shell's value"),
        ("--secret", "set one of its secrets; NAME alone keeps the value off the command line"),
    ):
        parser.add_argument(flag, type=variable, action="append", default=[], metavar="NAME[=VALUE]", help=help_text)


def add_spec_overrides(parser: argparse.ArgumentParser) -> None:
    add_variables(parser)
    group = parser.add_argument_group("overrides of the spec")
    group.add_argument("--workdir", metavar="FOLDER")
    group.add_argument("--infra", help="such as local, k8s or aws/us-east-1")
    group.add_argument("--cpus", help="such as 4 or 4+")
    group.add_argument("--memory", help="such as 16 or 512MB")
    group.add_argument("--gpus", help="such as L4:2")


def add_waiting(parser: argparse.ArgumentParser, goal: str) -> None:
    parser.add_argument("-d", "--detach", action="store_true", help=f"do not wait until {goal}")
    parser.add_argument("--timeout", type=seconds, metavar="SECONDS", help="stop waiting after this long, and fail")


def add_yes(parser: argparse.ArgumentParser, asks: bool = True) -> None:
    """Add `--yes`. Commands that never ask accept it too, because scripts written for `sky` pass it."""
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask first" if asks else argparse.SUPPRESS)


def add_log_options(parser: argparse.ArgumentParser, follows: bool = True) -> None:
    default = "the default, except with --json" if follows else "off by default"
    parser.add_argument("-f", "--follow", action=argparse.BooleanOptionalAction, help=f"keep printing; {default}")
    parser.add_argument("--tail", type=whole_number(0), metavar="LINES", help="start this many lines before the end")
