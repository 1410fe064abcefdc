"""Send calls with aiohttp, on connections that all clients of one controller in one event loop share."""

import asyncio
import contextlib
import ssl
from typing import TYPE_CHECKING, Any

from warmfleet.client.http.retries import TryFailedError
from warmfleet.client.http.target import CONNECT_SECONDS, Locator, Target
from warmfleet.client.http.wire import Call, T, parse_answer, parse_error
from warmfleet.model.errors import AuthenticationError, UnavailableError

if TYPE_CHECKING:
    import aiohttp

# Long polls are not counted, so that the watch never queues behind a thousand reads.
_MOST_CALLS_AT_ONCE = 16


class AsyncTransport:
    """Holds the aiohttp session and the resolved target of one controller."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None
        self._target: Target | None = None
        self._resolving = asyncio.Lock()
        self._call_slots = asyncio.Semaphore(_MOST_CALLS_AT_ONCE)

    async def try_once(self, call: Call[T], locator: Locator, controller_id: str | None, timeout: float) -> T:
        """Send a call once, and return the parsed answer or raise `TryFailedError`."""
        async with contextlib.nullcontext() if call.wait else self._call_slots:
            was_resolved = self._target is not None
            try:
                status, body = await self._exchange(call, locator, call.expected_controller(controller_id), timeout)
            except TryFailedError as failure:
                self._target = None
                failure.stale &= was_resolved
                raise
        if status < 300:
            return parse_answer(call, body, locator.who)
        error = parse_error(call, status, body)
        if isinstance(error, AuthenticationError):
            self._target = None
            raise TryFailedError(error, stale=was_resolved and locator.embedded)
        raise TryFailedError(error)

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
        try:
            async with self._session.request(
                call.method,
                yarl.URL(target.url + call.path, encoded=True),
                data=call.body,
                headers=target.headers_for(call, controller_id),
                proxy=target.proxy,
                ssl=target.tls or True,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=timeout + call.wait, sock_connect=CONNECT_SECONDS),
            ) as response:
                return response.status, await response.read()
        except ssl.SSLCertVerificationError as error:
            raise locator.untrusted(getattr(error, "certificate_error", error)) from None
        except asyncio.TimeoutError:
            raise TryFailedError(UnavailableError("timed out")) from None
        except (aiohttp.ClientError, OSError) as error:
            # Never `repr`, which for some of aiohttp's errors shows the request's headers.
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            raise TryFailedError(UnavailableError(cause), stale=True) from None

    async def _resolve(self, locator: Locator) -> Target:
        async with self._resolving:
            if self._target is None:
                try:
                    self._target = await asyncio.to_thread(_prepare, locator)
                except ConnectionError as error:
                    raise TryFailedError(UnavailableError(str(error))) from None
            return self._target


def _prepare(locator: Locator) -> Target:
    """Resolve the target in a thread, with all else that blocks, such as importing aiohttp and reading certificates."""
    import aiohttp  # noqa: F401

    return locator.resolve()
