"""Find uv on this machine, or get it."""

from __future__ import annotations

import io
import os
import tempfile

from warmfleet.agent.environments.commands import Commands
from warmfleet.agent.environments.interpreter import Interpreter, find_program
from warmfleet.agent.environments.shared_cache import wait_for_lock
from warmfleet.agent.errors import AgentError
from warmfleet.agent.files.transfers import Transfers


async def provide_uv(tools: str, python: Interpreter, transfers: Transfers, commands: Commands) -> str:
    """Return the path of uv. A machine that has none keeps one in `tools`.

    The controller's uv needs no index, but runs only on a machine of the controller's kind. Others install it with pip.
    """
    if found := find_program("uv", commands.env, commands.cwd):
        return found
    kept = os.path.join(tools, f"uv-{python.platform.split(', ', 1)[1].replace(', ', '-').replace(' ', '')}")
    with await wait_for_lock(os.path.join(tools, "lock")):
        if not await _works(kept, commands):
            with tempfile.TemporaryDirectory(dir=tools) as folder:
                fetched = await _from_controller(folder, transfers, commands) or await _from_index(
                    folder, python, commands
                )
                os.replace(fetched, kept)
    return kept


async def _from_controller(folder: str, transfers: Transfers, commands: Commands) -> str | None:
    commands.say("Fetching uv from the controller.")
    path = os.path.join(folder, "uv")
    try:
        with io.BufferedWriter(io.FileIO(path, "w")) as file:
            await transfers.fetch(f"/v1/agent/uv?machine={os.uname().machine}", file)
    except AgentError:
        return None
    os.chmod(path, 0o755)
    return path if await _works(path, commands) else None


async def _from_index(folder: str, python: Interpreter, commands: Commands) -> str:
    commands.say("The controller's uv does not run on this machine. Installing uv with pip.")
    target = os.path.join(folder, "packages")
    problem = "its Python has no pip."
    if python.pip:
        finished = await commands.run(python.executable, python.pip, "install", "--quiet", "--target", target, "uv")
        problem = f"pip cannot install it: {finished.output}"
    path = os.path.join(target, "bin", "uv")
    if not await _works(path, commands):
        raise AgentError(f"Put uv in the image, for `requirements` needs it. This worker has no uv, and {problem}")
    return path


async def _works(program: str, commands: Commands) -> bool:
    try:
        return (await commands.run(program, "--version")).code == 0
    except AgentError:
        return False
