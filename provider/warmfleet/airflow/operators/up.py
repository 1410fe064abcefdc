"""The operators that create or update a pool or a service."""

import contextlib
import hashlib
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, ClassVar, Literal

from airflow.sdk import Context, XComArg

from warmfleet.airflow import config
from warmfleet.airflow.compat import with_default_args
from warmfleet.airflow.deployment.identity import owner_of, work_of
from warmfleet.airflow.logs.setup_log import copy_setup_log
from warmfleet.airflow.operators.base import as_seconds
from warmfleet.airflow.operators.inline_specs import check_inline_spec
from warmfleet.airflow.operators.spec_arguments import pool_section
from warmfleet.airflow.operators.specs import SpecOperator
from warmfleet.airflow.ui.links import FleetLink
from warmfleet.airflow.waits import FleetWait
from warmfleet.airflow.xcoms.fleet_handles import handle_json, push_fleet_xcoms
from warmfleet.client import Client, FleetHandle
from warmfleet.client.waiting.waiters import version_to_await
from warmfleet.model.base import MAX_NAME_LENGTH, FleetKind
from warmfleet.model.errors import ConflictError, InvalidInputError, StaleError, WarmfleetError
from warmfleet.model.identity import Owner
from warmfleet.model.spec import SpecKind
from warmfleet.model.views import Applied, Fleet
from warmfleet.spec import Spec

WaitFor = Literal["ready", "registered"] | None
_SUFFIX_LENGTH = 10
_ENDPOINT_SECONDS = 120
_MAX_PREWARM_SECONDS = 24 * 3600


class ApplyOperator(SpecOperator):
    """The base of the operators that apply a spec to a fleet, and then wait for that version.

    The task returns the fleet's handle. It pushes `version`, and for a service `endpoint` and `preview_endpoint`.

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
        if self.is_being_parsed:
            check_inline_spec(self.kind, vars(self), self.get_dag())

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        arguments = with_default_args(kwargs)
        check_inline_spec(cls.kind, arguments, arguments["dag"], whole=False)
        return super().partial(**kwargs)

    @property
    def handle(self) -> XComArg:
        """The fleet's handle, which other tasks take wherever a fleet is wanted."""
        return self.output

    @property
    def version(self) -> XComArg:
        """The number of the version that this task applied."""
        return XComArg(self, key="version")

    def prepare_template(self) -> None:
        """Tell a block that its DAG is complete. Airflow calls this once it has read the whole DAG file."""
        if self.on_dag_complete:
            self.on_dag_complete()

    def apply(self, context: Context, client: Client, spec: Spec, owner: Owner) -> Applied:
        """Apply the spec, without waiting for the fleet."""
        raise NotImplementedError

    def start(self, context: Context) -> Any:
        deadline, spec = self.deadline(self.timeout), self.load_spec(self.kind)
        applied = self.apply(context, self.connect(self.name), spec, owner_of(context))
        self.write(
            f"{'Applied' if applied.changed else 'Nothing to change in'} version {applied.version} "
            f"of the {self.kind} {applied.fleet.name!r}."
        )
        for warning in set(applied.fleet.warnings).difference(spec.warnings, _setup_warnings(applied.fleet)):
            self.log.warning("%s", warning)
        FleetLink().show(context, self.hook.conn_id, applied.fleet.id)
        handle = handle_json(applied, self.hook.conn_id)
        if self.do_xcom_push:
            # If the wait fails, a rollback or a teardown must still learn what was applied.
            context["ti"].xcom_push(key="return_value", value=handle)
        if self.wait_for is None:
            # The endpoint is part of the task's value, and is there moments after the service is applied.
            fleet = self.hook.client.wait_registered(applied, _ENDPOINT_SECONDS) if self.kind == "service" else applied
            return push_fleet_xcoms(context, handle, FleetHandle.of(fleet))
        wait = FleetWait(conn_id=self.hook.conn_id, deadline=deadline, goal=self.wait_for, fleets=(handle,))
        return self.wait_for_fleet(context, wait)

    def fleet_reached(self, context: Context, wait: FleetWait, fleet: FleetHandle | None) -> Any:
        with contextlib.suppress(WarmfleetError):  # the fleet is ready, whether or not its log can be read
            current = self.hook.client.status(wait.fleets[0])
            for warning in _setup_warnings(current):
                self.log.warning("%s", warning)
            self._copy_setup_log(wait, current, ready=True)
        return push_fleet_xcoms(context, wait.fleets[0], fleet)

    def fleet_missed(self, wait: FleetWait) -> None:
        with contextlib.suppress(WarmfleetError):  # which would hide the fleet's own failure
            self._copy_setup_log(wait, self.hook.client.last_known(wait.fleets[0]), ready=False)

    def _copy_setup_log(self, wait: FleetWait, fleet: Fleet, *, ready: bool) -> None:
        if wait.goal == "ready":
            version = version_to_await(wait.fleets[0], None) or fleet.version
            limit_mb = config.number("max_task_log_mb")
            copy_setup_log(self.hook.client, fleet, version, ready=ready, limit_mb=limit_mb, write=self.write)


class ServiceEndpoints:
    """Gives a task that acts on a service the references to that service's URLs."""

    @property
    def endpoint(self) -> XComArg:
        """The service's URL."""
        return XComArg(self, key="endpoint")  # type: ignore[call-overload,no-any-return]

    @property
    def preview_endpoint(self) -> XComArg:
        """The URL of the version that this task applied. It is the service's own, unless the version is gated."""
        return XComArg(self, key="preview_endpoint")  # type: ignore[call-overload,no-any-return]


