"""The operators that update a service, and promote or roll back its new version."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from airflow.sdk import Context

from warmfleet.airflow.operators.base import WarmfleetOperator
from warmfleet.airflow.operators.up import ApplyOperator, ServiceEndpoints, require_choice
from warmfleet.airflow.ui.links import FleetLink
from warmfleet.airflow.waits import FleetWait
from warmfleet.airflow.xcoms.fleet_handles import handle_json, push_fleet_xcoms
from warmfleet.client import Client, FleetHandle
from warmfleet.model.base import UpdateMode
from warmfleet.model.errors import InvalidInputError, NotFoundError
from warmfleet.model.identity import Owner
from warmfleet.model.views import Applied
from warmfleet.spec import Spec


class ServiceUpdateOperator(ApplyOperator, ServiceEndpoints):
    """Roll out a new version of a service. A version that cannot become ready is rolled back, and fails the task.

    The task returns the service's handle, and pushes `version`, `endpoint` and `preview_endpoint`.

    :param name: the service's name or handle
    :param mode: `"rolling"` or `"blue_green"`
    :param promote: if False, only `.preview_endpoint` reaches the version, which is discarded when the DAG run ends
        unless it has been promoted. This needs `mode="blue_green"`.
    :param create_missing: create the service if there is none, instead of failing
    :param wait_for: `"ready"`, `"registered"`, or None, which never defers
    :param timeout: the longest wait, in seconds or as a timedelta
    :param spec: a path, tried first beside the DAG file; a dict; or a loaded spec. A file's content is not templated.
    :param envs: variables that add to or replace the spec's
    :param secrets: the same for its secrets, as in `{"TOKEN": "{{ conn.hub.password }}"}`. They are masked everywhere.
    :param spec_overrides: fields merged into the spec
    :param requirements: the Python packages to install: a list, or the path of a `requirements.txt`, `pyproject.toml`
        or `uv.lock`
    :param conn_id: the connection; by default that of the handle given, else as in `WarmfleetHook`
    :param deferrable: whether a long wait frees the Airflow worker; by default `[warmfleet] deferrable`
    """

    kind = "service"

    def __init__(
        self,
        *,
        name: Any,
        mode: UpdateMode = "rolling",
        promote: bool = True,
        create_missing: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, **kwargs)
        require_choice("mode", mode, ("rolling", "blue_green"))
        if not promote and mode != "blue_green":
            raise ValueError('promote=False needs mode="blue_green", since a rolling update takes traffic as it goes.')
        self.mode = mode
        self.promote = promote
        self.create_missing = create_missing

    def apply(self, context: Context, client: Client, spec: Spec, owner: Owner) -> Applied:
        if not self.name:
            raise InvalidInputError("`name` is empty. Give the name or the handle of the service to update.")
        return client.apply(
            self.name,
            spec,
            kind="service",
            mode=self.mode,
            promote=self.promote,
            must_exist=not self.create_missing,
            owner=owner,
            owned=isinstance(self.name, Mapping) and bool(self.name.get("owned")),
            wait=False,
        )


class ServicePromoteOperator(WarmfleetOperator, ServiceEndpoints):
    """Move all of a service's traffic to a gated version. The task fails if that was superseded or discarded.

    :param update: the `.handle` of the `ServiceUpdateOperator`; or a service's name, for whichever version is pending
    """

    template_fields: Sequence[str] = ("update", *WarmfleetOperator.template_fields)
    operator_extra_links = (FleetLink(),)

    def __init__(self, *, update: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.update = update

    def start(self, context: Context) -> Any:
        if not self.update:
            raise InvalidInputError("`update` is empty. Pass the `.handle` of a ServiceUpdateOperator that has run.")
        applied = self.connect(self.update).promote(self.update)
        FleetLink().show(context, self.hook.conn_id, applied.fleet.id)
        self.write(f"Version {applied.version} of the service {applied.fleet.name!r} takes all traffic.")
        return push_fleet_xcoms(context, handle_json(applied, self.hook.conn_id), FleetHandle.of(applied.fleet))


class ServiceRollbackOperator(WarmfleetOperator, ServiceEndpoints):
    """Discard a service's pending update, or go back to an earlier version.

    Without `to_version`, the task does nothing if the update is no longer pending, so it is safe under any trigger
    rule.

    :param update: the `.handle` of the `ServiceUpdateOperator`; or a service's name, for whichever version is pending
    :param to_version: go back from the live version to this earlier version, and wait until that is ready
    :param keep_size: keep the service's present size, instead of going back to the size of `to_version` too
    :param timeout: the longest wait for `to_version`, in seconds or as a timedelta
    """

    template_fields: Sequence[str] = ("update", "to_version", *WarmfleetOperator.template_fields)
    operator_extra_links = (FleetLink(),)

    def __init__(
        self,
        *,
        update: Any,
        to_version: Any = None,
        keep_size: bool = False,
        timeout: float | timedelta | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.update = update
        self.to_version = to_version
        self.keep_size = keep_size
        self.timeout = timeout

    def start(self, context: Context) -> Any:
        if self.update is None:
            self.write("The update was never applied, so there is nothing to roll back.")
            return None
        client = self.connect(self.update)
        if self.to_version is not None:
            deadline = self.deadline(self.timeout)
            applied = client.rollback(self.update, to_version=self.to_version, keep_size=self.keep_size)
            handle = handle_json(applied, self.hook.conn_id)
            FleetLink().show(context, self.hook.conn_id, handle["id"])
            wait = FleetWait(conn_id=self.hook.conn_id, deadline=deadline, goal="ready", fleets=(handle,))
            return self.wait_for_fleet(context, wait)
        try:
            applied = client.rollback(self.update)
            FleetLink().show(context, self.hook.conn_id, applied.fleet.id)
            discarded = applied.changed
        except NotFoundError:
            if isinstance(self.update, str):
                raise
            discarded = False
        self.write("Discarded the pending version." if discarded else "That version is not pending; nothing to do.")
        return None

    def fleet_reached(self, context: Context, wait: FleetWait, fleet: FleetHandle | None) -> Any:
        return push_fleet_xcoms(context, wait.fleets[0], fleet)
