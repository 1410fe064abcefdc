"""Find the Python that an environment is made from, and learn what environments for it depend on."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import NamedTuple

from warmfleet.agent.environments.commands import Commands
from warmfleet.agent.errors import AgentError

PYTHON_VARIABLE = "WARMFLEET_PYTHON"
_DESCRIBE = """
import sys
sys.path[:] = filter(None, sys.path)
import importlib.util, json, os, site, sysconfig
try:
    libc = os.confstr("CS_GNU_LIBC_VERSION")
except (OSError, ValueError):
    libc = None
version = "%s %d.%d%s" % (sys.implementation.name, *sys.version_info[:2], sys.abiflags)
pip = importlib.util.find_spec("pip")
print()
print(json.dumps([
    os.path.realpath(sys._base_executable),
    sys.version,
    ", ".join(filter(None, [version, sysconfig.get_platform(), libc])),
    [path for path in [site.ENABLE_USER_SITE and site.getusersitepackages(), *site.getsitepackages()] if path],
    pip and pip.origin and os.path.dirname(pip.origin),
    sys.prefix,
]))
"""


class Interpreter(NamedTuple):
    executable: str  # outside any virtual environment
    build: str  # its full version and its compiler
    platform: str  # what decides which packages suit it, as in "cpython 3.12, linux-x86_64, glibc 2.36"
    package_folders: list[str]
    pip: str | None  # the folder of its pip, which may lie inside a wheel
    prefix: str


def find_program(name: str, env: Mapping[str, str], cwd: str) -> str | None:
    """Return the path of a program, given by its name or by a path that may start with `~/`."""
    if "/" in name:
        candidates = [env["HOME"] + name[1:] if name.startswith("~/") else os.path.join(cwd, name)]
    else:
        candidates = [os.path.join(folder, name) for folder in os.get_exec_path(env)]
    return next((path for path in candidates if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def find_python(commands: Commands) -> str:
    wanted = commands.env.get(PYTHON_VARIABLE) or "python3"
    path = find_program(wanted, commands.env, commands.cwd)
    if path is None:
        raise AgentError(
            f"There is no {wanted} to install the requirements for. Set {PYTHON_VARIABLE} in envs to a Python that "
            "is there before `setup` runs."
        )
    return path


async def describe(python: str, commands: Commands) -> Interpreter:
    finished = await commands.run(python, "-c", _DESCRIBE)
    for line in finished.output.splitlines():
        if line.startswith('["/'):
            return Interpreter(*json.loads(line))
    raise AgentError(f"{python} does not work as Python 3.8 or newer: {finished.output}")
