"""Call SkyPilot's REST API. Some fields of its answers hold pickles; none of them is ever read."""

import asyncio
import base64
import contextlib
import json
import re
from collections.abc import AsyncIterator, Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

import aiohttp

from warmfleet.backends.base import BackendError, BackendUnreachableError
from warmfleet.backends.skypilot.settings import SkyPilotSettings
from warmfleet.timeouts import with_timeout
from warmfleet.tls import client_context

Object = dict[str, Any]

ACTIVE = ("PENDING", "WAITING", "RUNNING")

# The server shapes its answers for the version that a client names, and ignores one header without the other.
_VERSION_HEADERS = {"X-SkyPilot-API-Version": "62", "X-SkyPilot-Version": "0.14.1"}
_SILENCE_SECONDS = 60
_PRICE_SECONDS = 15
_LONGEST_MESSAGE = 1500
# The server makes these up for each reader while it waits; they are no part of the request's log.
_PROGRESS_LINES = ("<sky-payload", "Waiting for 'sky.")
_TERMINAL_CODES = re.compile(r"\x1b(\[[0-9;?]*[A-Za-z]|\][^\x07\x1b]*(\x07|\x1b\\))")


class RequestFailedError(BackendError):
    """The server ran the request, which raised an exception of the class named `kind`."""

    def __init__(self, kind: str, message: str) -> None:
        self.kind = kind
        self.message = " ".join(strip_terminal_codes(message).split())[:_LONGEST_MESSAGE]
        super().__init__(f"SkyPilot: {self.message or kind}")


class RequestLostError(BackendUnreachableError):
    """The server was restarted, and will never say how the request ended."""


class _NoAnswerError(BackendUnreachableError):
    """The server sent nothing for a long time, which is normal while it works on a request."""


def strip_terminal_codes(text: str) -> str:
    return _TERMINAL_CODES.sub("", text)


def in_workspace(workspace: str | None) -> Object:
    """Return the part of a request's body that makes it run in this workspace, rather than in the setting's."""
    return {"override_skypilot_config": {"active_workspace": workspace}} if workspace else {}


