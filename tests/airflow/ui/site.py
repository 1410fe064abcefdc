"""A second API server, on a copy of the shared Airflow's database, so that its users and connections are ours alone.

It lives under a path, as an Airflow behind a proxy may.
"""

import contextlib
import json
import sqlite3
import uuid

import requests

from scripts.local_airflow import LocalAirflow
from tests.support.airflow import PATIENCE, ROOT
from tests.support.waiting import wait_until
from warmfleet.model.identity import Owner

USERS = {"admin": "admin"} | dict.fromkeys(("viewer", "author", "pauser", "auditor", "onlooker"), "viewer")
DEPLOYMENT = "this-airflow"
POOL = {"pool": {"workers": 1}}
EMPTY_POOL = {"pool": {"workers": 0}}


def owner(dag_id="page_links", deployment=DEPLOYMENT):
    return Owner(deployment=deployment, dag_id=dag_id, run_id=f"manual__{uuid.uuid4().hex}+00:00")


class Site(LocalAirflow):
    def __init__(self, folder, controller):
        (folder / "passwords.json").write_text(json.dumps({user: uuid.uuid4().hex for user in USERS}))
        options = {
            "core.auth_manager": "tests.airflow.ui.permissions.SingleDagAuthManager",
            "core.multi_team": True,
            "core.simple_auth_manager_users": ",".join(f"{user}:{role}" for user, role in USERS.items()),
            # Tests move the DAGs into a team and out again.
            "core.team_name_cache_ttl": 0,
            "core.test_connection": "Enabled",
            "warmfleet.deployment": DEPLOYMENT,
        }
        self.embedded_home = folder / "embedded"
        env = {"PYTHONPATH": str(ROOT), "WARMFLEET_HOME": str(self.embedded_home)}
        # It counts only while a test has made this team.
        env["AIRFLOW_CONN__SEARCH___WARMFLEET_DEFAULT"] = json.dumps(
            {"conn_type": "warmfleet", "host": controller.url, "password": controller.token}
        )
        super().__init__(folder, folder / "dags", options=options, env=env)
        self.url += "/airflow"
        self.env["AIRFLOW__API__BASE_URL"] = self.url

    @contextlib.contextmanager
    def running(self, airflow):
        parsed = "select dag_id from dag where dag_id = 'page_other'"
        wait_until(lambda: airflow.query(parsed), PATIENCE, "the page's DAGs to be parsed")
        with (
            contextlib.closing(sqlite3.connect(airflow.home / "airflow.db", timeout=60)) as source,
            contextlib.closing(sqlite3.connect(self.home / "airflow.db")) as copy,
        ):
            source.backup(copy)
            copy.executescript("delete from connection; delete from variable; delete from log")
        self.launch("api-server")
        try:
            self.wait_healthy(PATIENCE)
            yield self
        finally:
            self.stop()

    def execute(self, script):
        with contextlib.closing(sqlite3.connect(self.home / "airflow.db", timeout=60)) as database:
            database.executescript(script)

    def _healthy(self):
        with contextlib.suppress(requests.RequestException):
            return self.anonymous("GET", "/api/v2/version").ok

    def anonymous(self, method, path, **options):
        return self._send(method, path, allow_redirects=False, **options)

    def connect(self, conn_id, url, token, conn_type="warmfleet", **extra):
        body = {"connection_id": conn_id, "conn_type": conn_type, "host": url, "password": token}
        self.api("POST", "/connections", json={**body, "extra": json.dumps(extra)})

    def disconnect_all(self):
        for connection in self.api("GET", "/connections")["connections"]:
            self.api("DELETE", f"/connections/{connection['connection_id']}")

    def call(self, method, path, user="admin", json=None, headers=None, **query):
        return self.request(method, f"/warmfleet/api/{path}", user, json=json, headers=headers or {}, params=query)

    def get(self, path, user="admin", **query):
        answer = self.call("GET", path, user, **query)
        assert answer.ok, answer.text
        return answer.json()

    def fleet_names(self, user="admin", **query):
        return [fleet["name"] for fleet in self.get("fleets", user, **query)["fleets"]]

    def job_ids(self, user="admin", **query):
        return [job["id"] for job in self.get("jobs", user, **query)["jobs"]]
