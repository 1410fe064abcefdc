"""Accept connections on the inherited sockets, in clear or with TLS as the configuration says."""

import asyncio
import contextlib
import logging
import socket
import ssl
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Mapping

from aiohttp import web

from warmfleet.model.balancer_protocol import BalancerConfig
from warmfleet.model.limits import KIB

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

BACKLOG = 4096
# Above the idle time of common load balancers and clients, so that they close first.
_KEEP_ALIVE_SECONDS = 650
_MAX_LINE_BYTES = 64 * KIB


class Listeners:
    """Serves the main port and the preview port. Until the first configuration, connections wait in the backlog."""

    def __init__(self, handlers: Mapping[socket.socket, Handler], logger: logging.Logger) -> None:
        self._servers = {
            listening: web.Server(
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
            for listening, handler in handlers.items()
        }
        self._accepting: list[asyncio.Server] = []
        self._pems: tuple[str | None, str | None] | None = None
        self._context: ssl.SSLContext | None = None
        self.problem: str | None = None

    async def apply(self, config: BalancerConfig) -> None:
        """Start accepting connections, or switch to a new certificate. `problem` reports a pair that is unusable."""
        pems = (config.tls_cert_pem, config.tls_key_pem)
        if pems == self._pems:
            return
        self._pems, self.problem = pems, None
        try:
            self._context = None if pems == (None, None) else _tls_context(pems[0] or "", pems[1] or "")
        except (OSError, ValueError) as error:
            outcome = "The last good pair stays in use" if self._context else "Every connection is refused"
            self.problem = (
                f"The TLS certificate and key cannot be used ({getattr(error, 'reason', None) or 'not readable'}). "
                f"{outcome}. Give service.tls a PEM certificate and its key, without a passphrase."
            )
            # With no certificate, every handshake fails.
            self._context = self._context or ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._stop_accepting()
        loop = asyncio.get_running_loop()
        for listening, server in self._servers.items():
            # A copy, so that closing it later leaves the port listening.
            accepting = await loop.create_server(server, sock=listening.dup(), ssl=self._context, backlog=BACKLOG)
            self._accepting.append(accepting)

    def close(self) -> None:
        self._stop_accepting()
        for listening in self._servers:
            listening.close()

    def _stop_accepting(self) -> None:
        while self._accepting:
            self._accepting.pop().close()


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
