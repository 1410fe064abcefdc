"""Describe what a shell can run: the `warmfleet` command and the modules that start with `python -m`."""

import argparse
import os
import re
import subprocess
import sys
from importlib.metadata import distribution
from importlib.util import find_spec

from tests.release.snapshot import argument
from warmfleet.cli.parser import build_parser


def commands(folder):
    """Describe every command. `folder` takes what the commands write."""
    surface = dict(_describe("warmfleet", build_parser()))
    scripts = distribution("airflow-provider-warmfleet").entry_points.select(group="console_scripts")
    surface["scripts"] = [f"{script.name}={script.value}" for script in scripts]
    surface["python -m"] = [name for name in ("warmfleet.balancer", "warmfleet.cli") if find_spec(f"{name}.__main__")]
    for line in (
        "warmfleet.controller",
        "warmfleet.controller.supervisor",
        "warmfleet.controller.supervisor --detach L",
    ):
        command = [sys.executable, "-m", *line.split(), "--help"]
        text = subprocess.check_output(
            command, cwd=folder, env={**os.environ, "WARMFLEET_HOME": str(folder)}, text=True
        )
        surface[f"python -m {line}"] = sorted(set(re.findall(r"--[a-z-]+", text)))
    return surface


def _describe(command, parser):
    positional, flags, details = [], [], {}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, child in action.choices.items():
                details.update(_describe(f"{command} {name}", child))
            continue
        # Nobody types the name of a positional argument, so it is known by its place.
        names = action.option_strings or [f"#{len(positional) + 1}{'...' * (action.nargs in ('*', '+'))}"]
        for name in names:
            (flags if action.option_strings else positional).append(_item(name, action))
        if action.choices:
            details[f"{command} {names[0]} values"] = list(action.choices)
    yield f"{command} ()", [*positional, "*", *flags]
    yield from details.items()


def _item(name, action):
    if action.nargs == 0:
        return f"{name}=off"
    return name if action.required and action.nargs != "*" else argument(name, action.default)
