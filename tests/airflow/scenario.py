"""A run of one of the DAGs in dags/, with the folder through which the test and its jobs talk."""

from tests.support.airflow import PATIENCE, Run
from tests.support.processes import processes_under
from tests.support.waiting import wait_until

UNFINISHED = ("PENDING", "STARTING", "RUNNING", "RECOVERING", "CANCELLING")


class Scenario(Run):
    def __init__(self, airflow, dag_id, folder):
        self.folder = folder
        super().__init__(airflow, dag_id, airflow.trigger(dag_id, {"folder": str(folder)}, timeout=PATIENCE))

    def go(self):
        (self.folder / "go").touch()
        return self

    def starts(self, task):
        """The id of the job at each time that this task's command started."""
        noted = self.folder / task
        return [int(line) for line in noted.read_text().split()] if noted.exists() else []

    def wait_started(self, task, times=1):
        wait_until(lambda: len(self.starts(task)) >= times, PATIENCE, f"start {times} of the job of {task}")

    def wait_triggered(self, task):
        """Until a triggerer has taken over the watch on the task's latest job."""
        self.wait_for(task, "deferred")
        sql = "select trigger_id from task_instance where run_id = ? and task_id = ?"
        ((trigger_id,),) = self.airflow.query(sql, self.run_id, task)
        wait_until(lambda: f"(ID {trigger_id}) starting" in self.log(task), PATIENCE, f"the trigger of {task}")

    def statuses(self, task=None):
        return [job["status"] for job in self.jobs(task)]

    def wait_statuses(self, task, *expected):
        wait_until(lambda: self.statuses(task) == list(expected), PATIENCE, f"the jobs of {task} to be {expected}")

    def processes(self):
        return processes_under(self.folder)

    def wait_nothing_left(self):
        def nothing_left():
            return not (self.fleets() or set(self.statuses()) & set(UNFINISHED) or self.processes())

        wait_until(nothing_left, 120, f"all that the run of {self.dag_id} owns to go")
