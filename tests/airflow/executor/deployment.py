"""An Airflow whose only executor is Warmfleet's, on the embedded controller."""

import contextlib
import json
import shutil
import sqlite3
import subprocess
from pathlib import Path

import airflow.providers.standard.example_dags
import psutil

from tests.airflow.scenario import Scenario
from tests.support.airflow import PATIENCE, Airflow
from tests.support.controller import Controller
from tests.support.processes import is_running, processes_under
from tests.support.waiting import wait_until
from warmfleet.client import embedded

HERE = Path(__file__).parent
STANDARD_EXAMPLES = Path(airflow.providers.standard.example_dags.__path__[0])
EXAMPLES = (
    "example_bash_operator",
    "example_branch_datetime_operator",
    "example_latest_only",
    "example_sensor_decorator",
    "example_short_circuit_decorator",
)
VERSIONED_DAG = """
from airflow.sdk import DAG, task
from parts_of_versioned import VERSION, wait_for_go

with DAG("versioned"):
    task(wait_for_go)() >> task(lambda: VERSION, task_id="version")()
"""
VERSIONED_PARTS = """
import os, time

VERSION = {}

def wait_for_go(dag_run):
    while not os.path.exists(dag_run.conf["folder"] + "/go"):
        time.sleep(0.05)
"""


class ExecutorAirflow(Airflow):
    def __init__(self, folder, postgres_url=None):
        self.pools, self.repository = folder / "airflow/pools", folder / "repository"
        shutil.copytree(HERE / "home", folder / "airflow", ignore=shutil.ignore_patterns("__pycache__"))
        self.pools.mkdir()
        (folder / "examples").mkdir()
        for name in EXAMPLES:
            shutil.copy(STANDARD_EXAMPLES / f"{name}.py", folder / "examples")
        self.commit_version(1)
        local = "airflow.dag_processing.bundles.local.LocalDagBundle"
        bundles = [
            {"name": "dags-folder", "classpath": local, "kwargs": {}},
            {"name": "examples", "classpath": local, "kwargs": {"path": str(folder / "examples")}},
            {"name": "git", "classpath": "git_bundle.Bundle", "kwargs": {"repository": str(self.repository)}},
        ]
        options = {
            "core.executor": "warm:warmfleet.airflow.WarmfleetExecutor",
            "core.dags_are_paused_at_creation": True,
            "core.parallelism": 16,
            "dag_processor.dag_bundle_config_list": json.dumps(bundles),
            "logging.logging_config_class": "log_config.LOGGING_CONFIG",
            "logging.remote_base_log_folder": folder / "remote-logs",
            "company.greeting": "hello",
            "scheduler.task_queued_timeout_check_interval": 1,
            "warmfleet.executor_pools": "pools",
        }
        super().__init__(folder, [HERE / "dags"], options, {"TMPDIR": str(folder)}, postgres_url)
        # It is never started from here. The executor starts the embedded controller in its folder.
        self.controller = Controller(folder / "embedded")

    @contextlib.contextmanager
    def running(self):
        try:
            self.start(timeout=PATIENCE)
            yield self
        finally:
            self.stop()
            if self.controller.home.address.exists():
                self.controller.remove_fleets()
            embedded.stop(self.controller.home)
            leaked = processes_under(self.folder)
            descriptions = [repr(process) for process in leaked]
            for process in leaked:
                with contextlib.suppress(psutil.Error):
                    process.kill()
        assert not descriptions, f"left running: {descriptions}"

    def trigger(self, dag_id, conf=None, timeout=PATIENCE):
        self.unpause(dag_id)
        return super().trigger(dag_id, conf, timeout)

    def write_pool(self, queue, spec):
        (self.pools / ".new").write_text(json.dumps(spec))
        (self.pools / ".new").rename(self.pools / f"{queue}.yaml")

    def pool(self, queue):
        with self.controller.client() as client:
            return client.find(queue)

    def commit_version(self, number):
        self.repository.mkdir(exist_ok=True)
        (self.repository / "versioned.py").write_text(VERSIONED_DAG)
        (self.repository / "parts_of_versioned.py").write_text(VERSIONED_PARTS.format(number))
        author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for command in (["init"], ["add", "."], [*author, "commit", "--message", str(number)]):
            subprocess.run(["git", *command], cwd=self.repository, check=True, capture_output=True)

    @contextlib.contextmanager
    def controller_hung(self):
        """The controller answers nothing, and then crashes. Its supervisor starts another."""
        controller = psutil.Process(json.loads(self.controller.home.address.read_text())["pid"])
        controller.suspend()
        try:
            yield
        finally:
            controller.kill()

    def restart_scheduler(self, **options):
        """Kill the scheduler, and start another that need not wait for the first to miss its heartbeats."""
        self.processes["scheduler"].kill()
        self.stop("scheduler")
        with contextlib.closing(sqlite3.connect(self.home / "airflow.db", timeout=60)) as database, database:
            database.execute("update job set state = 'failed' where job_type = 'SchedulerJob'")
        self.env |= {f"AIRFLOW__SCHEDULER__{name.upper()}": str(value) for name, value in options.items()}
        self.launch("scheduler")


class TaskRun(Scenario):
    """Here `starts` gives the id of the task's process at each time that it started."""

    def log(self, task_id, map_index=-1, attempt=1):
        """The log as Airflow's own view shows it."""
        path = f"{self.path}/taskInstances/{task_id}/logs/{attempt}"
        records = self.airflow.api("GET", path, params={"map_index": map_index})["content"]
        return "\n".join(f"{record['event']}{record.get('error_detail') or ''}" for record in records)

    def wait_processes_gone(self, task):
        pids = [*self.starts(task), *self.starts(f"{task}.daemon")]
        wait_until(lambda: not any(map(is_running, pids)), 60, f"the processes of {task} to go")

    def events(self, event):
        rows = self._rows("task_id, event, extra", "log")
        return [(task, extra) for task, name, extra in rows if name == event]
