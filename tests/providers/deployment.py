"""An Airflow as companies run it: FAB's users and roles, DAGs from git, two schedulers, and a path in its address."""

import json
import shutil
import subprocess
from pathlib import Path

from tests.support.airflow import PATIENCE, Airflow
from tests.support.providers import ENVIRONMENT
from tests.support.waiting import wait_until

PASSWORD = "of-the-tests"
_PAGES = ("Website", "Plugins", "My Profile")


class CompanyAirflow(Airflow):
    python = str(ENVIRONMENT / "bin/python")

    def __init__(self, folder, postgres_url):
        self.repository = folder / "repository"
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(__file__).with_name("repository"), self.repository, ignore=ignored)
        self._git("init", "--initial-branch=main")
        self.commit_version(1)
        (folder / "dags").mkdir()
        bundle = {
            "name": "git",
            "classpath": "airflow.providers.git.bundles.git.GitDagBundle",
            "kwargs": {"repo_url": str(self.repository), "tracking_ref": "main", "refresh_interval": 5},
        }
        options = {
            "core.auth_manager": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
            "dag_processor.dag_bundle_config_list": json.dumps([bundle]),
            "dag_processor.dag_bundle_storage_path": folder / "bundles",
            "dag_processor.min_file_process_interval": 10,
            "warmfleet.sweep_seconds": 5,
        }
        super().__init__(folder, (), options, postgres_url=postgres_url)
        self.commands = {**self.commands, "second": self.commands["scheduler"]}

    def start(self, timeout):
        super().start(timeout)
        who = ["--username", "admin", "--firstname", "-", "--lastname", "-", "--email", "admin@example.com"]
        created = self.cli("users", "create", *who, "--password", PASSWORD, "--role", "Admin")
        assert created.returncode == 0, created.stderr
        sql = "select id from job where job_type = 'SchedulerJob' and state = 'running'"
        wait_until(lambda: len(self.query(sql)) == 2, PATIENCE, "both schedulers to run")

    def password(self, user="admin"):
        return PASSWORD

    def add_user(self, name, **resources):
        """Add a user with a role of their own. Each argument names an action, and the resources that it covers."""
        resources["can_read"] = (*_PAGES, *resources["can_read"])
        pairs = [(action, resource) for action, names in resources.items() for resource in names]
        actions = [{"action": {"name": action}, "resource": {"name": resource}} for action, resource in pairs]
        user = {"username": name, "first_name": "-", "last_name": "-", "email": f"{name}@example.com"}
        for kind, body in {
            "roles": {"name": name, "actions": actions},
            "users": {**user, "password": PASSWORD, "roles": [{"name": name}]},
        }.items():
            answer = self.request("POST", f"/auth/fab/v1/{kind}", json=body)
            assert answer.ok, answer.text

    def commit_version(self, number):
        helpers = self.repository / "team_helpers.py"
        helpers.write_text(helpers.read_text().replace(f"VERSION = {number - 1}", f"VERSION = {number}"))
        (self.repository / "files/version.txt").write_text(str(number))
        self._git("add", ".")
        self._git("-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message", str(number))
        return self._git("rev-parse", "HEAD")

    def _git(self, *arguments):
        return subprocess.check_output(["git", *arguments], cwd=self.repository, text=True).strip()

    def _use_port(self, port):
        super()._use_port(port)
        self.url = self.env["AIRFLOW__API__BASE_URL"] = f"{self.url}/data/airflow"
