"""Run this machine's `git`."""

import os
import subprocess
from pathlib import Path

_GIT_SECONDS = 1800
# A hook that calls Warmfleet has these set for its own repository.
_OF_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_WORK_TREE")


class GitError(Exception):
    """Git is missing, or has failed. The message holds git's own words."""


def git(folder: Path, *arguments: str, stdin: str = "", config: dict[str, str] | None = None, ok: int = 0) -> str:
    """Run a command in a folder, and return its output.

    :param config: settings for this command. They may hold a token, so they stay off the command line.
    :param ok: an exit code besides 0 that is no failure.
    """
    environment = {name: value for name, value in os.environ.items() if name not in _OF_ANOTHER_REPOSITORY}
    # None of these commands should start a process that outlives it.
    settings = {"core.fsmonitor": "", "gc.auto": "0", "maintenance.auto": "false", **(config or {})}
    for number, (key, value) in enumerate(settings.items(), int(environment.get("GIT_CONFIG_COUNT") or 0)):
        environment |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        environment["GIT_CONFIG_COUNT"] = str(number + 1)
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            env={**environment, "GIT_TERMINAL_PROMPT": "0"},
            input=os.fsencode(stdin),
            capture_output=True,
            timeout=_GIT_SECONDS,
        )
    except FileNotFoundError:
        raise GitError("This machine has no `git` command. Install it.") from None
    except subprocess.TimeoutExpired:
        raise GitError(f"Git took more than {_GIT_SECONDS // 60} minutes.") from None
    if done.returncode not in (0, ok):
        raise GitError(f"Git says: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout)
