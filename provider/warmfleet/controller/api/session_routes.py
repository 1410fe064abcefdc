"""The routes under `/v1/sessions`. All are POSTs, which a read-only token does not open."""

from fastapi import APIRouter

from warmfleet.controller.api.parsing import StrictRoute
from warmfleet.controller.exchanges.sessions import Sessions
from warmfleet.model.sessions import CommandState, ExchangeSession, OpenSession, Session


def session_routes(controller_id: str, sessions: Sessions) -> APIRouter:
    router = APIRouter(prefix="/v1/sessions", route_class=StrictRoute)

    @router.post("")
    async def open_session(request: OpenSession) -> Session:
        return Session(id=await sessions.open(request), controller_id=controller_id)

    @router.post("/{session_id}/exchange")
    async def exchange(session_id: str, request: ExchangeSession) -> CommandState:
        return await sessions.exchange(session_id, request)

    @router.post("/{session_id}/close", status_code=204)
    async def close(session_id: str) -> None:
        sessions.close(session_id)

    return router
