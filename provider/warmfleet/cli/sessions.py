"""Run a command, or a shell, beside a job or in a replica."""

import contextlib
import os
import signal
import sys
import termios
import tty
from argparse import Namespace
from collections.abc import Iterator

from warmfleet.cli.connecting import connect
from warmfleet.client.sync.sessions import RemoteCommand


def beside_job(arguments: Namespace) -> int:
    """Run `jobs exec`."""
    terminal = _terminal(arguments)
    with connect() as client:
        remote = client.job_session(arguments.id, arguments.command, rank=arguments.rank, terminal=terminal)
        return _run(remote, terminal)


def in_replica(arguments: Namespace) -> int:
    """Run `pool exec` or `serve exec`."""
    terminal = _terminal(arguments)
    with connect() as client:
        fleet = client.status(arguments.name, kind=arguments.kind)
        return _run(client.replica_session(fleet, arguments.replica, arguments.command, terminal=terminal), terminal)


def _terminal(arguments: Namespace) -> str | None:
    """Return the TERM of the command's terminal. A command in a pipeline gets none, so that its bytes stay intact."""
    wanted = sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty() and not arguments.no_tty
    return os.environ.get("TERM", "xterm") if wanted else None


def _run(remote: RemoteCommand, terminal: str | None) -> int:
    # As exceptions, so that the session is closed and the terminal restored.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    with _passing_terminal(remote) if terminal else contextlib.nullcontext():
        return remote.run(sys.stdout.buffer, sys.stderr.buffer, None if sys.stdin is None else sys.stdin.fileno())


@contextlib.contextmanager
def _passing_terminal(remote: RemoteCommand) -> Iterator[None]:
    """Pass every key to the remote terminal, Ctrl-C too, and keep its size equal to ours."""

    def resize(*_: object) -> None:
        size = os.get_terminal_size()
        remote.resize(size.lines, size.columns)

    resize()
    signal.signal(signal.SIGWINCH, resize)
    modes = termios.tcgetattr(sys.stdin)
    tty.setraw(sys.stdin, termios.TCSADRAIN)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # the terminal has been closed
            termios.tcsetattr(sys.stdin, termios.TCSADRAIN, modes)
