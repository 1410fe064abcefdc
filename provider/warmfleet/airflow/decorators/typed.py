"""Airflow's own `task`, under a type that knows `task.warmfleet`.

Airflow's type stub cannot know the decorators of other providers. It takes each for one that accepts any option, and
that demands every parameter of its function, the warm ones too.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from warmfleet.airflow.compat import TaskDecoratorCollection
    from warmfleet.airflow.decorators.task import warmfleet_task

    class _TaskDecorators(TaskDecoratorCollection):
        def __init__(self) -> None:
            self.warmfleet = warmfleet_task

    task: _TaskDecorators
else:
    from airflow.sdk import task as task
