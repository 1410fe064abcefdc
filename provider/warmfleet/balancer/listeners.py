"""Accept connections on the inherited sockets, in clear or with TLS as the configuration says."""

import asyncio
import contextlib
import logging
import socket
import ssl
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from warmfleet.balancer.clients import Clients, Handler
from warmfleet.model.balancer_protocol import BalancerConfig, PortAccess
from warmfleet.model.limits import KIB

BACKLOG = 4096
_ACCEPT_RETRY_SECONDS = 0.1
# Above the idle time of common load balancers and clients, so that they close first.
_KEEP_ALIVE_SECONDS = 650
_MAX_LINE_BYTES = 64 * KIB


class Listeners:
    """Serves the main port and the preview port. It accepts nothing before the first configuration.

    :param handlers: the main port's socket and handler, and then the preview port's
    """

    def __init__(self, handlers: Mapping[socket.socket, Handler], clients: Clients, logger: logging.Logger) -> None:
        self._clients = clients
        self._ports = [_Listener(listening, handler, clients, logger) for listening, handler in handlers.items()]
        self._numbers = {listening.getsockname()[1] for listening in handlers}

    @property
    def problem(self) -> str | None:
        """Why new clients cannot be served as the configuration says."""
        if self._clients.saturated:
            return (
                f"Its balancer has {self._clients.limit} connections in use, which is its limit, so new ones wait. "
                "Raise the hard limit on open files (`ulimit -Hn`) where the controller starts."
            )
        main, preview = self._ports
        return main.tls_problem or (preview.tls_problem and f"On the preview endpoint: {preview.tls_problem}")

    def has_undelivered(self) -> bool:
        """Whether Linux holds bytes that a client has yet to receive, even on a connection that has been closed."""
        rows = (line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:])
        # The columns are in hexadecimal: ADDRESS:PORT, and UNDELIVERED:UNREAD.
        return any(int(row[1][-4:], 16) in self._numbers and int(row[4][:8], 16) for row in rows)

    def apply(self, config: BalancerConfig) -> None:
        """Start accepting connections, or switch to new certificates. `problem` reports a pair that is unusable."""
        for port, access in zip(self._ports, config.accesses, strict=True):
            port.apply(access)

    def close(self) -> None:
        for port in self._ports:
            port.close()


class _Listener:
    """One port, with its own certificate."""

    def __init__(self, listening: socket.socket, handler: Handler, clients: Clients, logger: logging.Logger) -> None:
        self.tls_problem: str | None = None
        self._listening = listening
        self._clients = clients
        self._logger = logger
        self._server = clients.server(
            handler,
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            logger=logger,
            keepalive_timeout=_KEEP_ALIVE_SECONDS,
            read_bufsize=64 * KIB,
            max_line_size=_MAX_LINE_BYTES,
            max_field_size=_MAX_LINE_BYTES,
        )
        self._accepting: asyncio.Task[None] | None = None
        self._pems: tuple[str | None, str | None] | None = None
        self._context: ssl.SSLContext | None = None

    def apply(self, access: PortAccess) -> None:
        pems = (access.tls_cert_pem, access.tls_key_pem)
        if pems == self._pems:
            return
        self._pems, self.tls_problem = pems, None
        try:
            self._context = _tls_context(pems[0] or "", pems[1] or "") if access.uses_tls else None
        except (OSError, ValueError) as error:
            outcome = "The last good pair stays in use" if self._context else "Every connection is refused"
            self.tls_problem = (
                f"The TLS certificate and key cannot be used ({getattr(error, 'reason', None) or 'not readable'}). "
                f"{outcome}. Give service.tls a PEM certificate and its key, without a passphrase."
            )
            # With no certificate, every handshake fails.
            self._context = self._context or ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._accepting = self._accepting or asyncio.create_task(self._accept())

    def close(self) -> None:
        if self._accepting:
            self._accepting.cancel()
        self._listening.close()

    async def _accept(self) -> None:
        """Accept one connection at a time. The event loop's own server can neither pause, nor end a TLS handshake."""
        self._listening.setblocking(False)
        self._listening.listen(BACKLOG)
        while True:
            try:
                connected, _ = await asyncio.get_running_loop().sock_accept(self._listening)
            except OSError as error:
                self._logger.warning("Cannot accept a connection", exc_info=error)
                await asyncio.sleep(_ACCEPT_RETRY_SECONDS)
            else:
                await self._clients.admit(connected, self._server, self._context)


def _tls_context(cert_pem: str, key_pem: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_alpn_protocols(["http/1.1"])
    with _nameless_file(cert_pem) as cert, _nameless_file(key_pem) as key:
        # Without a password, OpenSSL would ask the terminal for one.
        context.load_cert_chain(cert, key, password="")
    return context


@contextlib.contextmanager
def _nameless_file(text: str) -> Iterator[str]:
    """Yield a path to the text, since `ssl` reads keys only from paths. Nothing is left, even after a crash."""
    with tempfile.TemporaryFile() as file:
        file.write(text.encode())
        file.seek(0)
        yield f"/dev/fd/{file.fileno()}"
