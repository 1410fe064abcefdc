"""Gives the scheduler's environment variables to the tasks that run in its Python, as the local executor does.

They may hold credentials that must stay on this machine. So a job names only a private file in the embedded
controller's state folder, which a worker on another machine cannot read.
"""

import hashlib
import json
import os
import time

from warmfleet.airflow import compat
from warmfleet.home import Home, write_private

# Airflow's options travel with the job, without its keys. The others describe the scheduler's own process.
_KEPT_BACK_PREFIXES = ("AIRFLOW__", "_AIRFLOW", "WARMFLEET_")
_KEPT_BACK_NAMES = ("PWD", "OLDPWD")


class LocalVariables:
    """The file of this scheduler's variables."""

    def __init__(self) -> None:
        self._home = Home.locate()
        # Several Airflows may share the state folder.
        airflow = hashlib.sha256(os.fsencode(compat.AIRFLOW_HOME)).hexdigest()[:12]
        self._path = self._home.path / f"scheduler-{airflow}.json"
        self._written_at = time.time()
        self._write()

    def describe(self) -> dict[str, object]:
        """Return what a worker must know. The time makes it start a new process for a restarted scheduler's tasks."""
        return {"state_folder": str(self._home.path), "variables_file": str(self._path), "written_at": self._written_at}

    def restore(self) -> None:
        """Write the file again if the state folder has been emptied."""
        if not self._path.exists():
            self._write()

    def _write(self) -> None:
        variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_KEPT_BACK_PREFIXES) and name not in _KEPT_BACK_NAMES
        }
        variables["AIRFLOW_HOME"] = os.path.abspath(compat.AIRFLOW_HOME)
        for name in filter(variables.get, ("PYTHONPATH", "AIRFLOW_CONFIG")):
            # A worker runs in another folder than the scheduler.
            paths = map(os.path.expanduser, variables[name].split(os.pathsep))
            variables[name] = os.pathsep.join(map(os.path.abspath, paths))
        self._home.create()
        write_private(self._path, json.dumps(variables))
