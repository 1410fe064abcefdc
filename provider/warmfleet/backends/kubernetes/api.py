"""Calls to one API server, as plain JSON: the library's models are slow and drop fields newer than they are."""

import asyncio
import contextlib
import json
import random
from collections.abc import AsyncIterator, Mapping
from typing import Any

import aiohttp
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.client.rest import RESTClientObject

from warmfleet.backends.base import BackendError, BackendUnreachableError
from warmfleet.backends.kubernetes import credentials

Object = dict[str, Any]

_REQUEST_SECONDS = 60
_WATCH_SECONDS = 120
_THROTTLED_TRIES = 6
_LONGEST_PAUSE = 10


class RefusedError(BackendError):
    """The API server understood the request and said no."""

    def __init__(self, status: Object) -> None:
        self.status = status
        self.code: int = status.get("code", 0)
        self.reason: str = status.get("reason", "")
        self.message: str = status.get("message", "")
        hint = ""
        if self.code == 403 and " cannot " in self.message:
            hint = ". Give the controller the Role in deploy/kubernetes/rbac.yaml in that namespace"
        super().__init__(f"Kubernetes refused: {self.message.rstrip('.')}{hint}.")


class Api:
    def __init__(self, context: str) -> None:
        self._context = context
        self._connection: tuple[Configuration, RESTClientObject] | None = None
        self._connecting = asyncio.Lock()

    async def call(
        self, method: str, path: str, query: Mapping[str, str] | None = None, body: Object | None = None
    ) -> Object:
        async with self._request(method, path, query or {}, body, _REQUEST_SECONDS) as response:
            answer: Object = json.loads(await response.read())
            return answer

    async def find(self, path: str) -> Object | None:
        try:
            return await self.call("GET", path)
        except RefusedError as error:
            # A proxy's 404 has no such reason, and proves nothing.
            if error.reason == "NotFound":
                return None
            raise

    async def list(self, path: str, selectors: Mapping[str, str]) -> tuple[list[Object], str]:
        """Every match, and the version to watch from."""
        items: list[Object] = []
        query = {**selectors, "limit": "500"}
        while True:
            page = await self.call("GET", path, query)
            items += page["items"] or ()
            if not page["metadata"].get("continue"):
                return items, page["metadata"]["resourceVersion"]
            query["continue"] = page["metadata"]["continue"]

    async def watch(self, path: str, selectors: Mapping[str, str], version: str) -> AsyncIterator[tuple[str, Object]]:
        """Events after `version`, until the server ends the watch. A connection that has died in silence times out."""
        query = {
            **selectors,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        async with self._request("GET", path, query, None, _WATCH_SECONDS + 15) as response:
            async for line in response.content:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise RefusedError(event["object"])
                yield event["type"], event["object"]

    async def close(self) -> None:
        if self._connection is not None:
            (_, client), self._connection = self._connection, None
            await client.close()

    @contextlib.asynccontextmanager
    async def _request(
        self, method: str, path: str, query: Mapping[str, str], body: Object | None, seconds: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with await self._send(method, path, query, body, seconds) as response:
                if response.status >= 300:
                    raise await self._failure(response)
                yield response
        except (aiohttp.ClientError, asyncio.TimeoutError, OSError, ValueError) as error:
            # A response error's text would hold the request's headers.
            plain = isinstance(error, OSError) and str(error)
            raise self._unreachable(plain or type(error).__name__) from None

    async def _send(
        self, method: str, path: str, query: Mapping[str, str], body: Object | None, seconds: float
    ) -> aiohttp.ClientResponse:
        renewed = False
        throttled = 0
        while True:
            connection = configuration, client = await self._connect()
            token = await configuration.get_api_key_with_prefix("BearerToken")
            response: Any = await client.request(
                method,
                f"{configuration.host}{path}",
                query_params=dict(query),
                headers={"User-Agent": "warmfleet", **({"Authorization": token.strip()} if token else {})},
                body=body,
                _preload_content=False,
                _request_timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=10),
            )
            assert isinstance(response, aiohttp.ClientResponse)
            if response.status == 401 and not renewed:
                # A credential plugin's token lasts only minutes.
                renewed = True
                response.release()
                if self._connection is connection:
                    await self.close()
            elif response.status == 429 and (throttled := throttled + 1) < _THROTTLED_TRIES:
                response.release()
                asked = response.headers.get("Retry-After", "")
                await asyncio.sleep(min(int(asked) if asked.isdecimal() else 1, _LONGEST_PAUSE) * random.uniform(1, 2))
            else:
                return response

    async def _connect(self) -> tuple[Configuration, RESTClientObject]:
        async with self._connecting:
            if self._connection is None:
                configuration = await credentials.load(self._context)
                self._connection = configuration, RESTClientObject(configuration)
            return self._connection

    async def _failure(self, response: aiohttp.ClientResponse) -> BackendError:
        try:
            status = json.loads(await response.read())
        except ValueError:
            status = None
        if not isinstance(status, dict) or status.get("kind") != "Status":
            return self._unreachable(f"HTTP {response.status}")
        if response.status == 401:
            return self._unreachable("it does not accept the controller's credentials")
        if response.status in (408, 429) or response.status >= 500 or status.get("reason") == "Conflict":
            return self._unreachable(status.get("message") or f"HTTP {response.status}")
        return RefusedError({"code": response.status, **status})

    def _unreachable(self, cause: str) -> BackendUnreachableError:
        return BackendUnreachableError(f"The Kubernetes API server of {self._context!r} is not available: {cause}.")
