"""Protects every route against other sites: security headers, and a refusal of cross-site requests."""

from urllib.parse import urlsplit

from fastapi import Request
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from warmfleet.airflow.ui.urls import base_url
from warmfleet.model.errors import ForbiddenError

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'self'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class ProtectiveHeaders:
    """Middleware that adds the security headers to every response that has not set them itself."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_protected(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await self._app(scope, receive, send_protected)


async def refuse_other_sites(request: Request) -> None:
    """Refuse a request that a page of another origin has made.

    Airflow's cookie also goes with a request from a sibling domain, or from another port of the same host. A browser
    sends `Sec-Fetch-Site` only over HTTPS and to loopback, and `Origin` with every request that may write. A caller
    that sends neither is not a browser, and presents its credential on purpose.
    """
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site is not None:
        ours = site in ("same-origin", "none")
    else:
        hosts = {request.headers.get("host", "").lower(), urlsplit(base_url()).netloc.lower()} - {""}
        ours = origin is None or origin.lower().partition("://")[2] in hosts
    if not ours:
        raise ForbiddenError("A request from another site is refused.")
