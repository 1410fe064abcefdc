"""Many tasks that do next to nothing, and tasks that hold their slots. Each notes every time that it runs."""

from datetime import timedelta

from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
from airflow.sdk import DAG, BaseOperator, task
from executor_parts import folder_of, hold, note


class Short(BaseOperator):
    """Every fourth task defers on a trigger that fires at once, so it resumes as early as a task can."""

    def __init__(self, number, **kwargs):
        super().__init__(**kwargs)
        self.number = number

    def execute(self, context):
        note(context, "started", self.number)
        if self.number % 4 == 0:
            self.defer(trigger=TimeDeltaTrigger(timedelta(0)), method_name="resume")

    def resume(self, context, event):
        note(context, "resumed", self.number)


with DAG("short_tasks"):

    @task
    def numbers(**context):
        return list(range(int((folder_of(context) / "count").read_text())))

    Short.partial(task_id="short").expand(number=numbers())

with DAG("held_tasks"):
    for number in range(4):
        task(hold, task_id=f"hold_{number}")()
