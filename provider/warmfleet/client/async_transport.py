"""Send calls with aiohttp, on connections that all clients of one controller in one event loop share."""

import asyncio
import contextlib
import ssl
from typing import TYPE_CHECKING, Any

from warmfleet.client.target import Locator, Target
from warmfleet.client.wire import Call, T, parse_answer, parse_error
from warmfleet.model.base import CONTROLLER_HEADER
from warmfleet.model.errors import AuthenticationError, UnavailableError, WarmfleetError

if TYPE_CHECKING:
    import aiohttp

_CONNECT_SECONDS = 10
# Long polls are not counted, so that the watch never queues behind a thousand reads.
_MOST_CALLS_AT_ONCE = 16


class Refused(Exception):
    """One try failed. `error` still lacks what only the caller's own `Locator` can add."""

    def __init__(self, error: WarmfleetError, outdated: bool = False) -> None:
        self.error = error
        self.outdated = outdated  # a kept connection or token was the likely cause, so try again at once


class AsyncTransport:
    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None
        self._target: Target | None = None
        self._resolving = asyncio.Lock()
        self._room = asyncio.Semaphore(_MOST_CALLS_AT_ONCE)

    async def try_once(self, call: Call[T], locator: Locator, controller_id: str | None, timeout: float) -> T:
        async with contextlib.nullcontext() if call.wait else self._room:
            was_known = self._target is not None
            try:
                status, body = await self._exchange(call, locator, call.expected_controller(controller_id), timeout)
            except Refused as refused:
                self._target = None
                refused.outdated &= was_known
                raise
        if status < 300:
            return parse_answer(call, body, locator.who)
        error = parse_error(call, status, body)
        if isinstance(error, AuthenticationError):
            self._target = None
            raise Refused(error, outdated=was_known and locator.embedded)
        raise Refused(error)

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _exchange(
        self, call: Call[Any], locator: Locator, controller_id: str | None, timeout: float
    ) -> tuple[int, bytes]:
        target = await self._resolve(locator)
        import aiohttp
        import yarl

        if self._session is None:
            connector = aiohttp.TCPConnector(limit=0)
            self._session = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        headers = {**target.headers, "content-type": "application/json"}
        if controller_id:
            headers[CONTROLLER_HEADER] = controller_id
        try:
            async with self._session.request(
                call.method,
                yarl.URL(target.url + call.path, encoded=True),
                data=call.body,
                headers=headers,
                ssl=target.tls or True,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=timeout + call.wait, sock_connect=_CONNECT_SECONDS),
            ) as response:
                return response.status, await response.read()
        except ssl.SSLCertVerificationError as error:
            raise locator.untrusted(getattr(error, "certificate_error", error)) from None
        except asyncio.TimeoutError:
            raise Refused(UnavailableError("timed out")) from None
        except (aiohttp.ClientError, OSError) as error:
            # Never `repr`, which for some of aiohttp's errors shows the request's headers.
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            raise Refused(UnavailableError(cause), outdated=True) from None

    async def _resolve(self, locator: Locator) -> Target:
        async with self._resolving:
            if self._target is None:
                try:
                    self._target = await asyncio.to_thread(_prepare, locator)
                except ConnectionError as error:
                    raise Refused(UnavailableError(str(error))) from None
            return self._target


def _prepare(locator: Locator) -> Target:
    """All that blocks: importing aiohttp, reading files and certificates, starting the embedded controller."""
    import aiohttp  # noqa: F401

    return locator.resolve()
