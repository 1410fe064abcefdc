"""Questions about processes, any of which may end while it is being asked."""

import contextlib
import os

import psutil


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def processes_under(folder, where=lambda process: True):
    """Live processes that run in `folder` or name it in their arguments or environment.

    Narrow them down with `where`, not afterwards: psutil raises for a process that has ended since it was listed.
    """
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.pid == os.getpid() or process.status() == psutil.STATUS_ZOMBIE:
                continue
            words = [process.cwd(), *process.cmdline(), *process.environ().values()]
            if any(f"{folder}/" in f"{word}/" for word in words) and where(process):
                found.append(process)
    return found
