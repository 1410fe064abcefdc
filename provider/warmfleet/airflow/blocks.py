"""`warm_pool`, `running_service` and `gated_release`: a setup and a teardown around the tasks of a `with` block."""

import re
from typing import Any, TypeVar

from airflow.sdk import XComArg
from airflow.sdk.definitions._internal.contextmanager import TaskGroupContext

from warmfleet.airflow.operators.down import PoolDownOperator, ServiceDownOperator
from warmfleet.airflow.operators.releases import ServicePromoteOperator, ServiceRollbackOperator, ServiceUpdateOperator
from warmfleet.airflow.operators.up import ApplyOperator, PoolUpOperator, ServiceUpOperator
from warmfleet.airflow.references import ScopedArg
from warmfleet.airflow.scope import Scope

_Block = TypeVar("_Block", bound="Block")
# Given to a block, these reach all of its own tasks. Any other argument is for the setup alone.
_COMMON_ARGUMENTS = ("dag", "task_group", "deferrable", "queue", "pool", "executor", "retries", "retry_delay", "owner")


class Block(ScopedArg):
    """The fleet's handle. `x >> block` is before its setup and `block >> y` after its work."""

    def __init__(self, up: ApplyOperator, down: Any, last: Any = None) -> None:
        super().__init__(Scope(up, down, last), up)
        self.up, self.down = up, down
        up.on_dag_complete = self.scope.finish

    @property
    def handle(self) -> XComArg:
        return self["return_value"]

    @property
    def version(self) -> XComArg:
        return self["version"]

    def __enter__(self: _Block) -> _Block:
        self.scope.open()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.scope.close()

    @property
    def leaves(self) -> list[Any]:
        return self.scope.leaves

    def update_relative(self, other: Any, upstream: bool = True, edge_modifier: Any = None) -> None:
        if not upstream:
            self.scope.precede(other)


class ServiceBlock(Block):
    @property
    def endpoint(self) -> XComArg:
        return self["endpoint"]


class ReleaseBlock(Block):
    @property
    def endpoint(self) -> XComArg:
        """Reaches the new version, which takes no other traffic yet."""
        return self["preview_endpoint"]

    preview_endpoint = endpoint

    @property
    def live_endpoint(self) -> XComArg:
        """The service's own endpoint, which outlives the block."""
        return XComArg(self.up, key="endpoint")

    @property
    def promote(self) -> Any:
        return self.scope.last


def warm_pool(name: str, spec: Any, *, task_id: str | None = None, **kwargs: Any) -> Block:
    """A pool that belongs to the DAG run. Takes the arguments of `PoolUpOperator`.

    :param task_id: the start of the two tasks' ids, `..._up` and `..._down`; by default the name
    """
    prefix = _free_prefix(task_id or name, kwargs)
    up = PoolUpOperator(task_id=f"{prefix}_up", name=name, spec=spec, owned=True, **_for_setup(kwargs))
    down = PoolDownOperator(task_id=f"{prefix}_down", name=up.handle, cancel_jobs=True, **_common(kwargs))
    return Block(up, down)


def running_service(name: str, spec: Any, *, task_id: str | None = None, **kwargs: Any) -> ServiceBlock:
    """A service that belongs to the DAG run. Takes the arguments of `ServiceUpOperator`."""
    prefix = _free_prefix(task_id or name, kwargs)
    up = ServiceUpOperator(task_id=f"{prefix}_up", name=name, spec=spec, owned=True, **_for_setup(kwargs))
    return ServiceBlock(up, ServiceDownOperator(task_id=f"{prefix}_down", name=up.handle, **_common(kwargs)))


def gated_release(name: Any, spec: Any, *, task_id: str | None = None, **kwargs: Any) -> ReleaseBlock:
    """A new version of a service, promoted if every task in the block succeeds and discarded otherwise.

    A missing service is created, and takes no traffic before that. Takes the arguments of `ServiceUpdateOperator`.
    """
    prefix = _free_prefix(task_id or name, kwargs)
    gated: dict[str, Any] = {"mode": "blue_green", "promote": False, "create_missing": True}
    up = ServiceUpdateOperator(task_id=f"{prefix}_up", name=name, spec=spec, **gated, **_for_setup(kwargs))
    promote = ServicePromoteOperator(task_id=f"{prefix}_promote", update=up.handle, **_common(kwargs))
    discard = ServiceRollbackOperator(task_id=f"{prefix}_down", update=up.handle, **_common(kwargs))
    return ReleaseBlock(up, discard, promote)


def _for_setup(arguments: dict[str, Any]) -> dict[str, Any]:
    return {**arguments, "do_xcom_push": True}


def _common(arguments: dict[str, Any]) -> dict[str, Any]:
    return {"trigger_rule": "all_success"} | {name: arguments[name] for name in _COMMON_ARGUMENTS if name in arguments}


def _free_prefix(name: object, arguments: dict[str, Any]) -> str:
    group = arguments.get("task_group") or TaskGroupContext.get_current(arguments.get("dag"))
    if group is None:
        raise ValueError("A Warmfleet block needs a DAG. Put it inside `with DAG(...):`, or pass dag=.")
    words = re.sub(r"\{\{.*?\}\}", "", name) if isinstance(name, str) else ""
    stem = re.sub(r"[^\w-]+", "_", words).strip("_-")[:100] or "fleet"
    prefix, number = stem, 1
    while group.child_id(f"{prefix}_up") in group.dag.task_dict:
        number += 1
        prefix = f"{stem}_{number}"
    return prefix