class SkyPilotApi:
    """Calls one API server. Most calls queue a request there, and then wait for its result."""

    def __init__(self, settings: SkyPilotSettings, controller_id: str) -> None:
        parts = urlsplit(settings.url or "")
        self.url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/")
        self._headers = dict(_VERSION_HEADERS)
        if settings.token:
            self._headers["Authorization"] = f"Bearer {settings.token.strip()}"
        elif parts.username:
            login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            self._headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        self._common = {
            # A server with authentication takes the owner from the token instead.
            "env_vars": {"SKYPILOT_USER_ID": controller_id, "SKYPILOT_USER": "warmfleet"},
            "entrypoint_command": "warmfleet",
            "using_remote_api_server": True,
            "override_skypilot_config": {},
            **in_workspace(settings.workspace),
        }
        self._ca_file = settings.ca_file
        self._session: aiohttp.ClientSession | None = None

    async def submit(self, path: str, body: Object) -> str:
        """Queue a request and return its id."""
        async with self._request("POST", path, body={**self._common, **body}) as response:
            if not (request_id := response.headers.get("X-Skypilot-Request-ID")):
                raise self._unreachable("it does not answer like one. Check skypilot.url")
            return request_id

    async def result(self, request_id: str) -> Any:
        """Wait for a request to end, however long that takes."""
        while True:
            with contextlib.suppress(_NoAnswerError):
                async with self._request("GET", "/api/get", {"request_id": request_id}, also=(404, 500)) as response:
                    return self._outcome(response.status, json.loads(await response.read()))

    async def call(self, path: str, body: Object, seconds: float = 120) -> Any:
        """Queue a request and return its result, or raise `BackendUnreachableError` after `seconds`."""
        request_id = await self.submit(path, body)
        try:
            return await with_timeout(self.result(request_id), seconds)
        except asyncio.TimeoutError:
            raise self._unreachable(f"{path} took more than {seconds:g} seconds") from None

    async def clusters(self, names: list[str] | None = None, refresh: bool = False) -> dict[str, Object]:
        body = {
            "cluster_names": names,
            "refresh": "FORCE" if refresh else "NONE",
            "all_users": True,
            # Otherwise the answer holds each cluster's SSH key and variables.
            "include_credentials": False,
            "include_handle": False,
            "summary_response": True,
        }
        clusters = await self.call("/status", body)
        if not isinstance(clusters, list):
            raise self._unreachable("its list of clusters cannot be read")
        return {cluster["name"]: cluster for cluster in clusters}

    async def hourly_cost(self, cluster: str) -> float | None:
        """Return a cluster's price in SkyPilot's catalog. Only the cost report tells it, as a cost and a duration."""
        # The summary leaves out the pickled resources, and keeps the cost when it is asked for by name.
        body = {"cluster_names": [cluster], "days": 1, "dashboard_summary_response": True}
        for report in await self.call("/cost_report", body, _PRICE_SECONDS) or ():
            # SkyPilot answers 0 both when it has no price, as is usual on Kubernetes, and when its lookup fails.
            if report["name"] == cluster and report.get("total_cost") and report.get("duration"):
                return float(3600 * report["total_cost"] / report["duration"])
        return None

    async def launches(self, cluster: str) -> dict[str, str]:
        """Return the status of each launch of this cluster that the server remembers, by request id."""
        async with self._request("GET", "/api/status", {"cluster_name": cluster, "all_status": "true"}) as response:
            requests = json.loads(await response.read())
            return {
                request["request_id"]: request["status"]
                for request in requests
                # An older server ignores the filter, and would have us cancel other people's launches.
                if request["name"] == "sky.launch" and request.get("cluster_name") == cluster
            }

    async def output(self, request_id: str) -> AsyncIterator[str]:
        """Yield the lines of a request's log, from its start until the request ends."""
        query = {"request_id": request_id, "format": "plain", "follow": "true"}
        async with self._request("GET", "/api/stream", query, silence=None) as response:
            async for raw in response.content:
                line = strip_terminal_codes(raw.decode(errors="replace")).rstrip()
                if line and not line.startswith(_PROGRESS_LINES):
                    yield line

    async def job_output(self, cluster: str, job_id: int, workspace: str | None) -> str:
        body = {**self._common, "cluster_name": cluster, "job_id": job_id, "follow": False, "tail": 40}
        async with self._request("POST", "/logs", body=body | in_workspace(workspace)) as response:
            return strip_terminal_codes((await response.read()).decode(errors="replace"))

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()

    def _outcome(self, status: int, answer: Object) -> Any:
        if status == 404:
            if not str(answer["detail"]).startswith("Request "):
                raise self._unreachable("HTTP 404")
            raise RequestLostError("The SkyPilot server has forgotten the request, as it does when it restarts.")
        request = answer["detail"] if status == 500 else answer
        if request.get("should_retry"):
            raise RequestLostError("The SkyPilot server was restarted during the request.")
        if error := json.loads(request["error"]):
            raise RequestFailedError(error["type"], error["message"])
        if request["status"] != "SUCCEEDED":
            raise RequestFailedError("Cancelled", "The request was cancelled on the server.")
        return json.loads(request["return_value"])

    @contextlib.asynccontextmanager
    async def _request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: Object | None = None,
        also: tuple[int, ...] = (),
        silence: float | None = _SILENCE_SECONDS,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        timeout = aiohttp.ClientTimeout(sock_connect=15, sock_read=silence)
        try:
            async with self._connect().request(
                method, self.url + path, params=query, json=body, timeout=timeout, allow_redirects=False
            ) as response:
                if response.status != 200 and response.status not in also:
                    raise await self._refusal(response)
                yield response
        except aiohttp.SocketTimeoutError:
            raise _NoAnswerError(f"The SkyPilot server at {self.url} does not answer.") from None
        except (aiohttp.ClientError, asyncio.TimeoutError, OSError) as error:
            # A response error's text would hold the request's headers.
            raise self._unreachable((isinstance(error, OSError) and str(error)) or type(error).__name__) from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise self._unreachable(f"its answer to {path} cannot be read") from None

    def _connect(self) -> aiohttp.ClientSession:
        if self._session is None:
            try:
                context = client_context(self._ca_file) if self._ca_file else None
            except OSError as error:
                raise BackendError(f"Cannot read skypilot.ca_file, {self._ca_file}: {error.strerror}.") from None
            # Each launch holds two connections for minutes, so a limit would starve the calls that stop them.
            connector = aiohttp.TCPConnector(limit=0, ssl=context or True)
            self._session = aiohttp.ClientSession(connector=connector, headers=self._headers, read_bufsize=2**20)
        return self._session

    async def _refusal(self, response: aiohttp.ClientResponse) -> BackendError:
        status = response.status
        if status == 504:  # a proxy gave up on a long wait
            return _NoAnswerError(f"The SkyPilot server at {self.url} does not answer.")
        if status in (401, 403) or 300 <= status < 400:
            return BackendError(
                f"The SkyPilot server at {self.url} refused the controller (HTTP {status}). "
                "Check skypilot.url, and set skypilot.token to the token of a service account that may launch."
            )
        if status == 400 and isinstance(answer := json.loads(await response.read()), dict) and "message" in answer:
            return BackendError(
                f"The SkyPilot server at {self.url} refused: {strip_terminal_codes(str(answer['message']))}"
            )
        if status == 422:  # its body quotes the request, which holds the agent's token
            return BackendError(f"The SkyPilot server at {self.url} does not understand us. Use version 0.14 or newer.")
        return self._unreachable(f"HTTP {status}")

    def _unreachable(self, cause: str) -> BackendUnreachableError:
        return BackendUnreachableError(f"The SkyPilot server at {self.url} is not available: {cause}.")
