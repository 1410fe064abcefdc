"""Recognise a process on this machine across restarts of the controller, signal it, and learn at once when it exits."""

import asyncio
import contextlib
import functools
import os
import select
import signal
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from warmfleet.system.process_table import parse_stat

_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class ProcessId:
    """A pid and its start time, which together name one process for good. A change of the clock moves neither."""

    pid: int
    started: str

    @classmethod
    def of(cls, pid: int) -> "ProcessId | None":
        """Return the process that has this pid now, or None if there is none or only a zombie."""
        started = _start_time(pid)
        return None if started is None else cls(pid, started)

    @classmethod
    def parse(cls, text: str) -> "ProcessId | None":
        """Read what `str` wrote. Return None for any other text, such as a file that was cut short."""
        pid, _, started = text.strip().partition(" ")
        return cls(int(pid), started) if pid.isdecimal() and started else None

    def __str__(self) -> str:
        return f"{self.pid} {self.started}"

    def alive(self) -> bool:
        return _start_time(self.pid) == self.started

    def send(self, number: signal.Signals) -> None:
        """Signal the process. If it is gone, whichever process has its pid now is left alone."""
        if self.alive():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    async def wait(self) -> None:
        """Return once the process has exited. It need not be our child; if it is, the caller still has to reap it.

        psutil's `wait` would block a thread, poll, and take a child's exit code from its `Popen`.
        """
        loop = asyncio.get_running_loop()
        with _exit_descriptor(self.pid) as descriptor:
            # Checked after the descriptor is open, so that it cannot belong to a later owner of the pid.
            if descriptor is not None and self.alive():
                exited = asyncio.Event()
                loop.add_reader(descriptor, exited.set)
                try:
                    await exited.wait()
                finally:
                    loop.remove_reader(descriptor)
        while self.alive():  # noqa: ASYNC110 - for kernels that offer no descriptor
            await asyncio.sleep(_POLL_SECONDS)


@functools.cache
def boot_id() -> str:
    """Return what Linux calls this boot of the machine, or "" on any other system."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""


def _start_time(pid: int) -> str | None:
    """Return the start time of a live process. Earlier releases have stored this text, so its form must stay."""
    if sys.platform == "linux":
        # Not psutil's create_time(): it adds the time of boot, which moves with the clock. Ticks since boot do not.
        try:
            stat = parse_stat(Path(f"/proc/{pid}/stat").read_bytes())
        except (FileNotFoundError, ProcessLookupError, PermissionError):
            return None
        return None if stat is None else f"{boot_id()}:{stat.start_ticks}"
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        # psutil 7.1 began to correct create_time() for changes of the clock, and keeps the raw value here.
        raw = getattr(process, "_ident", (pid, None))[1]
        return repr(raw or process.create_time())
    except psutil.Error:
        return None


@contextlib.contextmanager
def _exit_descriptor(pid: int) -> Iterator[int | None]:
    """Yield a descriptor that turns readable when the process exits, if the kernel gives one."""
    with contextlib.ExitStack() as stack:
        descriptor = None
        with contextlib.suppress(OSError, AttributeError):
            if sys.platform == "linux":
                descriptor = os.pidfd_open(pid)
                stack.callback(os.close, descriptor)
            else:
                queue = stack.enter_context(contextlib.closing(select.kqueue()))
                queue.control([select.kevent(pid, select.KQ_FILTER_PROC, select.KQ_EV_ADD, select.KQ_NOTE_EXIT)], 0)
                descriptor = queue.fileno()
        yield descriptor
