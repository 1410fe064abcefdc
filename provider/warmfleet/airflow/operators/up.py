"""Create or update a pool or a service."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, ClassVar, Literal

from airflow.sdk import Context, XComArg

from warmfleet.airflow.identity import owner_of, work_of
from warmfleet.airflow.operators.base import as_seconds
from warmfleet.airflow.operators.specs import SpecOperator
from warmfleet.airflow.ui.links import FleetLink
from warmfleet.airflow.waits import FleetWait
from warmfleet.client import Client, FleetHandle
from warmfleet.model.base import MAX_NAME_LENGTH, FleetKind
from warmfleet.model.errors import ConflictError, InvalidInputError, StaleError
from warmfleet.model.identity import Owner
from warmfleet.model.views import Applied
from warmfleet.spec import Spec

WaitFor = Literal["ready", "registered"] | None
_SUFFIX_LENGTH = 10
_ENDPOINT_SECONDS = 120


class ApplyOperator(SpecOperator):
    """Returns the fleet's handle, and pushes `version`, and for a service `endpoint` and `preview_endpoint`.

    :param wait_for: `"ready"`, `"registered"`, or None, which never defers
    :param timeout: the longest wait, in seconds or as a timedelta
    """

    kind: ClassVar[FleetKind]
    template_fields: Sequence[str] = ("name", *SpecOperator.template_fields)
    operator_extra_links = (FleetLink(),)

    def __init__(
        self,
        *,
        spec: Any,
        name: Any = None,
        wait_for: WaitFor = "ready",
        timeout: float | timedelta | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec=spec, **kwargs)
        require_choice("wait_for", wait_for, ("ready", "registered", None))
        self.name = name
        self.wait_for = wait_for
        self.timeout = timeout
        self.on_dag_complete: Callable[[], None] | None = None

    @property
    def handle(self) -> XComArg:
        return self.output

    @property
    def version(self) -> XComArg:
        return XComArg(self, key="version")

    def prepare_template(self) -> None:
        """Airflow calls this once it has read the whole DAG file, which a block needs to know."""
        if self.on_dag_complete:
            self.on_dag_complete()

    def apply(self, context: Context, client: Client, spec: Spec, owner: Owner) -> Applied:
        raise NotImplementedError

    def start(self, context: Context) -> Any:
        deadline, spec = self.deadline(self.timeout), self.load_spec(self.kind)
        applied = self.apply(context, self.connect(self.name), spec, owner_of(context))
        self.write(
            f"{'Applied' if applied.changed else 'Nothing to change in'} version {applied.version} "
            f"of the {self.kind} {applied.fleet.name!r}."
        )
        for warning in set(applied.fleet.warnings) - set(spec.warnings):
            self.log.warning("%s", warning)
        FleetLink().show(context, self.hook.conn_id, applied.fleet.id)
        handle = handle_json(applied, self.hook.conn_id)
        if self.do_xcom_push:
            # If the wait fails, a rollback or a teardown must still learn what was applied.
            context["ti"].xcom_push(key="return_value", value=handle)
        if self.wait_for is None:
            # The endpoint is part of the task's value, and follows the name within moments.
            fleet = self.hook.client.wait_registered(applied, _ENDPOINT_SECONDS) if self.kind == "service" else applied
            return publish(context, handle, FleetHandle.of(fleet))
        wait = FleetWait(conn_id=self.hook.conn_id, deadline=deadline, goal=self.wait_for, fleets=(handle,))
        return self.wait_for_fleet(context, wait)

    def fleet_reached(self, context: Context, wait: FleetWait, fleet: FleetHandle | None) -> Any:
        return publish(context, wait.fleets[0], fleet)


class ServiceEndpoints:
    @property
    def endpoint(self) -> XComArg:
        return XComArg(self, key="endpoint")  # type: ignore[call-overload,no-any-return]

    @property
    def preview_endpoint(self) -> XComArg:
        """Reaches the version that this task applied: the service's own endpoint, unless that version is gated."""
        return XComArg(self, key="preview_endpoint")  # type: ignore[call-overload,no-any-return]


class UpOperator(ApplyOperator):
    """
    :param name: a fleet with a name is shared, and stays until it is taken down. One without belongs to the DAG run.
    :param owned: make a named fleet belong to the DAG run. Its name then gets a suffix that stands for the run.
    :param if_exists: `"update"` it, `"reuse"` it as it is, or `"fail"`
    """

    def __init__(
        self, *, if_exists: Literal["update", "reuse", "fail"] = "update", owned: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        require_choice("if_exists", if_exists, ("update", "reuse", "fail"))
        self.if_exists = if_exists
        self.owned = owned

    def apply(self, context: Context, client: Client, spec: Spec, owner: Owner) -> Applied:
        if isinstance(self.name, Mapping):
            raise InvalidInputError("`name` must be a string. To change a service by its handle, update it.")
        if self.name == "":
            raise InvalidInputError("`name` is empty. Check its template, or leave it out to have one made.")
        owned = self.owned or self.name is None
        name = str(self.name if self.name is not None else spec.name or self.task_id)
        work = work_of(context)
        if owned:
            digest = hashlib.sha256(f"{owner.key} {work.map_index} {work.task_id}".encode()).hexdigest()
            name = f"{name[: MAX_NAME_LENGTH - _SUFFIX_LENGTH - 1]}-{digest[:_SUFFIX_LENGTH]}"

        # A retry must not take the fleet that its own first try made for someone else's.
        this_work = f"{owner.key} {owner.generation} {work.map_index} {work.generation} {work.task_id}"
        request_id = hashlib.sha256(this_work.encode()).hexdigest() if self.if_exists == "fail" else None

        def attempt() -> Applied:
            return client.apply(
                name,
                spec,
                kind=self.kind,
                if_exists=self.if_exists,
                owner=owner,
                owned=owned,
                request_id=request_id,
                wait=False,
            )

        try:
            return attempt()
        except StaleError:
            raise
        except ConflictError:
            holder = client.find(name)
            if holder is not None and not holder.removing:
                raise
        if holder is not None:
            self.write(f"Waiting for the earlier {holder.kind} named {name!r} to be removed.")
            client.wait_gone(holder, None if self.timeout is None else as_seconds(self.timeout))
        return attempt()


class PoolUpOperator(UpOperator):
    """Create or update a pool. Pass `.handle` to a job as its `worker_pool`."""

    kind = "pool"


class ServiceUpOperator(UpOperator, ServiceEndpoints):
    """Create a service, or give it a rolling update."""

    kind = "service"


def require_choice(argument: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ValueError(f"`{argument}` is {value!r}. It must be one of {', '.join(map(repr, choices))}.")


def handle_json(applied: Applied, conn_id: str | None) -> dict[str, Any]:
    """A handle as an XCom. With its connection in it, the tasks that take it need no `conn_id`."""
    fleet = applied.fleet
    gated = any(each.number == applied.version and each.gated and each.status.pending for each in fleet.versions)
    return {**FleetHandle.of(applied).to_json(), "conn_id": conn_id, "owned": fleet.owner is not None, "gated": gated}


def publish(context: Context, handle: Any, fleet: FleetHandle | None) -> dict[str, Any]:
    values = {"version": handle["version"]}
    if fleet is not None and fleet.kind == "service":
        # Never the live endpoint for a gated version, or its tests would pass on the old one.
        preview = fleet.preview_endpoint if handle.get("gated") else fleet.endpoint
        values |= {"endpoint": fleet.endpoint, "preview_endpoint": preview}
    for key, value in values.items():
        context["ti"].xcom_push(key=key, value=value)
    return {**handle, **values}
