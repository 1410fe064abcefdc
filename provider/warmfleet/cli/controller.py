"""Run, start, stop and inspect the controller."""

import os
import sys
import time
from argparse import Namespace
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from warmfleet.cli import terminal
from warmfleet.home import Home
from warmfleet.model.errors import InvalidInputError, NotFoundError, UnavailableError

if TYPE_CHECKING:
    from warmfleet.model.views import ControllerInfo

_FOLLOW_SECONDS = 0.2


def run(arguments: Namespace) -> NoReturn:
    """Run `controller run`: replace this process with the supervisor.

    The supervisor then has this pid and gets its signals, and holds none of this process's memory.
    """
    command = [sys.executable, "-m", "warmfleet.controller.supervisor", *["--wait-for-lock"] * arguments.wait_for_lock]
    listen = {"WARMFLEET_LISTEN": arguments.listen} if arguments.listen else {}
    # Else `python -m` would let a file in the current folder, such as secrets.py, stand in for a library.
    os.execve(sys.executable, command, {**os.environ, **listen, "PYTHONSAFEPATH": "1"})


def start(arguments: Namespace) -> None:
    """Run `controller start`: start the embedded controller, and describe it."""
    from warmfleet.cli.connecting import connect

    if os.environ.get("WARMFLEET_URL"):
        raise InvalidInputError(
            "WARMFLEET_URL is set, so no command would use an embedded controller. "
            "Unset it, or see that controller with: warmfleet controller status"
        )
    with connect() as client:
        _print_info(client.info(), arguments.json)


def status(arguments: Namespace) -> None:
    """Run `controller status`: describe the controller, without starting it."""
    from warmfleet.cli.connecting import connect

    try:
        with connect(start_embedded=False) as client:
            _print_info(client.info(), arguments.json)
    except UnavailableError:
        if arguments.json:
            terminal.print_json({"running": False})
        raise


def stop(arguments: Namespace) -> None:
    """Run `controller stop`: stop the state folder's controller, and warn of the fleets that keep running."""
    from warmfleet.cli.wording import counted
    from warmfleet.client import embedded

    home = local_home()
    stopped = embedded.stop(home)
    if arguments.json:
        terminal.print_json({"stopped": stopped})
    else:
        terminal.say(f"Stopped the controller in {home.path}." if stopped else f"No controller runs in {home.path}.")
    if fleets := embedded.stored_fleets(home):
        terminal.warn(
            f"It holds {counted(fleets, 'fleet')}, whose replicas run on. The next call starts it again.\n"
            "To remove them: warmfleet serve down --all; warmfleet pool down --all"
        )


def logs(arguments: Namespace) -> None:
    """Run `controller logs`: print the embedded controller's log."""
    path = local_home().controller_log
    if not path.exists():
        raise NotFoundError(
            f"There is no {path}. Only an embedded controller writes one; "
            "`warmfleet controller run` logs to its standard error."
        )
    for text in _read_log(path, arguments.tail, bool(arguments.follow)):
        if arguments.json:
            terminal.print_json({"text": text}, one_line=bool(arguments.follow))
        else:
            terminal.say(text, end="")


def local_home() -> Home:
    """Return the state folder, with a warning if WARMFLEET_URL may name a different controller."""
    home = Home.locate()
    if os.environ.get("WARMFLEET_URL"):
        terminal.warn(f"This acts on the state folder {home.path}, whichever controller WARMFLEET_URL names.")
    return home


def _read_log(path: Path, tail: int | None, follow: bool) -> Iterator[str]:
    """Yield the log so far, with the part that rotation has moved aside. With `follow`, go on to yield new text."""
    lines: deque[str] = deque(maxlen=tail)
    earlier = path.with_name(f"{path.name}.1")
    if earlier.exists():
        lines.extend(earlier.read_text(encoding="utf-8", errors="replace").splitlines(keepends=True))
    with path.open(encoding="utf-8", errors="replace") as file:
        lines.extend(file)
        yield "".join(lines)
        while follow:
            time.sleep(_FOLLOW_SECONDS)
            if os.fstat(file.fileno()).st_size < os.lseek(file.fileno(), 0, os.SEEK_CUR):
                file.seek(0)
            if text := file.read():
                yield text


def _print_info(info: "ControllerInfo", as_json: bool) -> None:
    from warmfleet.cli.tables import print_facts
    from warmfleet.cli.wording import duration

    if as_json:
        terminal.print_json({"running": True, **info.model_dump(mode="json")})
        return
    print_facts(
        {
            "id": info.id,
            "url": info.url,
            "pid": info.pid,
            "mode": "embedded" if info.embedded else "dedicated",
            "version": info.version,
            "uptime": duration(info.started_at, time.time()),
            "default backend": info.default_backend,
            "fleets": info.fleets,
            "unfinished jobs": info.active_jobs,
            "limits": ", ".join(f"{name} {value:.10g}" for name, value in info.limits.items()),
        }
    )
