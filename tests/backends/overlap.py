"""A job that tells, from outside any replica, whether two of its attempts were ever alive together."""

import contextlib
import shlex
import socket

_HOLD = """
import signal, socket, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
socket.create_connection((sys.argv[1], int(sys.argv[2]))).recv(1)
"""


class HeldJob:
    """Each attempt ignores SIGTERM and holds a connection to the test, until it is released."""

    def __init__(self, host, patience):
        self._listener = socket.create_server((host, 0))
        self._listener.settimeout(patience)
        self._connections = []
        self.run = f"python3 -c {shlex.quote(_HOLD)} {host} {self._listener.getsockname()[1]}"

    def meet_attempt(self):
        """Wait for the next attempt, and fail if the one before it is still alive at that moment."""
        self._connections.append(self._listener.accept()[0])
        for earlier in self._connections[:-1]:
            earlier.setblocking(False)
            with contextlib.suppress(ConnectionResetError):
                assert earlier.recv(1) == b""  # a live one raises BlockingIOError

    def release(self):
        self._connections[-1].send(b".")

    def close(self):
        for connection in (self._listener, *self._connections):
            connection.close()
