"""The operators that take down pools, services and single replicas."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, ClassVar

from airflow.sdk import Context

from warmfleet.airflow.deployment.identity import owner_of
from warmfleet.airflow.operators.base import WarmfleetOperator
from warmfleet.airflow.ui.links import FleetLink
from warmfleet.airflow.waits import FleetWait
from warmfleet.client import FleetHandle
from warmfleet.model.base import FleetKind
from warmfleet.model.errors import ConflictError, InvalidInputError, WarmfleetError


class DownOperator(WarmfleetOperator):
    """The base of `PoolDownOperator` and `ServiceDownOperator`, which describe the arguments."""

    kind: ClassVar[FleetKind]
    template_fields: Sequence[str] = ("name", "pattern", *WarmfleetOperator.template_fields)
    operator_extra_links = (FleetLink(),)
    cancel_jobs = False

    def __init__(
        self,
        *,
        name: Any = None,
        pattern: Any = None,
        purge: bool = False,
        timeout: float | timedelta | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if (name is None) == (pattern is None):
            raise ValueError("Give either `name` or `pattern`.")
        self.name = name
        self.pattern = pattern
        self.purge = purge
        self.timeout = timeout

    def start(self, context: Context) -> Any:
        if self.name is None and self.pattern is None:
            self.write("The task that makes this fleet left no handle. What the run owns goes when it ends.")
            return None
        if "" in (self.name, self.pattern):
            raise InvalidInputError("`name` or `pattern` is empty. Check its template.")
        deadline, client = self.deadline(self.timeout), self.connect(self.name)
        owner = owner_of(context) if isinstance(self.name, Mapping) and self.name.get("owned") else None
        found = (
            [client.find(self.name, kind=self.kind)]
            if self.name
            else client.fleets(pattern=self.pattern, kind=self.kind)
        )
        going, refusals = [], []
        for fleet in filter(None, found):
            try:
                (removal,) = client.down(fleet, self.cancel_jobs, self.purge, owner=owner, wait=False)
            except ConflictError as error:
                refusals.append(str(error))
                continue
            self.write(f"Taking down the {self.kind} {fleet.name!r}.")
            for leaked in removal.leaked:
                self.log.warning("May have leaked: %s", leaked)
            going.append(FleetHandle.of(fleet).to_json())
        if refusals:
            # A ConflictError would forbid retries, but the jobs that hold a pool may have ended by the next try.
            raise WarmfleetError("\n".join(refusals))
        if not going:
            self.write(f"There is no such {self.kind}, so nothing to take down.")
            return None
        if len(going) == 1:
            FleetLink().show(context, self.hook.conn_id, going[0]["id"])
        wait = FleetWait(conn_id=self.hook.conn_id, deadline=deadline, goal="gone", fleets=tuple(going))
        return self.wait_for_fleet(context, wait)


class PoolDownOperator(DownOperator):
    """Take down a pool, and wait until it is gone. A pool that is gone already is not an error.

    :param name: the pool's name or handle
    :param pattern: instead of `name`, a glob such as `etl-*`. It matches only pools.
    :param purge: forget a pool that its backend cannot stop, and log what may have leaked
    :param timeout: the longest wait, in seconds or as a timedelta
    :param cancel_jobs: cancel the pool's unfinished jobs, which otherwise make the task fail
    """

    kind = "pool"

    def __init__(self, *, cancel_jobs: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.cancel_jobs = cancel_jobs


class ServiceDownOperator(DownOperator):
    """Take down a service once its replicas have finished their requests, and wait until it is gone.

    A service that is gone already is not an error.

    :param name: the service's name or handle
    :param pattern: instead of `name`, a glob such as `etl-*`. It matches only services.
    :param purge: forget a service that its backend cannot stop, and log what may have leaked
    :param timeout: the longest wait, in seconds or as a timedelta
    """

    kind = "service"


class ReplicaDownOperator(WarmfleetOperator):
    """Have one replica or worker drained, stopped and replaced. The task does not wait for that.

    :param name: the name or handle of the service or pool
    :param replica_id: the replica's id, as the fleet's status shows it
    """

    template_fields: Sequence[str] = ("name", "replica_id", *WarmfleetOperator.template_fields)
    operator_extra_links = (FleetLink(),)

    def __init__(self, *, name: Any, replica_id: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.name = name
        self.replica_id = replica_id

    def start(self, context: Context) -> None:
        if not str(self.replica_id).isdecimal():
            raise InvalidInputError(f"`replica_id` is {self.replica_id!r}. It must be a whole number.")
        fleet = self.connect(self.name).replica_down(self.name, int(self.replica_id))
        FleetLink().show(context, self.hook.conn_id, fleet.id)
        self.write(f"Replica {self.replica_id} of the {fleet.kind} {fleet.name!r} is being replaced.")
