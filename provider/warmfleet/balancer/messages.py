"""Rewrite the heads of requests and responses, as a gateway must (RFC 9110 section 7.6, RFC 7239).

Headers stay bytes throughout, so that order, letter case and encoding survive.
"""

import re
from collections.abc import Callable, Iterable, Sequence

from aiohttp import HttpVersion11, web

Header = tuple[bytes, bytes]

_HOP_BY_HOP = frozenset(
    {
        b"connection",
        b"keep-alive",
        b"proxy-authenticate",
        b"proxy-authorization",
        b"proxy-connection",
        b"te",
        b"transfer-encoding",
        b"upgrade",
    }
)
_REWRITTEN = _HOP_BY_HOP | {
    b"content-length",
    b"expect",
    b"forwarded",
    b"host",
    b"x-forwarded-for",
    b"x-forwarded-host",
    b"x-forwarded-proto",
}
_REWRITTEN_WITH_TOKEN = _REWRITTEN | {b"authorization"}
_REFRAMED = _HOP_BY_HOP | {b"content-length"}
_ABSOLUTE_TARGET = re.compile(rb"(?:[^:/]*://)?(?:[^/?#]*@)?(?P<host>[^/?#]*)/?(?P<rest>.*)", re.DOTALL)

LAST_CHUNK = b"0\r\n\r\n"
_WEBSOCKET = b"Connection: Upgrade\r\nUpgrade: websocket\r\n"


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""


def last_chunk(trailers: Iterable[Header]) -> bytes:
    return b"0\r\n%b\r\n" % b"".join(b"%b: %b\r\n" % trailer for trailer in trailers)


def _split_headers(headers: Sequence[Header], set_aside: frozenset[bytes]) -> tuple[list[bytes], dict[bytes, bytes]]:
    """Return the header lines to pass on, and the values of the headers in `set_aside` by lower-case name."""
    lines = []
    aside: dict[bytes, bytes] = {}
    for header in headers:
        name = header[0].lower()
        if name not in set_aside:
            lines.append(b"%b: %b\r\n" % header)
        elif name in aside:
            aside[name] += b", " + header[1]
        else:
            aside[name] = header[1]
    options = aside.get(b"connection", b"").lower()
    if options not in (b"", b"keep-alive", b"close"):
        named = {option.strip() for option in options.split(b",")}
        lines = [line for line in lines if line.partition(b":")[0].lower() not in named]
    return lines, aside


def _appended(earlier: bytes | None, value: bytes) -> bytes:
    return b"%b, %b" % (earlier, value) if earlier else value


class RequestHead:
    """A client's request line and headers, `encoded` for a replica."""

    __slots__ = ("chunked", "encoded", "expects_continue", "length", "websocket")

    def __init__(self, request: web.BaseRequest, has_token: bool, is_trusted: Callable[[str | None], bool]) -> None:
        lines, aside = _split_headers(request.raw_headers, _REWRITTEN_WITH_TOKEN if has_token else _REWRITTEN)
        modern = request.version >= HttpVersion11
        target, host = request.raw_path.encode("utf-8", "surrogateescape"), aside.get(b"host", b"")
        if not target.startswith(b"/") and target != b"*" and (absolute := _ABSOLUTE_TARGET.match(target)):
            # The target's host overrides the header (RFC 9112 section 3.2.2).
            target, host = b"/" + absolute["rest"], absolute["host"]

        self.length = 0
        self.chunked = b"transfer-encoding" in aside
        if self.chunked:
            lines.append(b"Transfer-Encoding: %b\r\n" % aside[b"transfer-encoding"])
        elif b"content-length" in aside:
            self.length = int(aside[b"content-length"])
            lines.append(b"Content-Length: %d\r\n" % self.length)
        self.expects_continue = modern and aside.get(b"expect", b"").lower() == b"100-continue"
        # No other protocol is offered: over a protocol such as h2c, later requests would pass unchecked.
        self.websocket = (
            aside.get(b"upgrade", b"").lower() == b"websocket"
            and b"upgrade" in aside.get(b"connection", b"").lower()
            and not (self.chunked or self.length)
        )
        if self.websocket:
            lines.append(_WEBSOCKET)

        client = (request.remote or "unknown").encode()
        scheme = b"https" if request.secure else b"http"
        node = b'"[%b]"' % client if b":" in client else client
        original_host, original_scheme = host, scheme
        if (b"x-forwarded-proto" in aside or b"x-forwarded-host" in aside) and is_trusted(request.remote):
            original_host = aside.get(b"x-forwarded-host") or host
            original_scheme = aside.get(b"x-forwarded-proto") or scheme
        self.encoded = (
            b"%b %b HTTP/1.1\r\nHost: %b\r\n%bVia: %b warmfleet\r\nForwarded: %b\r\n"
            b"X-Forwarded-For: %b\r\nX-Forwarded-Host: %b\r\nX-Forwarded-Proto: %b\r\n\r\n"
        ) % (
            request.method.encode(),
            target,
            host,
            b"".join(lines),
            b"1.1" if modern else b"1.0",
            _appended(aside.get(b"forwarded"), b"for=%b;proto=%b" % (node, scheme)),
            _appended(aside.get(b"x-forwarded-for"), client),
            original_host,
            original_scheme,
        )


class ResponseHead:
    """A replica's status line and headers, to be encoded for the client."""

    __slots__ = ("_codings", "_lines", "_reason", "ends_at_close", "status", "unsized")

    def __init__(self, status: int, reason: bytes, headers: Sequence[Header], head_only: bool) -> None:
        self.status = status
        self._reason = reason
        self._lines, aside = _split_headers(headers, _REFRAMED)
        length, codings = aside.get(b"content-length"), aside.get(b"transfer-encoding", b"").strip().lower()
        if length is not None:
            self._lines.append(b"Content-Length: %b\r\n" % length)
        # A body follows, and its length is not known.
        self.unsized = length is None and not (head_only or status < 200 or status in (204, 304))
        chunked = codings.endswith(b"chunked")
        self.ends_at_close = status == 101 or (self.unsized and not chunked)
        self._codings = codings if chunked else _appended(codings, b"chunked")

    def encode(self, chunked: bool = False, connection: bytes = b"") -> bytes:
        if self.status == 101:
            connection = _WEBSOCKET
        framing = b"Transfer-Encoding: %b\r\n" % self._codings if chunked else b""
        return b"HTTP/1.1 %d %b\r\n%b%b%b\r\n" % (self.status, self._reason, b"".join(self._lines), framing, connection)
