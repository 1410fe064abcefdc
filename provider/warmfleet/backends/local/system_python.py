"""Make `uv pip install --system` install into the replica's environment, and not into the machine's own Python.

On a machine of its own, a spec uses `--system` to reach the Python that its scripts run. Here that Python is a virtual
environment, which uv then skips in favour of the next Python on the PATH. So the next one is a stand-in: it runs the
active environment's Python, and hides from uv's query that it is virtual. `UV_PYTHON` would not do, since it would also
send the packages of a script's own `uv venv` to the replica's environment.
"""

import shlex
import sys
from pathlib import Path

_STAND_IN = """#!/bin/sh
for word; do
    shift
    [ "$previous" = -c ] && word="import sys; sys.base_prefix = sys.prefix; $word"
    previous=$word
    set -- "$@" "$word"
done
[ -x "$VIRTUAL_ENV/bin/python" ] && exec "$VIRTUAL_ENV/bin/python" "$@"
exec {python} "$@"
"""


def create_system_python(folder: Path, environment: Path) -> Path:
    """Fill a folder with the stand-in, and return it. On the PATH, it belongs right after the environment's `bin`."""
    folder.mkdir()
    for name in ("python", "python3", f"python3.{sys.version_info.minor}"):
        (folder / name).write_text(_STAND_IN.format(python=shlex.quote(str(environment / "bin" / "python"))))
        (folder / name).chmod(0o755)
    return folder
