import importlib.util
import os
import socket
from datetime import timedelta

from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
from airflow.sdk import DAG, BaseHook, BaseOperator, conf, task


class Deferring(BaseOperator):
    def execute(self, context):
        self.defer(trigger=TimeDeltaTrigger(timedelta(0)), method_name="resume")

    def resume(self, context, event):
        pass


with DAG("on_pods"):

    @task
    def look_around(dag_run=None):
        print("said in a pod")
        return {
            "pod": socket.gethostname(),
            "sees_the_schedulers_folder": os.path.exists(dag_run.conf["folder"]),
            "has_warmfleet": importlib.util.find_spec("warmfleet") is not None,
            "database": conf.get("database", "sql_alchemy_conn"),
            "variables": dict(os.environ),
            "login": BaseHook.get_connection("warehouse").login,
        }

    @task
    def double(number):
        return 2 * number

    @task
    def total(doubled):
        return sum(doubled)

    look_around()
    total(double.expand(number=[1, 2]))
    Deferring(task_id="deferring")
