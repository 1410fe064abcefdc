"""Open the state, listen, and serve until told to stop."""

import asyncio
import contextlib
import fcntl
import gc
import json
import logging
import os
import resource
import signal
import socket
import ssl
import sys
from collections.abc import Generator
from typing import Any

import psutil
import uvicorn
from sqlalchemy import URL

from warmfleet.controller.api.app import create_app
from warmfleet.controller.api.credentials import Credentials
from warmfleet.controller.api.gate import Gate
from warmfleet.controller.app import Controller
from warmfleet.controller.process import addresses
from warmfleet.controller.process.connections import HttpConnection
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.memory import State
from warmfleet.home import Home, write_private
from warmfleet.model.errors import InvalidInputError, UnavailableError
from warmfleet.policy.admission import Limits, default_limits
from warmfleet.settings import Settings
from warmfleet.store.database import Database, Identity, LockHeldError
from warmfleet.store.id_ledger import IdLedger
from warmfleet.store.sealing import Sealer
from warmfleet.system.machine import usable_cpus, usable_memory
from warmfleet.timeouts import with_timeout

logger = logging.getLogger(__name__)

_LOCK_POLL_SECONDS = 0.25
_CLOSING_SECONDS = 5
# Longer than any long poll, so that the controller is never the one to drop a connection that is about to be used.
_KEEP_ALIVE_SECONDS = 620


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        yield


async def serve(embedded: bool, wait_for_lock: bool) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    _tune_process()
    home = Home.locate()
    try:
        home.create()
        settings = Settings.load(home)
        opened = await _open_state(home, settings, stop, wait_for_lock)
    except OSError as error:
        raise InvalidInputError(
            f"Cannot use the state folder {home.path}: {error.strerror}. Set WARMFLEET_HOME."
        ) from None
    if opened is None:
        return
    database, identity, sealer = opened
    listener = addresses.listen(home, settings, port_is_known_to_others=identity.boot > 1)
    reachable = addresses.describe(listener, settings)
    controller = Controller(home, settings, _limits(settings), reachable, database, identity, sealer, Clock())
    gate = create_app(controller, Credentials(home, settings, sealer), embedded)
    server = _Server(_http_config(gate, settings))
    await controller.start()
    _announce(home, identity.id, reachable.url, listener)
    logger.info("Controller %s listens at %s, with %s.", identity.id, reachable.url, controller.limits)
    gc.freeze()
    endings: list[asyncio.Future[Any]] = [asyncio.create_task(each) for each in (server.serve([listener]), stop.wait())]
    if embedded:
        endings.append(
            asyncio.create_task(_until_idle(controller.state, controller.clock, gate, settings.idle_exit_seconds))
        )
    done, _ = await asyncio.wait([*endings, controller.tasks.fatal_error], return_when=asyncio.FIRST_COMPLETED)
    gate.closed = True
    if controller.tasks.fatal_error.done():
        raise controller.tasks.fatal_error.result()
    for ending in done:
        ending.result()
    logger.info("Stopping. Replicas and balancers keep running.")
    with contextlib.suppress(asyncio.TimeoutError, UnavailableError):
        await with_timeout(controller.close(), _CLOSING_SECONDS)
        database.release_ids(identity.last_job)


def _limits(settings: Settings) -> Limits:
    default = default_limits(usable_memory(), usable_cpus())
    return Limits(
        fleets=settings.max_fleets or default.fleets,
        running_jobs=settings.max_running_jobs or default.running_jobs,
        launches=settings.max_launches or default.launches,
    )


def _tune_process() -> None:
    # The writer thread gives up the interpreter at every row, and must get it back sooner than the default 5 ms.
    sys.setswitchinterval(0.0005)
    # A queue of a million jobs is not garbage, and need not be searched for it again and again.
    gc.set_threshold(20_000, 20, 100)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))


async def _open_state(
    home: Home, settings: Settings, stop: asyncio.Event, wait: bool
) -> tuple[Database, Identity, Sealer] | None:
    """Take the lock and open the database. Return None if told to stop while standing by."""
    if settings.database_url is None:
        home.database.touch(mode=0o600)
    database = Database(settings.database_url or URL.create("sqlite", database=str(home.database)), IdLedger(home))
    lock = os.open(home.controller_lock, os.O_RDWR | os.O_CREAT, 0o600)
    said, tried = False, False
    while not stop.is_set():
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise LockHeldError(f"Another controller is running in {home.path}.") from None
            sealer = Sealer.load(home, settings.secret_key)
            return database, database.open(sealer.digest("check", "")), sealer
        except LockHeldError as error:
            # A client that looks whether a controller runs holds the lock for a moment.
            if tried and not wait:
                raise LockHeldError(f"{error} Stop it, or pass --wait-for-lock to stand by.") from None
            if tried and not said:
                logger.info("%s Standing by.", error)
                said = True
            tried = True
        with contextlib.suppress(asyncio.TimeoutError):
            await with_timeout(stop.wait(), _LOCK_POLL_SECONDS)
    return None


def _http_config(gate: Gate, settings: Settings) -> uvicorn.Config:
    config = uvicorn.Config(
        gate,
        interface="asgi3",
        http=HttpConnection,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        backlog=4096,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        ssl_certfile=settings.tls_cert_file,
        ssl_keyfile=settings.tls_key_file,
    )
    try:
        config.load()
    except (ssl.SSLError, OSError):
        raise InvalidInputError("tls_cert_file and tls_key_file must be a readable, matching PEM pair.") from None
    return config


def _announce(home: Home, controller_id: str, url: str, listener: socket.socket) -> None:
    """Write the file by which clients on this machine find the controller."""
    address = {
        "id": controller_id,
        "url": url,
        "port": listener.getsockname()[1],
        "pid": os.getpid(),
        "create_time": psutil.Process().create_time(),
    }
    write_private(home.address, json.dumps(address))


async def _until_idle(state: State, clock: Clock, gate: Gate, patience: float) -> None:
    while True:
        await asyncio.sleep(min(5, patience / 4))
        if state.fleets or state.jobs or gate.callers:
            gate.used_at = clock.now()
        elif clock.now() - gate.used_at >= patience:
            logger.info("No fleet, job or client for %g s.", patience)
            return
