"""The blocks `warm_pool`, `running_service` and `gated_release`, which put a setup and a teardown around tasks."""

import re
from typing import Any, TypeVar

from airflow.sdk import XComArg

from warmfleet.airflow.compat import TaskGroupContext
from warmfleet.airflow.graph.enclosing import open_pools
from warmfleet.airflow.graph.references import ScopedArg
from warmfleet.airflow.graph.scope import BlockScope
from warmfleet.airflow.operators.down import PoolDownOperator, ServiceDownOperator
from warmfleet.airflow.operators.releases import ServicePromoteOperator, ServiceRollbackOperator, ServiceUpdateOperator
from warmfleet.airflow.operators.up import ApplyOperator, PoolUpOperator, ServiceUpOperator

_Block = TypeVar("_Block", bound="Block")
# Given to a block, these reach all of its own tasks. Any other argument is for the setup alone.
_COMMON_ARGUMENTS = ("dag", "task_group", "deferrable", "queue", "pool", "executor", "retries", "retry_delay", "owner")


class Block(ScopedArg):
    """A context manager that stands for its fleet's handle, so a task can take it wherever a fleet is wanted.

    `x >> block` puts `x` before the setup, and `block >> y` puts `y` after the block's work. The attributes `up` and
    `down` are the setup and the teardown.
    """

    def __init__(self, up: ApplyOperator, down: Any, last: Any = None) -> None:
        super().__init__(BlockScope(up, down, last), up)
        self.up, self.down = up, down
        up.on_dag_complete = self.scope.finish

    @property
    def handle(self) -> XComArg:
        """The fleet's handle."""
        return self["return_value"]

    @property
    def version(self) -> XComArg:
        """The number of the version that the setup applied."""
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


class PoolBlock(Block):
    """The block of `warm_pool`, which is the `worker_pool` of the tasks inside it that name none."""

    def __init__(self, up: PoolUpOperator, down: PoolDownOperator) -> None:
        super().__init__(up, down)
        self.depth = 0
        up.pool_block = self

    def __enter__(self) -> "PoolBlock":
        self.depth = len(open_pools)
        open_pools.append(self)
        return super().__enter__()

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        open_pools.pop()
        super().__exit__(error_type)


class ServiceBlock(Block):
    """The block of `running_service`."""

    @property
    def endpoint(self) -> XComArg:
        """The service's URL."""
        return self["endpoint"]


class ReleaseBlock(Block):
    """The block of `gated_release`."""

    @property
    def endpoint(self) -> XComArg:
        """The URL of the new version, which takes no other traffic until it is promoted."""
        return self["preview_endpoint"]

    preview_endpoint = endpoint

    @property
    def live_endpoint(self) -> XComArg:
        """The service's own URL, which outlives the block."""
        return XComArg(self.up, key="endpoint")

    @property
    def promote(self) -> Any:
        """The task that promotes the new version."""
        return self.scope.last


def warm_pool(name: str, spec: Any = None, *, task_id: str | None = None, **kwargs: Any) -> Block:
    """Start a pool before the tasks of a `with` block, and remove it after them. The pool belongs to the DAG run.

        with warm_pool("etl", workers=2):
            PoolJobOperator(task_id="load", run="./load.sh")

    :param name: the start of the pool's name, which gets a suffix for the run
    :param spec: a path, tried first beside the DAG file; a dict; or a loaded spec
    :param task_id: the start of the two tasks' ids, `..._up` and `..._down`; by default the name
    :param kwargs: other arguments of `PoolUpOperator`, such as `workers`
    """
    prefix = _free_prefix(task_id or name, kwargs)
    up = PoolUpOperator(task_id=f"{prefix}_up", name=name, spec=spec, owned=True, **_for_setup(kwargs))
    down = PoolDownOperator(task_id=f"{prefix}_down", name=up.handle, cancel_jobs=True, **_common(kwargs))
    return PoolBlock(up, down)


def running_service(name: str, spec: Any, *, task_id: str | None = None, **kwargs: Any) -> ServiceBlock:
    """Start a service before the tasks of a `with` block, and remove it after them. It belongs to the DAG run.

    The block's `.endpoint` is the service's URL.

    :param name: the start of the service's name, which gets a suffix for the run
    :param spec: a path, tried first beside the DAG file; a dict; or a loaded spec
    :param task_id: the start of the two tasks' ids, `..._up` and `..._down`; by default the name
    :param kwargs: other arguments of `ServiceUpOperator`
    """
    prefix = _free_prefix(task_id or name, kwargs)
    up = ServiceUpOperator(task_id=f"{prefix}_up", name=name, spec=spec, owned=True, **_for_setup(kwargs))
    return ServiceBlock(up, ServiceDownOperator(task_id=f"{prefix}_down", name=up.handle, **_common(kwargs)))


def gated_release(name: Any, spec: Any, *, task_id: str | None = None, **kwargs: Any) -> ReleaseBlock:
    """Start a new version of a service, and promote it only if every task in the `with` block succeeds.

    Until then only the block's `.endpoint` reaches the version, and if a task does not succeed, the version is
    discarded. A missing service is created, and takes no traffic before the promotion.

    :param name: the service's name or handle
    :param spec: a path, tried first beside the DAG file; a dict; or a loaded spec
    :param task_id: the start of the three tasks' ids, `..._up`, `..._promote` and `..._down`; by default the name
    :param kwargs: other arguments of `ServiceUpdateOperator`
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
    """Return a start for the block's task ids that no other block in the task group has, made from its name."""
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
