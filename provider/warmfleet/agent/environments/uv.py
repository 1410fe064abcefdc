"""Resolve requirements to a lock, and install a lock, with uv.

A lock is text in the format of `requirements.txt`, which gives the version and the hashes of every package.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from urllib.parse import quote

from warmfleet.agent.environments.commands import Commands
from warmfleet.agent.environments.index_settings import settings_for_uv
from warmfleet.agent.environments.interpreter import Interpreter
from warmfleet.agent.errors import AgentError, RequirementsError
from warmfleet.agent.link.exchange import Message
from warmfleet.system.exit_codes import describe_exit
from warmfleet.system.locked_packages import without_credentials

# What uv says when trying again cannot help. Its exit code does not tell these from a network that is down.
_PERMANENT = re.compile(r"No solution found|Couldn't parse|Failed to parse|Unexpected '|Hash mismatch|conflicting URLs")
_URL_OF_INDEX = re.compile(r"""^\s*url\s*=\s*["'](\S+)["']""", re.MULTILINE)
_RELATIVE_FOLDER = re.compile(r"(?:-f|--find-links)[= ](?![/$~]|\w+://)(.+)")
_URL_WITH_CREDENTIALS = re.compile(r"""://([^/\s@]+@)([^\s@#"']+)""")


class Uv:
    """Runs uv on one set of requirements, whose files it keeps in `folder`."""

    def __init__(
        self, program: str, python: Interpreter, requirements: Message, folder: str, commands: Commands
    ) -> None:
        self._program = program
        self._python = python
        self._requirements = requirements
        self._folder = folder
        self._lines = [_with_absolute_folder(line, commands.cwd) for line in requirements.get("lines", ())]
        self._project: str = requirements.get("project") or ""
        variables, self._arguments = settings_for_uv(
            commands.env, python.prefix, "\n".join([*self._lines, self._project])
        )
        # People empty a variable to turn it off, but uv refuses some of its own when they are empty.
        env = {name: value for name, value in commands.env.items() if value or not name.startswith("UV_")}
        self._commands = commands._replace(env=env | variables)
        if self._project:
            self._write("pyproject.toml", self._project)

    async def resolve(self, preferred: str) -> str:
        """Return a lock for this Python, which keeps the versions of the lock `preferred` where it can."""
        # uv ignores the hashes in its input, but keeps those that it finds in its output.
        hashed = "\n".join(line for line in self._lines if "--hash" in line)
        output = self._write("lock.txt", hashed or preferred)
        arguments = ["--output-file", output, "--generate-hashes", "--no-header", "--no-annotate", "--quiet"]
        if self._lines:
            arguments.append(self._write("requirements.txt", "\n".join(self._lines)))
        else:
            arguments.append(os.path.join(self._folder, "pyproject.toml"))
        if constraints := self._requirements.get("constraints"):
            arguments += ["--constraint", self._write("constraints.txt", "\n".join(constraints))]
        if self._requirements.get("complete"):
            arguments.append("--no-deps")
        if not self._commands.env.get("UV_OFFLINE"):
            arguments.append("--refresh")  # or a release of the last ten minutes would be missed
        variables = self._project_indexes() if self._requirements.get("complete") else {}
        await self._pip("resolved", "compile", "--python", self._python.executable, *arguments, **variables)
        return without_credentials(self._read("lock.txt"))

    async def install(self, lock: str, venv: str) -> None:
        """Make a virtual environment that holds exactly the lock's packages, and that works wherever it is moved."""
        creation = ("venv", "--quiet", "--relocatable", "--no-project", "--python", self._python.executable, venv)
        await self._run("installed", *creation)
        file = self._write("install.txt", "\n".join([*options_in(self._lines), self._with_credentials(lock)]))
        arguments = ["--python", os.path.join(venv, "bin", "python"), "--no-deps", "--link-mode=copy", "-r", file]
        await self._pip("installed", "install", *arguments, **self._project_indexes())

    def _with_credentials(self, lock: str) -> str:
        """Put the credentials that the requirements' URLs have back into the lock's, which is stored without any."""
        for credentials, place in _URL_WITH_CREDENTIALS.findall("\n".join([*self._lines, self._project])):
            lock = lock.replace(f"://{place}", f"://{credentials}{place}")
        return lock

    def _project_indexes(self) -> dict[str, str]:
        """Return the variables with which uv finds a locked package on any index of the project.

        A lock does not say which index a package is from. Its hashes ensure that the right file is taken. A URL may
        hold a password, which on a command line every user of the machine could read.
        """
        tables = re.split(r"^\s*\[", self._project, flags=re.MULTILINE)
        urls = [url for table in tables if table.startswith("[tool.uv.index]]") for url in _URL_OF_INDEX.findall(table)]
        return {"UV_INDEX": " ".join(urls), "UV_INDEX_STRATEGY": "unsafe-best-match"} if urls else {}

    async def _pip(self, verb: str, *arguments: str, **variables: str) -> None:
        await self._run(verb, "pip", *arguments, *self._arguments, **variables)

    async def _run(self, verb: str, *arguments: str, **variables: str) -> None:
        # The program runs in the workdir, for relative paths' sake, but must not read the settings of a project there.
        common = ("--project", self._folder, "--color=never", "--no-progress", "--no-python-downloads")
        commands = self._commands._replace(env={**self._commands.env, **variables})
        code, output = await commands.run(self._program, *arguments, *common)
        if code:
            reason = output.replace(f"{self._folder}/", "").removeprefix("error: ") or f"uv {describe_exit(code)}."
            error = RequirementsError if _PERMANENT.search(output) else AgentError
            raise error(f"The requirements cannot be {verb}: {reason}")

    def _read(self, name: str) -> str:
        with open(os.path.join(self._folder, name), encoding="utf-8") as file:
            return file.read()

    def _write(self, name: str, text: str) -> str:
        path = os.path.join(self._folder, name)
        with open(path, "w", encoding="utf-8") as file:
            file.write(f"{text}\n")
        return path


def _with_absolute_folder(line: str, workdir: str) -> str:
    """Have a relative `--find-links` mean a folder in the workdir, and not one beside our copy of the requirements."""
    found = _RELATIVE_FOLDER.fullmatch(line)
    return line if found is None else f"--find-links file://{quote(os.path.join(workdir, found[1]))}"


def options_in(lines: Iterable[str]) -> list[str]:
    """Return the lines of the requirements that name no package, such as `--index-url`."""
    return [line for line in lines if line.startswith("-")]
