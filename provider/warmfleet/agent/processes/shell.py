"""Run a user's script with bash."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import os
from collections.abc import Mapping, Sequence

from warmfleet.agent.errors import AgentError
from warmfleet.agent.link.logs import Log
from warmfleet.agent.processes import setup_failures
from warmfleet.agent.processes.output import OutputPipe
from warmfleet.agent.processes.startup import ShellStartup
from warmfleet.agent.processes.trees import ProcessTree, ProcessTrees

SETUP_BEGINS = "[warmfleet] setup begins"
SETUP_ENDS = "[warmfleet] setup ends"
_LONGEST_COMMAND = 1000
_LONGEST_VARIABLE = 128 * 1024


class Shell:
    """Starts scripts and commands, and turns a failure to start into an error that names the fix."""

    def __init__(self, trees: ProcessTrees, folder: str, startup: ShellStartup) -> None:
        self._trees = trees
        self._startup = startup
        self._folder = folder
        self._bash = _find_bash()
        os.makedirs(folder, exist_ok=True)

    async def run(
        self, script: str, tree: ProcessTree, env: Mapping[str, str], cwd: str, pipe: OutputPipe, prelude: str = ""
    ) -> int:
        """Run the script and return its exit code, negative for a signal. What it started may still be running."""
        bash = self._require_bash()
        env = self._startup.variables(script, env, prelude)
        if _is_command(script, pipe.log):
            return await self.spawn([bash, "-c", "--", script], tree, env, cwd, pipe)[1]
        path = os.path.join(self._folder, f"{tree.tag:x}.sh")
        try:
            _write_private(path, script)
            return await self.spawn([bash, path], tree, env, cwd, pipe)[1]
        finally:
            with contextlib.suppress(OSError):
                os.unlink(path)

    async def run_setup(
        self, script: str, tree: ProcessTree, env: Mapping[str, str], cwd: str, pipe: OutputPipe
    ) -> tuple[int, list[str]]:
        """Run a setup. Return its exit code, and a warning for each command that failed without stopping it."""
        path = os.path.join(self._folder, f"{tree.tag:x}.failures")
        prelude = setup_failures.trap(path) if setup_failures.may_hide_failures(script) else ""
        code = -1
        try:
            code = await self.run(script, tree, env, cwd, pipe, prelude)
        finally:
            self._startup.note_setup()
            warnings = setup_failures.take_warnings(path, script, code, pipe.log.masker.text) if prelude else []
        return code, warnings

    def after_bashrc(self, env: Mapping[str, str]) -> tuple[list[str], Mapping[str, str]]:
        """Return the words to put before a command, and its variables, if it must see a changed ~/.bashrc.

        If it need not, there are no words. Otherwise bash looks the command up, on the PATH that ~/.bashrc has left.
        """
        if self._bash is None or not self._startup.bashrc_changed(env):
            return [], env
        return self._through_bash(env)

    def attach(
        self, command: Sequence[str], tree: ProcessTree, env: Mapping[str, str], cwd: str, streams: Sequence[int] | str
    ) -> asyncio.Future[int]:
        """Start a command on the given streams, as a script would find it, and return its future exit code."""
        words, env = self._through_bash(env)
        return self._trees.spawn_with(tree, [*words, *command], env, cwd, streams)[1]

    def spawn(
        self,
        command: Sequence[str],
        tree: ProcessTree,
        env: Mapping[str, str],
        cwd: str,
        pipe: OutputPipe,
        *channels: int,
    ) -> tuple[int, asyncio.Future[int]]:
        """Start a command as `ProcessTrees.spawn` does, with its output going to `pipe`."""
        try:
            return self._trees.spawn(tree, command, env, cwd, pipe.write_end, *channels)
        except ValueError:
            names = [name for name, value in env.items() if not _can_be_passed(name, value)]
            raise AgentError(
                f"The variable {', '.join(map(repr, names))} holds a character that no process can be given, "
                "such as NUL. Encode the value, or pass it in a file."
            ) from None
        except OSError as error:
            if error.errno != errno.E2BIG:
                raise AgentError(f"Cannot start {os.path.basename(command[0])}: {error}.") from None
            largest = max(env, key=lambda name: len(os.fsencode(env[name])))
            raise AgentError(
                f"The variables are more than a process can be given; Linux allows each {_LONGEST_VARIABLE} bytes. "
                f"The largest is {largest}, with {len(os.fsencode(env[largest]))}. Pass it in a file instead."
            ) from None

    def _through_bash(self, env: Mapping[str, str]) -> tuple[list[str], Mapping[str, str]]:
        """Return the words and the variables with which bash starts up as for a script, and then becomes a command."""
        return [self._require_bash(), "-c", 'exec -- "$@"', "bash"], self._startup.variables("", env)

    def _require_bash(self) -> str:
        if self._bash is None:
            raise AgentError("There is no bash on the PATH. Use an image that has it.")
        return self._bash


def _find_bash() -> str | None:
    # Not `shutil.which`: importing shutil loads three compression libraries, which most workers never need.
    candidates = (os.path.join(folder, "bash") for folder in os.get_exec_path())
    return next((path for path in candidates if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def _write_private(path: str, script: str) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(script.encode(errors="replace"))


def _is_command(script: str, log: Log) -> bool:
    """Return whether the script is one short line without a secret, and can therefore be given to `bash -c`.

    That needs no file, and bash hands its own process over to a lone command.
    """
    return len(script) <= _LONGEST_COMMAND and script.strip().isprintable() and log.masker.text(script) == script


def _can_be_passed(name: str, value: str) -> bool:
    try:
        return bool(name) and "=" not in name and b"\0" not in os.fsencode(name + value)
    except UnicodeError:
        return False
