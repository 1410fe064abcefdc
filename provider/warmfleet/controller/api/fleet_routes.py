"""The routes under `/v1/fleets`."""

from fnmatch import fnmatchcase
from typing import Annotated

from fastapi import APIRouter, Query

from warmfleet.controller.api.logs import FleetLogQuery, LogPages
from warmfleet.controller.api.parameters import After, Number, Wait
from warmfleet.controller.api.parsing import StrictRoute
from warmfleet.controller.fleets.applying import Applier, ApplyOutcome
from warmfleet.controller.fleets.releases import Releases
from warmfleet.controller.state.event_log import EventLog
from warmfleet.controller.state.memory import State
from warmfleet.controller.workflows.history import History
from warmfleet.controller.workflows.monitoring import Monitoring
from warmfleet.controller.workflows.prewarming import Prewarming
from warmfleet.controller.workflows.teardown import Teardown
from warmfleet.controller.workflows.views import Views
from warmfleet.model.base import FleetKind
from warmfleet.model.requests import ApplyFleet, Prewarm, Promote, RemoveFleet, Resize, Rollback
from warmfleet.model.views import Applied, Event, Fleet, LogPage, Removal, Sample, VersionDetail

Removed = Annotated[bool, Query(description="Answer for a fleet that has been removed, too")]


def fleet_routes(
    state: State,
    event_log: EventLog,
    applier: Applier,
    releases: Releases,
    teardown: Teardown,
    monitoring: Monitoring,
    prewarming: Prewarming,
    history: History,
    views: Views,
    log_pages: LogPages,
) -> APIRouter:
    router = APIRouter(prefix="/v1/fleets", route_class=StrictRoute)

    def applied(outcome: ApplyOutcome) -> Applied:
        return Applied(fleet=views.fleet(outcome.fleet), version=outcome.version, changed=outcome.changed)

    def in_history(fleet_id: str, removed: bool) -> bool:
        # Without `removed`, the answer is 404, by which a waiter learns that its fleet is gone.
        return removed and fleet_id not in state.fleets

    @router.post("")
    async def apply(request: ApplyFleet) -> Applied:
        return applied(await applier.apply(request))

    @router.get("")
    async def listing(
        name: str | None = None,
        pattern: Annotated[str | None, Query(max_length=500)] = None,
        kind: FleetKind | None = None,
    ) -> list[Fleet]:
        return [
            views.fleet(fleet)
            for fleet in state.fleets.values()
            if name in (None, fleet.name)
            and kind in (None, fleet.kind)
            and (pattern is None or fnmatchcase(fleet.name, pattern))
        ]

    @router.get("/{fleet_id}")
    async def show(fleet_id: str, after: After = None, wait: Wait = 0, removed: Removed = False) -> Fleet:
        fleet = state.fleets.get(fleet_id)
        if fleet is not None and after is not None and wait and fleet.revision <= after:
            await state.feed.wait(("fleet", fleet_id), wait)
        if in_history(fleet_id, removed):
            return await history.fleet(fleet_id)
        return views.fleet(state.fleet(fleet_id))

    @router.post("/{fleet_id}/down")
    async def down(fleet_id: str, request: RemoveFleet | None = None) -> Removal:
        return await teardown.take_down(fleet_id, request or RemoveFleet())

    @router.post("/{fleet_id}/resize")
    async def resize(fleet_id: str, request: Resize) -> Applied:
        return applied(releases.resize(state.fleet(fleet_id), request))

    @router.post("/{fleet_id}/prewarm")
    async def prewarm(fleet_id: str, request: Prewarm) -> Fleet:
        fleet = state.fleet(fleet_id)
        await prewarming.renew(fleet, request)
        return views.fleet(fleet)

    @router.post("/{fleet_id}/promote")
    async def promote(fleet_id: str, request: Promote | None = None) -> Applied:
        return applied(await releases.promote(state.fleet(fleet_id), request or Promote()))

    @router.post("/{fleet_id}/rollback")
    async def roll_back(fleet_id: str, request: Rollback | None = None) -> Applied:
        return applied(releases.roll_back(state.fleet(fleet_id), request or Rollback()))

    @router.post("/{fleet_id}/replicas/{replica_id}/down")
    async def replica_down(fleet_id: str, replica_id: Number, purge: bool = False) -> Fleet:
        fleet = state.fleet(fleet_id)
        teardown.take_down_replica(fleet, replica_id, purge=purge)
        return views.fleet(fleet)

    @router.get("/{fleet_id}/versions")
    async def versions(fleet_id: str, removed: Removed = False) -> list[VersionDetail]:
        if in_history(fleet_id, removed):
            return await history.versions(fleet_id)
        return [views.version(version) for version in state.fleet(fleet_id).versions.values()]

    @router.get("/{fleet_id}/logs")
    async def logs(fleet_id: str, query: Annotated[FleetLogQuery, Query()]) -> LogPage:
        if in_history(fleet_id, query.removed):
            return await log_pages.of_removed_fleet(fleet_id, query)
        return await log_pages.of_fleet(state.fleet(fleet_id), query)

    @router.get("/{fleet_id}/events")
    async def events(
        fleet_id: str, limit: Annotated[int, Query(ge=1, le=10_000)] = 200, removed: Removed = False
    ) -> list[Event]:
        fleet = await history.summary(fleet_id) if in_history(fleet_id, removed) else state.fleet(fleet_id)
        return event_log.latest(fleet.id, limit)

    @router.get("/{fleet_id}/samples")
    async def samples(fleet_id: str, removed: Removed = False) -> list[Sample]:
        if in_history(fleet_id, removed):
            return await history.samples(fleet_id)
        return monitoring.samples(state.fleet(fleet_id))

    return router
