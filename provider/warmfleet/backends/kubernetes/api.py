"""Call a Kubernetes API server with plain JSON. The library's models are slow, and drop fields newer than they are."""

import asyncio
import builtins
import contextlib
import json
import random
from collections.abc import AsyncIterator, Mapping
from typing import Any

import aiohttp
import tenacity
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
        elif 'violates PodSecurity "restricted' in self.message:
            hint = ". Set kubernetes.restricted to true, and keep pod_config within that level"
        super().__init__(f"Kubernetes refused: {self.message.rstrip('.')}{hint}.")


class KubernetesApi:
    """Calls the API server of one context. A failure raises `RefusedError` or `BackendUnreachableError`."""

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
        """Return the object, or None if the API server itself says that it does not exist."""
        try:
            return await self.call("GET", path)
        except RefusedError as error:
            # A proxy's 404 has no such reason, and proves nothing.
            if error.reason == "NotFound":
                return None
            raise

    async def list(self, path: str, selectors: Mapping[str, str]) -> tuple[builtins.list[Object], str]:
        """Return every match, and the version to watch from."""
        items: list[Object] = []
        query = {**selectors, "limit": "500"}
        while True:
            page = await self.call("GET", path, query)
            items += page["items"] or ()
            if not page["metadata"].get("continue"):
                return items, page["metadata"]["resourceVersion"]
            query["continue"] = page["metadata"]["continue"]

    async def watch(self, path: str, selectors: Mapping[str, str], version: str) -> AsyncIterator[tuple[str, Object]]:
        """Yield the events after `version` until the server ends the watch. A dead connection times out."""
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
        while_throttled = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_result(lambda response: response.status == 429),
            stop=tenacity.stop_after_attempt(_THROTTLED_TRIES),
            wait=_requested_pause,
            before_sleep=lambda state: _last_response(state).release(),
            retry_error_callback=_last_response,
        )
        try:
            response: aiohttp.ClientResponse = await while_throttled(self._send, method, path, query, body, seconds)
            async with response:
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
        """Send a request, and once more with new credentials after a 401: a plugin's token lasts only minutes."""
        renewed = False
        while True:
            connection = configuration, client = await self._connect()
            token = await configuration.get_api_key_with_prefix("BearerToken")
            headers = {"User-Agent": "warmfleet", **({"Authorization": token.strip()} if token else {})}
            if method == "PATCH":
                headers["Content-Type"] = "application/merge-patch+json"
            response: Any = await client.request(
                method,
                f"{configuration.host}{path}",
                query_params=dict(query),
                headers=headers,
                body=body,
                _preload_content=False,
                _request_timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=10),
            )
            assert isinstance(response, aiohttp.ClientResponse)
            if response.status != 401 or renewed:
                return response
            renewed = True
            response.release()
            if self._connection is connection:
                await self.close()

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


def _last_response(state: tenacity.RetryCallState) -> aiohttp.ClientResponse:
    assert state.outcome is not None
    response: aiohttp.ClientResponse = state.outcome.result()
    return response


def _requested_pause(state: tenacity.RetryCallState) -> float:
    """Return the pause that a throttling server asked for, stretched at random so that callers retry apart."""
    asked = _last_response(state).headers.get("Retry-After", "")
    return min(int(asked) if asked.isdecimal() else 1, _LONGEST_PAUSE) * random.uniform(1, 2)
