"""A balancer's life: serve both ports, follow the controller's configuration, and leave without dropping a request."""

import asyncio
import contextlib
import functools
import gc
import logging
import os
import resource
import signal
import socket
import time

import uvloop

from warmfleet.balancer.clients import Clients
from warmfleet.balancer.launch import BalancerLaunch
from warmfleet.balancer.link import ControllerLink
from warmfleet.balancer.listeners import Listeners
from warmfleet.balancer.log import BalancerLog
from warmfleet.balancer.proxy import Proxy
from warmfleet.balancer.replicas import IDLE_SECONDS
from warmfleet.runtime.process_name import set_process_name

_FINISH_SECONDS = 5
_MAX_OPEN_FILES = (1_048_576, 65_536, 10_240)
# Descriptors for the process itself, its link to the controller, and its idle connections to replicas.
_RESERVED_FILES = 100


class _LibraryLogHandler(logging.Handler):
    """Copies the warnings of libraries to the balancer's log, without the parts that may quote a request."""

    def __init__(self, log: BalancerLog) -> None:
        super().__init__(logging.WARNING)
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        what = str(record.msg).partition("\n")[0].replace(" from %s", "")
        self._log.warn_of_error(what, record.exc_info[1] if record.exc_info else None)


async def _close_idle_connections(proxy: Proxy) -> None:
    while True:
        await asyncio.sleep(IDLE_SECONDS / 2)
        proxy.routing_table.sweep()


async def _finish_requests(proxy: Proxy) -> None:
    """Give the requests that are still open a few seconds to finish."""
    deadline = time.monotonic() + _FINISH_SECONDS
    while time.monotonic() < deadline:
        # At least one pause, in which the last answers are written.
        await asyncio.sleep(0.02)
        if not proxy.busy:
            return


async def hand_over(proxy: Proxy, listeners: Listeners, seconds: float) -> None:
    """Take connections for this much longer, and return when every response has reached its client."""
    proxy.leaving = True
    await asyncio.sleep(seconds)
    listeners.close()
    # A pod's network ends with its process, and its grace period ends this wait.
    while proxy.busy or listeners.has_undelivered():  # noqa: ASYNC110 - the kernel has no event for it
        await asyncio.sleep(0.1)


async def _until_terminated(launch: BalancerLaunch, proxy: Proxy, listeners: Listeners, log: BalancerLog) -> None:
    """Return after SIGTERM, once any other balancers of the service have taken over this one's clients."""
    terminated = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, terminated.set)
    await terminated.wait()
    if launch.handover_seconds:
        log.write("The balancer is leaving, and asks its clients to connect again.")
        await hand_over(proxy, listeners, launch.handover_seconds)


async def _serve(launch: BalancerLaunch) -> None:
    """Proxy requests until SIGTERM, the end of the service's lifetime, or the controller's word that it is gone."""
    log = BalancerLog()
    log.write(f"The balancer started, with pid {os.getpid()}.")
    logging.getLogger().addHandler(_LibraryLogHandler(log))
    proxy = Proxy(log)
    handlers = {
        socket.socket(fileno=launch.main_descriptor): functools.partial(proxy.handle, proxy.main),
        socket.socket(fileno=launch.preview_descriptor): functools.partial(proxy.handle, proxy.preview),
    }
    listeners = Listeners(handlers, Clients(_connection_limit(), log), logging.getLogger("warmfleet.balancer"))
    stop = asyncio.Event()
    work = (
        stop.wait(),
        _until_terminated(launch, proxy, listeners, log),
        ControllerLink(launch, proxy, listeners, log, stop).run(),
        _close_idle_connections(proxy),
    )
    ended, running = await asyncio.wait(map(asyncio.ensure_future, work), return_when=asyncio.FIRST_COMPLETED)
    for task in running:
        task.cancel()
    listeners.close()
    proxy.close()
    await _finish_requests(proxy)
    for task in ended:
        task.result()


def _connection_limit() -> int:
    """Return how many clients may be connected. Each may need a second descriptor, for its replica."""
    return max(1, (resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _RESERVED_FILES) // 2)


def _raise_open_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports no hard limit, yet refuses a high one.
    for wanted in _MAX_OPEN_FILES:
        with contextlib.suppress(ValueError, OSError):
            limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, limit), hard))
            return


def run(launch: BalancerLaunch) -> None:
    set_process_name("warmfleet.balancer")
    _raise_open_file_limit()
    gc.freeze()
    uvloop.run(_serve(launch))
