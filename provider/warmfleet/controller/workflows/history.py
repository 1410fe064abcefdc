"""Keep what callers could see of a fleet after its removal, and of a replica after its fleet has dropped it.

The views are stored, and not the records behind them. So the history holds no secret, keeps no upload or resolution
from being pruned, and takes no memory: it is written once, and read from the database on request.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter

from warmfleet.controller.state import entities
from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.events import FleetRemoved, ReplicaForgotten
from warmfleet.controller.state.memory import State
from warmfleet.controller.workflows.monitoring import Monitoring
from warmfleet.controller.workflows.views import Views, replica_view
from warmfleet.model.errors import NotFoundError
from warmfleet.model.records import PastReplicaRecord, RemovedFleetRecord
from warmfleet.model.requests import RemovedFleetQuery
from warmfleet.model.statuses import FleetStatus
from warmfleet.model.views import Fleet, Replica, Sample, VersionDetail
from warmfleet.store import history_queries

_LISTED_REPLICAS = 1000
_VERSIONS = TypeAdapter(list[VersionDetail])
_SAMPLES = TypeAdapter(list[Sample])


@dataclass(eq=False)
class History:
    _state: State
    _clock: Clock
    _views: Views
    _monitoring: Monitoring

    def on_replica_forgotten(self, event: ReplicaForgotten) -> None:
        self._keep_replica(event.replica)

    def on_fleet_removed(self, event: FleetRemoved) -> None:
        fleet, now = event.fleet, self._clock.now()
        for replica in fleet.past:
            self._keep_replica(replica)
        versions = [self._views.version(version) for version in fleet.versions.values()]
        self._state.journal.write(
            RemovedFleetRecord(
                id=fleet.id,
                name=fleet.name,
                kind=fleet.kind,
                owner=fleet.owner,
                one_off_job=fleet.one_off_job,
                removed_at=now,
                summary=self._summary(fleet, now).model_dump_json(exclude_defaults=True),
                versions=_VERSIONS.dump_json(versions, exclude_defaults=True).decode(),
                samples=_SAMPLES.dump_json(self._monitoring.samples(fleet), exclude_defaults=True).decode(),
            )
        )

    async def search(self, query: RemovedFleetQuery) -> list[Fleet]:
        """Return removed fleets without their specs, packages and replicas, the last one removed first."""
        return [Fleet.model_validate_json(text) for text in await self._state.read(history_queries.search, query)]

    async def summary(self, fleet_id: str) -> Fleet:
        (summary,) = await self._parts(fleet_id, "summary")
        return Fleet.model_validate_json(summary)

    async def fleet(self, fleet_id: str) -> Fleet:
        summary, versions = await self._parts(fleet_id, "summary", "versions")
        fleet = Fleet.model_validate_json(summary)
        wanted = next(version for version in _VERSIONS.validate_json(versions) if version.number == fleet.version)
        replicas = await self._state.read(history_queries.last_replicas, fleet_id, _LISTED_REPLICAS)
        past = tuple(map(Replica.model_validate_json, replicas))
        return fleet.model_copy(update={"text": wanted.text, "packages": wanted.packages, "past_replicas": past})

    async def versions(self, fleet_id: str) -> list[VersionDetail]:
        (versions,) = await self._parts(fleet_id, "versions")
        return _VERSIONS.validate_json(versions)

    async def samples(self, fleet_id: str) -> list[Sample]:
        (samples,) = await self._parts(fleet_id, "samples")
        return _SAMPLES.validate_json(samples)

    async def replica_ids(self, fleet_id: str) -> list[int]:
        """Return the replicas that are no longer in memory, and whose logs are still kept."""
        return await self._state.read(history_queries.replica_ids, fleet_id)

    async def _parts(self, fleet_id: str, *columns: str) -> Sequence[str]:
        # No id holds a NUL, which PostgreSQL would refuse to compare.
        parts = None if "\0" in fleet_id else await self._state.read(history_queries.parts_of, fleet_id, *columns)
        if parts is None:
            raise NotFoundError(
                f"There is no fleet with the id {fleet_id!r}. One that was taken down is kept for `retention_days`."
            )
        return parts

    def _keep_replica(self, replica: entities.Replica) -> None:
        assert replica.ended_at is not None
        details = replica_view(replica).model_dump_json(exclude_defaults=True)
        self._state.journal.write(PastReplicaRecord(replica.fleet_id, replica.id, replica.ended_at, details))

    def _summary(self, fleet: entities.Fleet, now: float) -> Fleet:
        failure = fleet.failed and f"It had failed: {fleet.wanted_version.reason}"
        leaks = fleet.leaked and f"These may still exist: {', '.join(fleet.leaked)}."
        ended = {
            "status": FleetStatus.REMOVED,
            "reason": " ".join(part for part in (fleet.removing, failure, leaks) if isinstance(part, str)),
            "removed_at": now,
            "registered": False,
            "removing": False,
            "target": 0,
            "expires_at": None,
            # Another service may get these ports.
            "endpoint": None,
            "preview_endpoint": None,
        }
        stored_apart = {"text": "", "packages": {}, "past_replicas": ()}
        return self._views.fleet(fleet).model_copy(update={**ended, **stored_apart})
