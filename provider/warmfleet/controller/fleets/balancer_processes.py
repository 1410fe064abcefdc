"""Start, adopt and stop the balancers. They outlive the controller, which finds them again by their records."""

import asyncio
import contextlib
import errno
import hashlib
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from warmfleet.backends.processes import ProcessId
from warmfleet.balancer.launch import BalancerLaunch
from warmfleet.home import Home, write_private
from warmfleet.settings import Settings
from warmfleet.timeouts import with_timeout

_BACKLOG = 4096
_STDERR_TAIL_BYTES = 4000
# What Python needs to start and to find its packages and certificates.
_INHERITED = (
    *("PATH", "HOME", "TMPDIR", "LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"),
    *("PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "PYTHONDONTWRITEBYTECODE", "SSL_CERT_FILE", "SSL_CERT_DIR"),
)


@dataclass(frozen=True)
class Ports:
    main: int
    preview: int


class PortError(Exception):
    """An endpoint cannot listen. The message is for users."""


@dataclass(frozen=True)
class _Record:
    process: ProcessId
    ports: Ports
    instructions: str  # a digest; a balancer that was told otherwise is replaced


@dataclass
class _Balancer:
    # Kept open here too, so that while a dead balancer is replaced, connections wait and no one else takes its ports.
    sockets: dict[int, socket.socket] = field(default_factory=dict)
    child: "subprocess.Popen[bytes] | None" = None
    watcher: asyncio.Task[None] | None = None

    def unwatch(self) -> None:
        if self.watcher is not None:
            self.watcher.cancel()
            self.watcher = None

    def close_sockets(self, keep: Collection[int] = ()) -> None:
        for port in self.sockets.keys() - set(keep):
            self.sockets.pop(port).close()


class BalancerProcesses:
    """The balancers on this machine. When one ends without `stop`, `exited(fleet_id, stderr_tail)` is called."""

    def __init__(
        self,
        home: Home,
        settings: Settings,
        controller_url: str,
        ca_pem: str | None,
        exited: Callable[[str, str], None],
    ) -> None:
        self._home = home
        self._settings = settings
        self._controller_url = controller_url
        self._ca_pem = ca_pem
        self._exited = exited
        self._balancers: dict[str, _Balancer] = {}
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def start(
        self, fleet_id: str, token: str, main: int | None, preview: int | None, avoid: Collection[int]
    ) -> Ports:
        """Have a balancer run, with its ports listening. A port of None means the one it had, else any not in `avoid`.

        After a `PortError`, a balancer that was running still is.
        """
        async with self._locks.setdefault(fleet_id, asyncio.Lock()):
            balancer = self._balancers.setdefault(fleet_id, _Balancer())
            record = self._read_record(fleet_id)
            live = record if record and record.process.alive() else None
            if live and live.instructions == self._digest(token) and live.ports == _wanted(main, preview, live.ports):
                self._watch(fleet_id, balancer, live.process)
                return live.ports

            try:
                ports = self._reserve(balancer, main, preview, avoid, record, live)
            except PortError:
                balancer.close_sockets(keep=(record.ports.main, record.ports.preview) if record else ())
                raise
            await self._end(balancer, record)
            balancer.close_sockets(keep=(ports.main, ports.preview))
            for port in (ports.main, ports.preview):
                self._listen(balancer, port)
            await self._spawn(fleet_id, balancer, token, ports)
            return ports

    async def stop(self, fleet_id: str) -> None:
        """Return once the process is gone and its ports are free."""
        async with self._locks.setdefault(fleet_id, asyncio.Lock()):
            balancer = self._balancers.setdefault(fleet_id, _Balancer())
            balancer.close_sockets()
            await self._end(balancer, self._read_record(fleet_id))
            shutil.rmtree(self._folder(fleet_id), ignore_errors=True)
            del self._balancers[fleet_id]

    def fleet_ids(self) -> set[str]:
        return {unquote(folder.name) for folder in self._home.balancers.glob("*") if folder.is_dir()}

    async def close(self) -> None:
        """Let go of the balancers, which keep running."""
        watchers = [balancer.watcher for balancer in self._balancers.values() if balancer.watcher]
        for balancer in self._balancers.values():
            balancer.unwatch()
            balancer.close_sockets()
        await asyncio.gather(*watchers, return_exceptions=True)

    def _reserve(
        self,
        balancer: _Balancer,
        main: int | None,
        preview: int | None,
        avoid: Collection[int],
        record: _Record | None,
        live: _Record | None,
    ) -> Ports:
        """Choose the ports and listen on them, but for those that the `live` balancer has yet to give up."""
        in_use = (live.ports.main, live.ports.preview) if live else ()

        def settle(wanted: int | None, earlier: int | None, other: int | None) -> int:
            if wanted is not None:
                return wanted if wanted in in_use else self._listen(balancer, wanted)
            if earlier is not None and earlier != other:
                with contextlib.suppress(PortError):
                    return earlier if earlier in in_use else self._listen(balancer, earlier)
            return self._listen_anywhere(balancer, {*avoid, *in_use, other or 0})

        # A user may move the endpoint onto the port that the preview happened to get.
        preview = None if preview == main else preview
        main = settle(main, record.ports.main if record else None, preview)
        return Ports(main, settle(preview, record.ports.preview if record else None, main))

    def _listen(self, balancer: _Balancer, port: int) -> int:
        if port not in balancer.sockets:
            try:
                balancer.sockets[port] = self._bind(port)
            except OSError as error:
                raise self._port_error(port, error) from None
        return port

    def _listen_anywhere(self, balancer: _Balancer, avoid: Collection[int]) -> int:
        first, last = map(int, self._settings.endpoint_ports.split("-"))
        ports = [port for port in range(max(first, 1), min(last, 65535) + 1) if port not in avoid]
        # At random, so that controllers that share a range seldom take a port that another has merely let go of.
        random.shuffle(ports)
        for port in ports:
            try:
                balancer.sockets[port] = self._bind(port)
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise self._port_error(port, error) from None
            else:
                return port
        raise PortError(
            f"No port of {self._settings.endpoint_ports} is free, and a service needs two. "
            "Take a service down, or widen the setting endpoint_ports."
        )

    def _bind(self, port: int) -> socket.socket:
        host = self._settings.endpoint_listen_host.strip("[]")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=host == "::")

    def _port_error(self, port: int, error: OSError) -> PortError:
        host = self._settings.endpoint_listen_host
        if error.errno == errno.EADDRINUSE:
            return PortError(f"Port {port} of {host} is in use. Free it, or set another service.load_balancer.port.")
        if error.errno == errno.EACCES:
            return PortError(f"The controller's user may not listen on port {port}. Choose one above 1023.")
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "the name is unknown"
        return PortError(f"Cannot listen on port {port} of {host}: {cause}. Check the setting endpoint_listen_host.")

    async def _spawn(self, fleet_id: str, balancer: _Balancer, token: str, ports: Ports) -> None:
        folder = self._folder(fleet_id)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        launch = BalancerLaunch(
            controller_url=self._controller_url,
            token=token,
            ca_pem=self._ca_pem,
            main_descriptor=balancer.sockets[ports.main].fileno(),
            preview_descriptor=balancer.sockets[ports.preview].fileno(),
        )
        child = balancer.child = _start_process(folder, launch)
        # It does nothing until it is instructed, and exits if we die first. So none ever runs without a record.
        process = ProcessId.of(child.pid) or ProcessId(child.pid, "gone")
        record = {"process": str(process), "ports": [ports.main, ports.preview], "instructions": self._digest(token)}

        def record_and_instruct() -> None:
            assert child.stdin is not None
            with contextlib.suppress(BrokenPipeError), child.stdin:
                write_private(folder / "record.json", json.dumps(record))
                child.stdin.write(launch.model_dump_json().encode())

        instructing = asyncio.ensure_future(asyncio.to_thread(record_and_instruct))
        try:
            await asyncio.shield(instructing)
        except asyncio.CancelledError:
            # The lock must cover the record, or a `stop` that follows would miss it.
            await asyncio.wait([instructing])
            raise
        self._watch(fleet_id, balancer, process)

    def _watch(self, fleet_id: str, balancer: _Balancer, process: ProcessId) -> None:
        async def watch() -> None:
            await process.wait()
            if balancer.child is not None:
                balancer.child.poll()
            balancer.watcher = None
            self._exited(fleet_id, self._stderr_tail(fleet_id))

        if balancer.watcher is None:
            balancer.watcher = asyncio.create_task(watch())

    async def _end(self, balancer: _Balancer, record: _Record | None) -> None:
        balancer.unwatch()
        if record is not None and record.process.alive():
            record.process.send(signal.SIGTERM)
            try:
                await with_timeout(record.process.wait(), self._settings.stop_grace_seconds)
            except asyncio.TimeoutError:
                record.process.send(signal.SIGKILL)
                await record.process.wait()
        if balancer.child is not None:
            balancer.child.kill()
            await asyncio.to_thread(balancer.child.wait)
            balancer.child = None

    def _folder(self, fleet_id: str) -> Path:
        return self._home.balancers / quote(fleet_id, safe="").replace(".", "%2E")

    def _digest(self, token: str) -> str:
        instructions = [token, self._controller_url, self._ca_pem, self._settings.endpoint_listen_host]
        return hashlib.sha256(json.dumps(instructions).encode()).hexdigest()

    def _read_record(self, fleet_id: str) -> _Record | None:
        try:
            fields = json.loads((self._folder(fleet_id) / "record.json").read_bytes())
            process = ProcessId.parse(fields["process"])
            return _Record(process, Ports(*fields["ports"]), fields["instructions"]) if process else None
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def _stderr_tail(self, fleet_id: str) -> str:
        try:
            with (self._folder(fleet_id) / "stderr").open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _STDERR_TAIL_BYTES))
                return file.read().decode(errors="replace").strip()
        except OSError:
            return ""


def _wanted(main: int | None, preview: int | None, present: Ports) -> Ports:
    return Ports(main or present.main, preview if preview and preview != main else present.preview)


def _start_process(folder: Path, launch: BalancerLaunch) -> "subprocess.Popen[bytes]":
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    if paths := os.environ.get("PYTHONPATH"):
        environment["PYTHONPATH"] = os.pathsep.join(os.path.abspath(path) for path in paths.split(os.pathsep))
    with (folder / "stderr").open("wb") as stderr:
        return subprocess.Popen(
            [sys.executable, "-m", "warmfleet.balancer"],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            pass_fds=(launch.main_descriptor, launch.preview_descriptor),
            start_new_session=True,
        )
