"""Finds the `warm_pool` block that a task stands in, whose pool is the task's default `worker_pool`."""

from airflow.sdk import DAG

from warmfleet.airflow.graph.references import ScopedArg

# The blocks of `warm_pool` that the DAG file is now inside, the innermost last.
open_pools: list[ScopedArg] = []


def enclosing_pool(dag: DAG | None) -> ScopedArg | None:
    """Return the innermost block of the DAG that is open now."""
    return next((block for block in reversed(open_pools) if block.operator.dag is dag), None)


def pool_around_mapped_task(dag: DAG, task_id: str) -> ScopedArg | None:
    """Return the innermost block around a mapped task, which makes its operator only when it runs."""
    blocks = [block for task in dag.tasks if (block := getattr(task, "pool_block", None)) is not None]
    around = [block for block in blocks if block.scope.holds(task_id)]
    return max(around, key=lambda block: block.depth, default=None)


def no_pool_error(task_id: str) -> TypeError:
    return TypeError(f"The task {task_id!r} has no pool. Give it `worker_pool`, or put it in `with warm_pool(...):`.")
