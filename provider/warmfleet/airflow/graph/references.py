"""Two kinds of XComArg: `OptionalArg` may resolve to None, and `ScopedArg` tells a block which tasks use its fleet."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from airflow.sdk.exceptions import XComNotFound

from warmfleet.airflow.compat import PlainXComArg
from warmfleet.airflow.graph.scope import BlockScope


class _SetupStandIn:
    """Stands in for the setup task when Airflow calls `set_upstream` for an argument, and reports the use instead."""

    leaves = ()

    def __init__(self, scope: BlockScope) -> None:
        self._scope = scope

    def update_relative(self, other: Any, upstream: bool = True, edge_modifier: Any = None) -> None:
        self._scope.use(other)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._scope.up, name)

    def __repr__(self) -> str:
        return repr(self._scope.up)


class OptionalArg(PlainXComArg):
    """A reference to an XCom that may be None, which Airflow would otherwise report as missing."""

    def resolve(self, context: Mapping[str, Any]) -> Any:
        try:
            return super().resolve(context)
        except XComNotFound:
            return None


class ScopedArg(PlainXComArg):
    """A reference to an XCom of `operator` that is valid only until the teardown of `scope`.

    A task that takes the reference gets no edge from the setup. The scope is told of the task, and adds the edges.
    """

    def __init__(self, scope: BlockScope, operator: Any, key: str = "return_value") -> None:
        super().__init__(operator=operator, key=key)
        self.scope = scope

    def iter_references(self) -> Iterator[tuple[Any, str]]:
        if self.operator is not self.scope.up:
            yield self.operator, self.key
        yield _SetupStandIn(self.scope), self.key

    def __getitem__(self, key: str) -> "ScopedArg":
        return ScopedArg(self.scope, self.operator, key)

    def __deepcopy__(self, memo: dict[int, Any]) -> "ScopedArg":
        return self

    @property
    def roots(self) -> list[Any]:
        return [self.operator]

    @property
    def leaves(self) -> list[Any]:
        return [self.operator]

    def set_upstream(self, task_or_task_list: Any, edge_modifier: Any = None) -> None:
        self.operator.set_upstream(task_or_task_list, edge_modifier)

    def set_downstream(self, task_or_task_list: Any, edge_modifier: Any = None) -> None:
        for follower in task_or_task_list if isinstance(task_or_task_list, Sequence) else [task_or_task_list]:
            follower.set_upstream(self, edge_modifier)
