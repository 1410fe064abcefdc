"""Remote logging to a folder, for the DAG `remote_log` only."""

import copy
from pathlib import Path

from airflow.config_templates.airflow_local_settings import DEFAULT_LOGGING_CONFIG
from airflow.configuration import conf

LOGGING_CONFIG = copy.deepcopy(DEFAULT_LOGGING_CONFIG)


class FolderLogs:
    processors = ()

    def upload(self, path, ti=None):
        if "dag_id=remote_log/" in str(path):
            self._stored(path).parent.mkdir(parents=True, exist_ok=True)
            self._stored(path).write_bytes(Path(conf.get("logging", "base_log_folder"), path).read_bytes())

    def read(self, relative_path, ti):
        stored = self._stored(relative_path)
        return (["the remote store"], [stored.read_text()]) if stored.exists() else ([], None)

    def _stored(self, path):
        return Path(conf.get("logging", "remote_base_log_folder"), path)


REMOTE_TASK_LOG = FolderLogs()
