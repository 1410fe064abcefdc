"""Run the programs that make an environment, and keep what they print."""

from __future__ import annotations

import asyncio
import io
import os
from collections.abc import Mapping
from typing import NamedTuple

from warmfleet.agent.errors import AgentError
from warmfleet.agent.link.logs import Log
from warmfleet.agent.processes.trees import ProcessTrees
from warmfleet.system.locked_packages import without_credentials


class Finished(NamedTuple):
    code: int
    output: str  # without the credentials in URLs


class Commands(NamedTuple):
    """Runs programs for one job or replica, with its variables and its log."""

    trees: ProcessTrees
    env: Mapping[str, str]
    cwd: str
    log: Log

    def say(self, text: str) -> None:
        self.log.write_line(f"[warmfleet] {text}")

    async def run(self, *command: str) -> Finished:
        """Run a program to its end. If this is cancelled, the program is gone before it returns."""
        tree = self.trees.create()
        read_end, write_end = os.pipe()
        with io.FileIO(read_end) as pipe:
            try:
                exited = self.trees.spawn(tree, command, self.env, self.cwd, write_end)[1]
            except (OSError, ValueError) as error:
                raise AgentError(f"Cannot start {command[0]}: {error}.") from None
            finally:
                os.close(write_end)
            reading = asyncio.ensure_future(_read(pipe))
            try:
                code = await exited
            finally:
                await self.trees.kill([tree], grace=0)
                output = await reading
        return Finished(code, output)


async def _read(pipe: object) -> str:
    reader = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe)
    return without_credentials((await reader.read()).decode(errors="replace").strip())
