"""Receive the signals that stop the agent, and make sure that it then exits, whatever its event loop is doing."""

from __future__ import annotations

import os
import select
import signal
import threading
import time
from collections.abc import Callable

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# Beyond the grace of its processes, an orderly stop needs time to kill them and to send a last report.
_MARGIN_SECONDS = 5
_GIVING_UP = b"[warmfleet agent] could not stop in order, and exits; its backend must end what is left\n"


class Watchdog:
    """A thread that waits for a stop signal, asks for an orderly stop, and ends the process if that takes too long.

    The event loop cannot do this itself: it may be stuck in a write to a full pipe or in a read from a dead mount, or
    be waiting for a process that outlives SIGKILL. Exiting in that state is as safe as a crash, since the controller
    moves a job only once the backend has confirmed that nothing of the replica is left.

    Create the watchdog before any other thread, as each thread must inherit the blocking of the stop signals.
    """

    def __init__(self) -> None:
        self.on_signal: Callable[[signal.Signals], object] | None = None  # called in the watchdog's thread
        self.grace_seconds: float = 0
        # A blocked signal is kept until it is asked for, even for PID 1, which would otherwise not receive it.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)  # whatever started the agent may have ignored it
        threading.Thread(target=self._watch, daemon=True).start()

    def start_countdown(self) -> None:
        """Put the same time limit on a stop that no signal asked for."""
        os.kill(os.getpid(), signal.SIGTERM)

    def _watch(self) -> None:
        number = signal.Signals(signal.sigwait(_STOP_SIGNALS))
        if self.on_signal is None:
            os._exit(0)  # the agent is still starting, and has nothing to stop
        try:
            self.on_signal(number)
            time.sleep(_MARGIN_SECONDS)
            # Read only now, as the plan that sets it may have arrived together with the signal.
            time.sleep(self.grace_seconds)
            if select.select([], [2], [], 0)[1]:  # the agent's own output may be what is stuck
                os.write(2, _GIVING_UP)
        finally:
            os._exit(1)
