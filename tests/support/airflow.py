"""One real Airflow and one controller, shared by every test that carries `xdist_group("airflow")`.

Its DAG folder holds the examples in dags/ and every file in tests/airflow/dags/. The connection `warmfleet_default`
reaches `airflow.controller`. Runs of several tests overlap, so a test looks only at what its own run owns.
"""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path
from urllib.parse import unquote

import psutil
import psycopg

from scripts.local_airflow import LocalAirflow
from tests.support.controller import Controller
from tests.support.processes import processes_under
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
DAG_FOLDERS = (ROOT / "dags", ROOT / "tests/airflow/dags")
PATIENCE = 400
QUICK_OPTIONS = {
    "core.executor": "LocalExecutor,warm:warmfleet.airflow.WarmfleetExecutor",
    "core.test_connection": "Enabled",
    "dag_processor.min_file_process_interval": 3600,
    "dag_processor.refresh_interval": 3600,
    "triggerer.triggerer_health_check_threshold": 15,
    "scheduler.scheduler_idle_sleep_time": 0.5,
    "warmfleet.sweep_seconds": 3600,
    "warmfleet.worker_wait_seconds": 2,
    "workers.min_heartbeat_interval": 1,
}


class Airflow(LocalAirflow):
    """`dags` are the folders whose contents make up the DAG folder; `options` are as for `LocalAirflow`.

    Its database is SQLite, unless `postgres_url` names an empty one in PostgreSQL.
    """

    def __init__(self, folder, dags=DAG_FOLDERS, options=None, env=None, postgres_url=None):
        for source in dags:
            shutil.copytree(source, folder / "dags", dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
        self.folder, self.postgres_url = folder, postgres_url
        self.controller = Controller(folder / "controller", max_running_jobs=500)
        env = {"WARMFLEET_HOME": str(folder / "embedded"), **(env or {})}
        options = {**QUICK_OPTIONS, **(options or {})}
        if postgres_url:
            url = postgres_url.replace("postgresql:", "postgresql+psycopg:")
            options |= {"database.sql_alchemy_conn": url, "database.sql_alchemy_conn_async": url}
        super().__init__(folder / "airflow", folder / "dags", options=options, env=env)

    @contextlib.contextmanager
    def running(self):
        try:
            self.controller.start()
            self.start(timeout=PATIENCE)
            self.add_connection("warmfleet_default", self.controller.url, self.controller.token)
            with self.controller.client() as self.client:
                yield self
        finally:
            self.stop()
            for process in processes_under(self.home):
                with contextlib.suppress(psutil.Error):
                    process.kill()
            self.controller.close()

    def add_connection(self, conn_id, url, token, **extra):
        body = {"connection_id": conn_id, "conn_type": "warmfleet", "host": url, "password": token}
        self.api("POST", "/connections", json={**body, "extra": json.dumps(extra)})

    def unpause(self, dag_id):
        def parsed():
            assert self.query("select stacktrace from import_error") == []
            return self.query("select 1 from serialized_dag where dag_id = ?", dag_id)

        wait_until(parsed, PATIENCE, f"{dag_id} to appear")
        self.api("PATCH", f"/dags/{dag_id}", json={"is_paused": False})

    def run(self, dag_id, **conf):
        """Start a run, and return at once."""
        return Run(self, dag_id, self.trigger(dag_id, conf, timeout=PATIENCE))

    @contextlib.contextmanager
    def no_writer(self):
        with contextlib.closing(sqlite3.connect(self.home / "airflow.db", timeout=60)) as database:
            database.execute("begin immediate")
            yield

    def query(self, sql, *values):
        """Read Airflow's database, which is far cheaper to poll than its API."""
        self.check()
        if self.postgres_url:
            with psycopg.connect(self.postgres_url) as database:
                return database.execute(sql.replace("?", "%s"), values).fetchall()
        with contextlib.closing(sqlite3.connect(self.home / "airflow.db", timeout=60)) as database:
            return database.execute(sql, values).fetchall()


class Run:
    def __init__(self, airflow, dag_id, path):
        self.airflow, self.dag_id, self.path = airflow, dag_id, path
        self.run_id = unquote(path.rpartition("/")[2])

    def _rows(self, columns, table):
        sql = f"select {columns} from {table} where dag_id = ? and run_id = ?"
        return self.airflow.query(sql, self.dag_id, self.run_id)

    @property
    def state(self):
        return self._rows("state", "dag_run")[0][0]

    @property
    def states(self):
        """By task id, or `task[index]` for a mapped task."""
        return {
            _label(task, index): state
            for task, index, state in self._rows("task_id, map_index, state", "task_instance")
        }

    @property
    def tries(self):
        rows = self._rows("task_id, map_index, try_number", "task_instance")
        return {_label(task, index): number for task, index, number in rows}

    def wait(self, expected="success"):
        wait_until(lambda: self.state in ("success", "failed"), PATIENCE, f"the run of {self.dag_id} to end")
        assert self.state == expected, self.describe()
        return self

    def wait_for(self, task, *states):
        """Wait until the task is in one of these states, and fail at once if it has ended in another."""
        ends = ("success", "failed", "skipped", "upstream_failed", *states)
        state = wait_until(lambda: (now := self.states.get(task)) in ends and now, PATIENCE, f"{task} to be {states}")
        assert state in states, self.describe()

    def describe(self):
        failed = [label.rstrip("]").split("[") for label, state in self.states.items() if state == "failed"]
        return "\n".join([str(self.states), *(self.log(task, *map(int, index))[-4000:] for task, *index in failed)])

    def xcoms(self, task_id, map_index=-1):
        rows = self._rows("task_id, map_index, key, value", "xcom")
        found = {key: value for task, index, key, value in rows if (task, index) == (task_id, map_index)}
        return {key: json.loads(value) if isinstance(value, str) else value for key, value in found.items()}

    def xcom(self, task_id, key="return_value", map_index=-1):
        return self.xcoms(task_id, map_index).get(key)

    def records(self, task_id, map_index=-1, attempt="*"):
        """The log records of the task and of its triggers, merged by time as Airflow's UI does."""
        folder = self.airflow.home / f"logs/dag_id={self.dag_id}/run_id={self.run_id}/task_id={task_id}"
        if map_index >= 0:
            folder /= f"map_index={map_index}"
        records = []
        for file in sorted(folder.glob(f"attempt={attempt}.log*")):
            records += [json.loads(line) for line in file.read_bytes().split(b"\n")[:-1]]
        return sorted(records, key=lambda record: record.get("timestamp", ""))

    def log(self, task_id, map_index=-1, attempt="*"):
        return "\n".join(
            "\n".join([str(record["event"]), *(f"{e['exc_type']}: {e['exc_value']}" for e in _errors(record))])
            for record in self.records(task_id, map_index, attempt)
        )

    def jobs(self, task_id=None):
        """The controller's jobs for this run, oldest first, as JSON."""
        query = {"dag_id": self.dag_id, "run_id": self.run_id, "task_id": task_id, "limit": 1000}
        return self.airflow.controller.request("GET", "/v1/jobs", params=query).json()["jobs"][::-1]

    def fleets(self):
        fleets = self.airflow.controller.request("GET", "/v1/fleets").json()
        return [fleet for fleet in fleets if (fleet["owner"] or {}).get("run_id") == self.run_id]

    def mark(self, state, task_id=None):
        """Mark the run, or one task of it."""
        if task_id is None:
            self.airflow.api("PATCH", self.path, json={"state": state})
        else:
            self.airflow.api("PATCH", f"{self.path}/taskInstances/{task_id}", json={"new_state": state})

    def clear(self, task_id, map_index=None, **options):
        task = task_id if map_index is None else [task_id, map_index]
        body = {"dry_run": False, "only_failed": False, "dag_run_id": self.run_id, "task_ids": [task], **options}
        self.airflow.api("POST", f"/dags/{self.dag_id}/clearTaskInstances", json=body)


def _label(task_id, map_index):
    return task_id if map_index < 0 else f"{task_id}[{map_index}]"


def _errors(record):
    return record.get("error_detail") or []
