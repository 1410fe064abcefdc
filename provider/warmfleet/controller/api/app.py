"""The whole API as one ASGI application: the gate, then the fast path, then FastAPI."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.errors import ServerErrorMiddleware

from warmfleet.controller.api.controller_routes import controller_routes
from warmfleet.controller.api.credentials import Credentials
from warmfleet.controller.api.definition_routes import definition_routes
from warmfleet.controller.api.fast_path import FastPath
from warmfleet.controller.api.file_routes import file_routes
from warmfleet.controller.api.fleet_routes import fleet_routes
from warmfleet.controller.api.gate import Gate, error_body
from warmfleet.controller.api.history_routes import history_routes
from warmfleet.controller.api.job_routes import JobHandlers, job_routes
from warmfleet.controller.api.logs import LogPages
from warmfleet.controller.api.parsing import invalid
from warmfleet.controller.api.requirement_routes import requirement_routes
from warmfleet.controller.api.session_routes import session_routes
from warmfleet.controller.api.usage_routes import usage_routes
from warmfleet.controller.app import Controller
from warmfleet.model.base import Frozen
from warmfleet.model.views import ErrorBody
from warmfleet.version import __version__


def create_app(parts: Controller, credentials: Credentials, embedded: bool) -> Gate:
    """Hand each group of routes the parts of the controller that it uses."""
    _build_models(Frozen)
    state, clock, files, views = parts.state, parts.clock, parts.files, parts.views
    gate = Gate(state, clock, parts.settings, credentials)
    log_pages = LogPages(state.feed, clock, parts.logs, parts.history)
    job_handlers = JobHandlers(state, parts.submission, parts.control, views)
    routers = (
        job_routes(state, files, parts.control, job_handlers, views, log_pages),
        definition_routes(state, parts.definitions),
        fleet_routes(
            state,
            parts.event_log,
            parts.applier,
            parts.releases,
            parts.teardown,
            parts.monitoring,
            parts.prewarming,
            parts.history,
            views,
            log_pages,
        ),
        history_routes(parts.history),
        session_routes(state.identity.id, parts.sessions),
        file_routes(state, files, parts.agent_exchanges),
        requirement_routes(state, parts.resolutions),
        usage_routes(parts.metering),
        controller_routes(
            state,
            clock,
            parts.settings,
            parts.limits,
            parts.owners,
            parts.monitoring,
            gate,
            url=parts.addresses.url,
            embedded=embedded,
        ),
    )
    api = FastAPI(
        title="Warmfleet",
        version=__version__,
        openapi_url="/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": {"model": ErrorBody}, 503: {"model": ErrorBody}},
        exception_handlers={RequestValidationError: _invalid_request, HTTPException: _no_such_route},
    )
    for router in routers:
        api.include_router(router)
    stack = api.build_middleware_stack()
    # The gate answers errors, for the fast path too, so the framework must let them through.
    assert isinstance(stack, ServerErrorMiddleware)
    api.middleware_stack = stack.app
    gate.app = FastPath(job_handlers, parts.agent_exchanges, parts.balancer_exchanges, api)
    return gate


def _build_models(base: type[Frozen]) -> None:
    """Build every request model now. Models are built on first use to keep imports quick, which FastAPI warns about."""
    for model in base.__subclasses__():
        model.model_rebuild()
        _build_models(model)


async def _invalid_request(_: Request, error: RequestValidationError) -> Response:
    raise invalid(error.errors())


async def _no_such_route(_: Request, error: HTTPException) -> Response:
    message = f"{error.detail}. GET /v1/openapi.json lists the routes of Warmfleet {__version__}."
    return Response(error_body("no_such_route", message), error.status_code, error.headers, "application/json")
