"""The application that Airflow's API server mounts at `/warmfleet`."""

import asyncio
from collections.abc import AsyncIterator
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.exceptions import HTTPException

from warmfleet.airflow.compat import get_user
from warmfleet.airflow.ui import (
    action_routes,
    feed_route,
    fleet_routes,
    history_routes,
    job_routes,
    pages,
    usage_routes,
)
from warmfleet.airflow.ui.guards import ProtectiveHeaders, refuse_other_sites
from warmfleet.airflow.ui.urls import airflow_path
from warmfleet.model.errors import InvalidInputError, WarmfleetError

# Running tasks need the API server's threads too, and a controller that hangs must not take them all.
_MOST_THREADS = 12


def create_app() -> FastAPI:
    """Build the application. Every route needs Airflow's login."""
    free_threads = asyncio.Semaphore(_MOST_THREADS)

    async def limit_threads() -> AsyncIterator[None]:
        async with free_threads:
            yield

    api = APIRouter(prefix="/api", dependencies=[Depends(refuse_other_sites)])
    for routes in (fleet_routes, history_routes, job_routes, usage_routes, action_routes):
        api.include_router(routes.router, dependencies=[Depends(limit_threads)])
    api.include_router(feed_route.router)
    app = FastAPI(
        openapi_url=None,
        dependencies=[Depends(get_user)],
        exception_handlers={WarmfleetError: _our_error, RequestValidationError: _bad_input, HTTPException: _refusal},
    )
    app.include_router(api)
    app.include_router(pages.router)
    app.add_middleware(ProtectiveHeaders)
    return app


async def _our_error(_: Request, error: WarmfleetError) -> Response:
    return JSONResponse({"code": error.code, "message": str(error)}, error.http_status)


async def _bad_input(request: Request, error: RequestValidationError) -> Response:
    problem = error.errors()[0]
    where = ".".join(map(str, problem["loc"][1:])) or "body"
    return await _our_error(request, InvalidInputError(f"`{where}` is wrong: {problem['msg']}."))


async def _refusal(request: Request, error: HTTPException) -> Response:
    """Answer an HTTP error as JSON, but send a browser that lacks a login to Airflow's login form."""
    needs_login = error.status_code in (401, 403)
    if needs_login and request.method == "GET" and "text/html" in request.headers.get("accept", ""):
        back = request.url.path + (f"?{request.url.query}" if request.url.query else "")
        return RedirectResponse(airflow_path(f"/api/v2/auth/login?{urlencode({'next': back})}"))
    body = {"code": "unauthenticated" if needs_login else "no_such_route", "message": f"{error.detail}."}
    return JSONResponse(body, error.status_code, error.headers)
