"""What every request passes: the token, the API version, the controller's id and a limit on its size."""

import errno
import logging

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from warmfleet.controller.api.credentials import Caller, Credentials
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.memory import State
from warmfleet.model.base import API_VERSION, API_VERSION_HEADER, CONTROLLER_HEADER, OLDEST_API_VERSION
from warmfleet.model.errors import (
    ApiVersionError,
    AuthenticationError,
    ForbiddenError,
    TooLargeError,
    UnavailableError,
    WarmfleetError,
    WrongControllerError,
)
from warmfleet.model.limits import MAX_REQUEST_BYTES, MIB
from warmfleet.model.views import ErrorBody
from warmfleet.settings import Settings
from warmfleet.version import __version__

logger = logging.getLogger(__name__)

FILES = "/v1/files/"
_OPEN = ("/healthz", "/readyz")
_READING_POSTS = ("/v1/jobs/wait", "/v1/jobs/search", "/v1/usage/search")
# Asked for on a schedule, whether anyone uses the controller or not.
_NO_SIGN_OF_USE = ("/v1/owners", "/metrics")
_ONLY_FOR = {
    **dict.fromkeys(("/v1/agent/exchange", "/v1/agent/lock", "/v1/agent/uv"), "agent"),
    "/v1/balancer/exchange": "balancer",
}
_VERSION, _CONTROLLER = API_VERSION_HEADER.encode(), CONTROLLER_HEADER.encode()


async def send_json(send: Send, status: int, body: bytes, *headers: tuple[bytes, bytes]) -> None:
    described = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body)), *headers]
    await send({"type": "http.response.start", "status": status, "headers": described})
    await send({"type": "http.response.body", "body": body})


def error_body(code: str, message: str) -> bytes:
    return ErrorBody(code=code, message=message.encode(errors="replace").decode()).model_dump_json().encode()


class Gate:
    """The outermost ASGI layer. It also holds every answer back until the state that it shows is committed."""

    def __init__(self, state: State, clock: Clock, settings: Settings, credentials: Credentials) -> None:
        self._journal = state.journal
        self._controller_id = state.identity.id
        self._clock = clock
        self._settings = settings
        self._credentials = credentials
        self._headers = [(_VERSION, b"%d" % API_VERSION), (_CONTROLLER, self._controller_id.encode())]
        self.app: ASGIApp
        self.closed = False
        self.requests = 0
        self.callers = 0  # whose requests are under way
        self.used_at = self._clock.now()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, counted = False, False

        async def answer(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                # What an answer shows must be on disk before anyone sees it.
                if message["status"] < 500 and scope["path"] not in _OPEN:
                    await self._journal.settled()
                started = True
                message["headers"] = [*message.get("headers", ()), *self._headers]
            await send(message)

        try:
            if self.closed:
                raise UnavailableError("The controller is stopping.")
            if scope["path"] not in _OPEN:
                caller = scope["warmfleet.caller"] = self._admit(scope)
                if caller.role in ("writer", "reader"):
                    self.requests += 1
                    counted = scope["path"] not in _NO_SIGN_OF_USE
                    self.callers += counted
            await self.app(scope, self._limited(scope, receive), answer)
        except Exception as error:
            if started:
                raise
            await self._refuse(_as_ours(error), send)
        finally:
            if counted:
                self.callers -= 1
                self.used_at = self._clock.now()

    async def _refuse(self, error: WarmfleetError, send: Send) -> None:
        if error.http_status in (404, 409, 410):
            # These, too, tell of the state.
            try:
                await self._journal.settled()
            except UnavailableError as outage:
                error = outage
        extra = {401: [(b"www-authenticate", b"Bearer")], 503: [(b"retry-after", b"1")]}.get(error.http_status, [])
        await send_json(send, error.http_status, error_body(error.code, str(error)), *self._headers, *extra)

    def _admit(self, scope: Scope) -> Caller:
        """Return who is calling, or raise the reason for refusing the request."""
        headers: dict[bytes, bytes] = dict(scope["headers"])
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        caller = self._credentials.identify(token.strip()) if scheme.lower() == b"bearer" else None
        if caller is None:
            raise AuthenticationError(
                "The token is missing or wrong. It is in the file `token` of the controller's state folder."
            )
        if _VERSION in headers:
            _check_version(headers[_VERSION])
        if (expected := headers.get(_CONTROLLER)) and expected != self._headers[1][1]:
            raise WrongControllerError(
                f"This is controller {self._controller_id}, but the handle was made by controller "
                f"{expected[:40].decode(errors='replace')}. If Airflow runs on several machines, each has started an "
                "embedded controller: run one with `warmfleet controller run` and add a `warmfleet` connection to it."
            )
        method, path = scope["method"], scope["path"]
        if not _may(caller, method, path):
            kind = "A read-only token" if caller.role == "reader" else f"The token of a {caller.role}"
            raise ForbiddenError(f"{kind} does not open this route.")
        if method not in ("GET", "HEAD"):
            self._journal.check()
            length = headers.get(b"content-length", b"")
            if length.isdigit() and int(length) > self._limit(scope):
                raise self._too_large(scope)
        return caller

    def _limit(self, scope: Scope) -> int:
        return int(self._settings.max_upload_mb * MIB) if scope["path"].startswith(FILES) else MAX_REQUEST_BYTES

    def _too_large(self, scope: Scope) -> TooLargeError:
        upload = scope["path"].startswith(FILES)
        fix = "Leave files out with .skyignore, or raise the setting max_upload_mb" if upload else "Send less at once"
        return TooLargeError(
            f"The {'upload' if upload else 'request'} is larger than {self._limit(scope) / MIB:g} MiB. {fix}."
        )

    def _limited(self, scope: Scope, receive: Receive) -> Receive:
        room = self._limit(scope)

        async def counted() -> Message:
            nonlocal room
            message = await receive()
            room -= len(message.get("body", b""))
            if room < 0:
                raise self._too_large(scope)
            return message

        return counted


def _may(caller: Caller, method: str, path: str) -> bool:
    if path in _ONLY_FOR:
        return caller.role == _ONLY_FOR[path]
    if caller.role == "agent":
        return path == "/v1/agent.pyz" or path.startswith(FILES)
    if caller.role == "reader":
        return method in ("GET", "HEAD") or path in _READING_POSTS
    return caller.role == "writer"


def _check_version(header: bytes) -> None:
    version = int(header) if header.isdigit() and len(header) < 9 else 0
    if not OLDEST_API_VERSION <= version <= API_VERSION:
        side = "the controller" if version > API_VERSION else "the caller"
        raise ApiVersionError(
            f"The caller speaks API version {version}, and this controller (Warmfleet {__version__}) versions "
            f"{OLDEST_API_VERSION} to {API_VERSION}. Upgrade airflow-provider-warmfleet where {side} runs."
        )


def _as_ours(error: Exception) -> WarmfleetError:
    if isinstance(error, WarmfleetError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return UnavailableError("The controller's disk is full. Free some space; nothing that it has accepted is lost.")
    logger.error("A request failed", exc_info=error)
    return WarmfleetError(f"The controller failed on this request ({type(error).__name__}). Its log has the details.")
