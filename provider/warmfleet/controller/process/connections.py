"""Close the connections whose callers have fallen silent.

uvicorn limits only the pause between one response and the next request. It would keep for ever a connection that
sends nothing at all, or that stops in the middle of a request.
"""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_HEAD_SECONDS = 10


class HttpConnection(HttpToolsProtocol):
    """Sets uvicorn's keep-alive timer whenever it is the caller's turn to send. Any data that arrives cancels it."""

    _in_head = True

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._close_after(_HEAD_SECONDS)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._in_head = True

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._in_head = False

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        cycle = self.cycle
        if cycle is None or cycle.response_complete:
            self._close_after(_HEAD_SECONDS if self._in_head else self.timeout_keep_alive)
        elif cycle.more_body:
            # Far longer, as a body also pauses while the controller is too busy to read it.
            self._close_after(self.timeout_keep_alive)

    def _close_after(self, seconds: float) -> None:
        self.timeout_keep_alive_task = self.loop.call_later(seconds, self.timeout_keep_alive_handler)