class UpOperator(ApplyOperator):
    """The base of `PoolUpOperator` and `ServiceUpOperator`, which describe the arguments.

    If an earlier fleet of the same name is still being removed, the task waits until that is gone.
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

        # With this id, a retry recognises the fleet that its own first try made, and does not fail on it.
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
    """Create or update a pool, and wait until it is ready. Pass `.handle` to a job as its `worker_pool`.

    The task returns the pool's handle, and pushes `version`.

    :param workers: how many workers, or `(min, max)` for a pool that grows with its queue; by default the spec's, or 1
    :param name: a pool with a name is shared, and stays until it is taken down. A pool without belongs to the DAG run.
    :param prewarm: have a sleeping shared pool awake this long before each scheduled run of the DAG, with the loaders
        of the last run loaded; in seconds or as a timedelta
    :param owned: make a named pool belong to the DAG run. Its name then gets a suffix for the run.
    :param if_exists: `"update"` the existing pool, `"reuse"` it as it is, or `"fail"`
    :param wait_for: `"ready"`, `"registered"`, or None, which never defers
    :param timeout: the longest wait, in seconds or as a timedelta
    :param spec: a path, tried first beside the DAG file; a dict; or a loaded spec. A file's content is not templated.
    :param envs: variables that add to or replace the spec's
    :param secrets: the same for its secrets, as in `{"TOKEN": "{{ conn.hub.password }}"}`. They are masked everywhere.
    :param spec_overrides: fields merged into the spec
    :param requirements: the Python packages to install: a list, or the path of a `requirements.txt`, `pyproject.toml`
        or `uv.lock`
    :param conn_id: the connection; by default as in `WarmfleetHook`
    :param deferrable: whether a long wait frees the Airflow worker; by default `[warmfleet] deferrable`
    """

    kind = "pool"
    template_fields: Sequence[str] = ("workers", "prewarm", *UpOperator.template_fields)
    pool_block: XComArg | None = None  # the `warm_pool` block that this task is the setup of

    def __init__(
        self, *, spec: Any = None, workers: Any = None, prewarm: float | timedelta | None = None, **kwargs: Any
    ) -> None:
        self.workers = workers  # first, since the base checks it with the spec
        super().__init__(spec=spec, **kwargs)
        # The task never reads this. As a template field, it is stored with the DAG, where the scheduler finds it.
        self.prewarm = _prewarm_seconds(prewarm, shared=self.name is not None and not self.owned)

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        if "prewarm" in kwargs:
            # The name may be what it is mapped over.
            kwargs["prewarm"] = _prewarm_seconds(kwargs["prewarm"], shared=not kwargs.get("owned"))
        return super().partial(**kwargs)

    def load_spec(self, kind: SpecKind, **fields: Any) -> Spec:
        return super().load_spec(kind, pool=pool_section(self.workers, self.spec), **fields)


class ServiceUpOperator(UpOperator, ServiceEndpoints):
    """Create a service or give it a rolling update, and wait until it is ready. `.endpoint` is its URL.

    The task returns the service's handle, and pushes `version`, `endpoint` and `preview_endpoint`.

    :param name: a service with a name is shared, and stays until it is taken down. A service without belongs to the DAG
        run.
    :param owned: make a named service belong to the DAG run. Its name then gets a suffix for the run.
    :param if_exists: `"update"` the existing service, `"reuse"` it as it is, or `"fail"`
    :param wait_for: `"ready"`, `"registered"`, or None, which never defers
    :param timeout: the longest wait, in seconds or as a timedelta
    :param spec: a path, tried first beside the DAG file; a dict; or a loaded spec. A file's content is not templated.
    :param envs: variables that add to or replace the spec's
    :param secrets: the same for its secrets, as in `{"TOKEN": "{{ conn.hub.password }}"}`. They are masked everywhere.
    :param spec_overrides: fields merged into the spec
    :param requirements: the Python packages to install: a list, or the path of a `requirements.txt`, `pyproject.toml`
        or `uv.lock`
    :param conn_id: the connection; by default as in `WarmfleetHook`
    :param deferrable: whether a long wait frees the Airflow worker; by default `[warmfleet] deferrable`
    """

    kind = "service"


def _prewarm_seconds(prewarm: object, *, shared: bool) -> float | None:
    if prewarm is None:
        return None
    seconds = prewarm.total_seconds() if isinstance(prewarm, timedelta) else prewarm
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 <= seconds <= _MAX_PREWARM_SECONDS:
        raise ValueError(
            f"`prewarm` is {prewarm!r}. Give a timedelta or a number of seconds, from zero to a day. "
            "It cannot be a template, since it is needed before there is a run."
        )
    if seconds and not shared:
        raise ValueError("`prewarm` needs a shared pool, which outlives its run. Give a `name`, and leave `owned` out.")
    return seconds


def _setup_warnings(fleet: Fleet) -> list[str]:
    """Return those of a fleet's warnings that its replicas have raised, as opposed to its spec."""
    raised = {warning for replica in fleet.replicas for warning in replica.warnings}
    return [warning for warning in fleet.warnings if warning in raised]


def require_choice(argument: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ValueError(f"`{argument}` is {value!r}. It must be one of {', '.join(map(repr, choices))}.")
