"""Stop the embedded controller."""

import contextlib
import time

from warmfleet.client.deadline import Deadline
from warmfleet.client.embedded.discovery import running
from warmfleet.client.embedded.locks import is_locked, supervisor_lock
from warmfleet.home import Home
from warmfleet.model.errors import UnavailableError

STOP_SECONDS = 60

_CHECK_SECONDS = 0.02


def stop(home: Home) -> bool:
    """Stop the controller and its supervisor, and return whether either was running. Replicas keep running."""
    import psutil

    address = running(home)
    pids = {address.pid} if address else set()
    if is_locked(supervisor_lock(home)):
        pids |= {int(word) for word in supervisor_lock(home).read_text().split()}
    stopping = []
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            if any(word.startswith("warmfleet.controller") for word in process.cmdline()):
                process.terminate()
                stopping.append(process)

    def is_alive(process: psutil.Process) -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    deadline = Deadline(STOP_SECONDS)
    while alive := [process.pid for process in stopping if is_alive(process)]:
        if deadline.passed:
            raise UnavailableError(f"The controller did not stop in {STOP_SECONDS} s. Run `kill -9 {alive[0]}`.")
        time.sleep(_CHECK_SECONDS)
    return bool(stopping)
