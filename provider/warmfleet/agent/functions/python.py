"""Find the user's Python, in which resident processes and fork servers run."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping

from warmfleet.agent.context import ReplicaContext
from warmfleet.agent.environments.interpreter import PYTHON_VARIABLE
from warmfleet.agent.errors import AgentError


def python_command(
    context: ReplicaContext, env: Mapping[str, str], cwd: str, purpose: str
) -> tuple[list[str], Mapping[str, str]]:
    """Return the words that start Python as a script would find it, and the variables to start it with."""
    wanted = context.expand_home(env.get(PYTHON_VARIABLE) or "python3")
    shell, env = context.shell.after_bashrc(env)
    python = shutil.which(os.path.join(cwd, wanted) if "/" in wanted else wanted, path=env.get("PATH"))
    if shell and "/" not in wanted:
        python = wanted
    if python is None:
        raise AgentError(f"There is no {wanted} to run {purpose}. Set {PYTHON_VARIABLE} in envs to its path.")
    return [*shell, python, "-u"], env
