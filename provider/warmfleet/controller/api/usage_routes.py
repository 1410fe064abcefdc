"""The route for worker time and its cost."""

import asyncio

from fastapi import APIRouter, Response

from warmfleet.controller.api.answers import json_response, to_json
from warmfleet.controller.api.parsing import StrictRoute
from warmfleet.controller.replicas.metering import Metering
from warmfleet.model.errors import InvalidInputError
from warmfleet.model.worker_time import UsageQuery, UsageReport


def usage_routes(metering: Metering) -> APIRouter:
    router = APIRouter(route_class=StrictRoute)

    @router.post("/v1/usage/search", response_model=UsageReport)
    async def usage(query: UsageQuery) -> Response:
        if query.since and query.until and query.since > query.until:
            raise InvalidInputError(f"`since` is {query.since}, which is after `until`, {query.until}. Swap them.")
        return json_response(await asyncio.to_thread(to_json, await metering.report(query)))

    return router
