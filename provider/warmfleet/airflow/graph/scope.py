"""Adds the edges that put a block's tasks between its setup and its teardown.

Airflow's own context manager leaves out mapped tasks and the tasks after a nested block. Also, an edge straight from a
setup forbids every trigger rule but `all_success`. So a block's handle adds no edge itself, and reports each use to a
`BlockScope`. A task with another rule is put after a gate: an empty task that follows the setup.
"""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import BaseOperator, TriggerRule

from warmfleet.airflow import compat

if TYPE_CHECKING:
    from warmfleet.airflow.compat import Operator

# The trigger rules whose outcome one more successful upstream task cannot change.
_UNAFFECTED_BY_A_SUCCESS = {
    TriggerRule.ALL_DONE,
    TriggerRule.ALWAYS,
    TriggerRule.NONE_FAILED,
    TriggerRule.NONE_SKIPPED,
    TriggerRule.ONE_FAILED,
}
_FAILURE_HANDLERS = {TriggerRule.ONE_FAILED, TriggerRule.ALL_FAILED}


class BlockScope:
    """Tracks the tasks that depend on one block's fleet, and wires them into the DAG.

    :param up: the setup task
    :param down: the teardown task
    :param last: a task that runs once every task inside the block has succeeded, such as the promotion of a release
    """

    def __init__(self, up: BaseOperator, down: BaseOperator, last: BaseOperator | None = None) -> None:
        self.up, self.down, self.last = up.as_setup(), down.as_teardown(setups=up), last  # type: ignore[no-untyped-call]
        self._dag = up.dag
        self._earlier: set[str] | None = None  # the DAG's tasks on entering, while the block is open
        self._members: list[Operator] = []
        self._outside_users: list[Operator] = []
        self._followers: list[Any] = []
        self._gate: BaseOperator | None = None
        if last is not None:
            up >> last >> down

    def open(self) -> None:
        """Enter the block. Every task that the DAG gains until `close` is inside it."""
        self._earlier = set(self._dag.task_dict)

    def close(self) -> None:
        """Leave the block, and put the tasks inside it after the setup and before the teardown."""
        earlier, self._earlier = self._earlier or set(), None
        self._members += [task for task_id, task in self._dag.task_dict.items() if task_id not in earlier]
        inside = {task.task_id for task in self._members}
        for task in self._members:
            if task.upstream_task_ids.isdisjoint(inside):
                self._put_after_up(task)
        for task in self._members:
            if task.is_teardown or not self._has_work_after(task, inside):
                task >> self.down
            # Every task gets this edge, not only the leaves, since a lenient leaf can succeed after a failure.
            self._put_before_last(task)
        followers, self._followers = self._followers, []
        for follower in followers:
            if inside.isdisjoint(task.task_id for task in follower.roots):
                follower.set_upstream(self.leaves)

    @property
    def leaves(self) -> list["Operator"]:
        """The tasks that end the block's work. The list is empty while the block is open, as they are not known yet."""
        if self._earlier is not None:
            return []
        if self.last is not None:
            return [self.last]
        inside = {task.task_id for task in self._members}
        work = [task for task in self._members if not task.is_teardown and not self._has_work_after(task, inside)]
        return work or [self.up]

    def holds(self, task_id: str) -> bool:
        """Tell whether a task is inside the block, once that has been left."""
        return any(task.task_id == task_id for task in self._members)

    def precede(self, follower: Any) -> None:
        """Note `block >> follower` if the block is still open, so that `close` can add the edges."""
        if self._earlier is not None:
            self._followers.append(follower)

    def use(self, task: "Operator") -> None:
        """Put a task that takes the handle between the setup and the teardown. `close` handles those inside."""
        if task is self.down or task is self.last:
            return
        if self._earlier is None or task.task_id in self._earlier:
            self._put_after_up(task)
            task >> self.down
            self._outside_users.append(task)

    def finish(self) -> None:
        """Add the edges that depend on the whole DAG, once its file has been read."""
        pulled = compat.xcom_template_of(self.up)
        placed = {self.up.task_id, self.down.task_id}
        placed |= self.down.get_flat_relative_ids(upstream=True) | self.down.get_flat_relative_ids(upstream=False)
        for task in self._dag.tasks:
            # A handle in an f-string leaves no trace but this text.
            if task.task_id not in placed and any(pulled in text for text in _strings(_arguments(task))):
                self.use(task)
        if self.last is not None:
            later = self.last.get_flat_relative_ids(upstream=False)
            for task in self._outside_users:
                if task.task_id not in later:
                    self._put_before_last(task)
        if self._gate is not None:
            pending = list(self._gate.downstream_list)
            while pending:
                pending += self._bypass_gate(self._gate, pending.pop())

    def _bypass_gate(self, gate: BaseOperator, task: "Operator") -> list["Operator"]:
        """Move the gate's edge from a task to that task's other upstream tasks, and return those that got an edge.

        This is for a task whose rule the gate's success would sway: it would satisfy `one_success`, for example.
        """
        if (
            task.trigger_rule in _UNAFFECTED_BY_A_SUCCESS
            or task.is_teardown
            or gate.task_id not in task.upstream_task_ids
        ):
            return []
        before = self.up.get_flat_relative_ids(upstream=True)
        others = [other for other in task.upstream_list if other is not gate and other.task_id not in before]
        if not others:
            return []
        after = self.up.get_flat_relative_ids(upstream=False)
        gate.downstream_task_ids.discard(task.task_id)
        task.upstream_task_ids.discard(gate.task_id)
        if any(other.task_id in after for other in others):
            return []
        for other in others:
            self._put_after_up(other)
        return others

    def _put_before_last(self, task: "Operator") -> None:
        if self.last is not None and not task.is_teardown and task.trigger_rule not in _FAILURE_HANDLERS:
            task >> self.last

    def _has_work_after(self, task: "Operator", inside: set[str]) -> bool:
        """Tell whether a task inside the block, other than a teardown, directly follows this task."""
        return any(later.task_id in inside and not later.is_teardown for later in task.downstream_list)

    def _put_after_up(self, task: "Operator") -> None:
        if task.trigger_rule == TriggerRule.ALL_SUCCESS:
            self.up >> task
            return
        if self._gate is None:
            label = self.up.label.removesuffix("_up")
            self._gate = EmptyOperator(
                task_id=f"{label}_ready", dag=self._dag, task_group=self.up.task_group, trigger_rule="all_success"
            )
            self.up >> self._gate >> self.down
        self._gate >> task


def _arguments(task: Any) -> list[Any]:
    given = compat.arguments_of(task)
    return [given.get(field) for field in task.template_fields]


def _strings(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            yield from _strings(value.values())
        elif isinstance(value, list | tuple | set):
            yield from _strings(value)
