"""Run a user's script with bash, and say how it ended."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import os
import shutil
import signal
from collections.abc import Mapping, Sequence
from typing import Any

from .errors import AgentError
from .logs import Log, Pipe
from .trees import Forest, Tree

SETUP_BEGINS = "[warmfleet] setup begins"
SETUP_ENDS = "[warmfleet] setup ends"
_LONGEST_COMMAND = 1000
_LONGEST_VARIABLE = 128 * 1024


class Shell:
    def __init__(self, forest: Forest, folder: str) -> None:
        self._forest = forest
        self._folder = folder
        self._bash = shutil.which("bash")
        os.makedirs(folder, exist_ok=True)

    async def run(self, script: str, tree: Tree, env: Mapping[str, str], cwd: str, pipe: Pipe) -> int:
        """Return its exit code, negative for a signal. What it started may still be running."""
        if self._bash is None:
            raise AgentError("There is no bash on the PATH. Use an image that has it.")
        if _is_command(script, pipe.log):
            return await self.spawn([self._bash, "-c", "--", script], tree, env, cwd, pipe)[1]
        path = os.path.join(self._folder, f"{tree.mark:x}.sh")
        try:
            _write_private(path, script)
            return await self.spawn([self._bash, path], tree, env, cwd, pipe)[1]
        finally:
            with contextlib.suppress(OSError):
                os.unlink(path)

    def spawn(
        self,
        command: Sequence[str],
        tree: Tree,
        env: Mapping[str, str],
        cwd: str,
        pipe: Pipe,
        channel: int | None = None,
    ) -> tuple[int, asyncio.Future[int]]:
        try:
            return self._forest.spawn(tree, command, env, cwd, pipe.inlet, channel)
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


def _write_private(path: str, script: str) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(script.encode(errors="replace"))


def _is_command(script: str, log: Log) -> bool:
    """One short line goes to `bash -c`: that needs no file, and bash hands its process over to a lone command."""
    return len(script) <= _LONGEST_COMMAND and script.strip().isprintable() and log.masker.text(script) == script


def _can_be_passed(name: str, value: str) -> bool:
    try:
        return bool(name) and "=" not in name and b"\0" not in os.fsencode(name + value)
    except UnicodeError:
        return False


def exit_fields(code: int) -> dict[str, Any]:
    return {"exit_code": code} if code >= 0 else {"exit_code": 128 - code, "signal": _signal_name(-code)}


def describe_exit(code: int) -> str:
    """The rest of a sentence about a process."""
    hint = "; it may have run out of memory" if code in (-signal.SIGKILL, 128 + signal.SIGKILL) else ""
    if code < 0:
        return f"was killed by {_signal_name(-code)} (exit code {128 - code}){hint}"
    if 128 < code < 160:
        name = _signal_name(code - 128)
        return f"failed with exit code {code}, which is how bash reports a command killed by {name}{hint}"
    return f"failed with exit code {code}" if code else "ended with exit code 0"


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
