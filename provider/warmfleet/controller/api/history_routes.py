"""The listing of removed fleets. One such fleet is read under `/v1/fleets`, with `removed=true`."""

from typing import Annotated

from fastapi import APIRouter, Query

from warmfleet.controller.api.parsing import StrictRoute
from warmfleet.controller.workflows.history import History
from warmfleet.model.requests import RemovedFleetQuery
from warmfleet.model.views import Fleet


def history_routes(history: History) -> APIRouter:
    router = APIRouter(route_class=StrictRoute)

    @router.get("/v1/removed-fleets")
    async def removed_fleets(query: Annotated[RemovedFleetQuery, Query()]) -> list[Fleet]:
        return await history.search(query)

    return router
