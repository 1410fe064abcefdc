"""Ordinary Airflow DAGs, with nothing in them that is written for a pool but their queues."""

import os
import sys
from datetime import timedelta

import executor_parts
import psutil
from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.sensors.time_delta import WaitSensor
from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
from airflow.sdk import (
    DAG,
    Asset,
    BaseHook,
    BaseOperator,
    DeadlineAlert,
    DeadlineReference,
    SyncCallback,
    Variable,
    conf,
    task,
)
from executor_parts import folder_of, hold, note, wait_for_go

from warmfleet.airflow import PoolJobOperator

REPORT = Asset("report")


class Deferring(BaseOperator):
    def execute(self, context):
        self.log.info("before the deferral")
        self.defer(trigger=TimeDeltaTrigger(timedelta(0)), method_name="resume")

    def resume(self, context, event):
        self.log.info("after the deferral")


with DAG("features"):

    @task
    def numbers():
        return [1, 2, 3]

    @task
    def double(number):
        return 2 * number

    @task
    def total(doubled):
        return sum(doubled)

    total(double.expand(number=numbers()))

    @task
    def surroundings(dag=None):
        password = BaseHook.get_connection("warehouse").password
        print(f"the password is {password}")
        return {
            "python": sys.executable,
            "password": password[::-1],
            "variable": Variable.get("colour"),
            "option": conf.get("company", "greeting"),
            "policy": dag.doc_md,
            "file": __file__,
            "variables": sorted(os.environ),
        }

    surroundings()

    @task.sensor(mode="reschedule", poke_interval=0.1)
    def third_poke(**context):
        note(context, "third_poke", os.getpid())
        return len((folder_of(context) / "third_poke").read_text().split()) == 3

    third_poke()

    @task(retries=1, retry_delay=timedelta(0), on_retry_callback=lambda context: note(context, "on_retry", 1))
    def flaky(ti=None):
        if ti.try_number == 1:
            raise ValueError("the first try fails")

    flaky()

    BashOperator(task_id="macro", bash_command="echo {{ macros.company.shout('quiet') }}", outlets=[REPORT])
    Deferring(task_id="deferring")
    WaitSensor(task_id="sensor", time_to_wait=timedelta(seconds=1), deferrable=True)
    PoolJobOperator(task_id="ours", worker_pool="default", spec={"run": "echo from a job", "resources": {"cpus": 0.1}})

with DAG("consumer", schedule=[REPORT]):
    BashOperator(task_id="read", bash_command="true")

with DAG("late_callback"):

    def after_the_run(context):
        wait_for_go(context)
        note(context, "on_success", 1)

    PoolJobOperator(
        task_id="last",
        worker_pool="default",
        spec={"run": "true", "resources": {"cpus": 0.1}},
        deferrable=False,
        on_success_callback=after_the_run,
    )

alert = DeadlineAlert(DeadlineReference.DAGRUN_QUEUED_AT, timedelta(0), SyncCallback(executor_parts.missed_deadline))
with DAG("deadline", deadline=alert):
    task(hold)()

with DAG("edition"):
    task(lambda: [executor_parts.EDITION, psutil.Process().parent().ppid()], task_id="read")()

with DAG("mistakes"):
    BashOperator(task_id="fine", bash_command="true", executor_config={"resources": {"cpus": 0.5}, "priority": 7})
    BashOperator(task_id="unknown_queue", bash_command="true", queue="nowhere")
    BashOperator(task_id="bad_spec", bash_command="true", queue="misspelt")
    BashOperator(task_id="bad_config", bash_command="true", executor_config={"resources": {"cpu": 1}})
    BashOperator(task_id="too_large", bash_command="true", executor_config={"resources": {"accelerators": "H100:8"}})
    BashOperator(task_id="other_airflow", bash_command="true", queue="old")

with DAG("ordered"):
    for weight in (1, 20_000, 5_000):
        task(hold, task_id=f"weight_{weight}", queue="narrow", priority_weight=weight)()

with DAG("stopped"):
    for name in ("cleared", "marked"):
        task(hold, task_id=name)()
    task(hold, task_id="killed", retries=1, retry_delay=timedelta(0))()
    task(hold, task_id="waiting", queue="paused")()

with DAG("lost_worker"):
    task(hold, queue="fragile")()

with DAG("updated"):
    task(hold, queue="changing")()

with DAG("adopted"):
    task(hold, task_id="running")() >> BashOperator(task_id="next", bash_command="true")
    task(hold, task_id="killed")()
    task(hold, task_id="queued", queue="opening")()

with DAG("slow_pool"):
    task(hold, queue="slow")()

with DAG("mended_pool"):
    BashOperator(task_id="any", bash_command="true", queue="mended")
