"""An aiohttp application on a thread of its own, which can go down and come back on the same port."""

import asyncio
import socket
import threading

from aiohttp import web


class ThreadedServer:
    def __init__(self):
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        # Bound through an outage too, so that no one else is given the port.
        self._placeholder = socket.socket()
        self._placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._placeholder.bind(("127.0.0.1", 0))
        self._port = self._placeholder.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"
        self._runner = None

    def application(self):
        raise NotImplementedError

    def call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(60)

    def come_up(self):
        async def start():
            self._runner = web.AppRunner(self.application(), handler_cancellation=True, shutdown_timeout=0.01)
            await self._runner.setup()
            await web.TCPSite(self._runner, "127.0.0.1", self._port, reuse_port=True).start()

        self.call(start())
        return self

    def go_down(self):
        if self._runner is not None:
            self.call(self._runner.cleanup())
            self._runner = None

    def close(self):
        self.go_down()
        self._placeholder.close()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()
