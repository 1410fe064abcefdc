"""What a worker is given of the scheduler's Airflow, so that a task behaves there as it would here."""

import fnmatch
import json
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from airflow.sdk import conf

from warmfleet.airflow import compat
from warmfleet.airflow.executor.local_variables import LocalVariables
from warmfleet.spec.redaction import passwords_in

# Options that stay with the scheduler: its keys, its paths, and what only Airflow's own services read.
_KEPT_BACK = (
    *("api.*", "api_auth.*", "database.*", "execution_api.*", "fab.*", "keycloak_auth_manager.*", "webserver.*"),
    *("celery*", "edge.*", "*_executor.*", "kerberos.*", "scheduler.*", "secrets.*", "triggerer.*"),
    *("core.*auth_manager*", "core.fernet_key*", "core.sql_alchemy_*", "core.dags_folder", "core.plugins_folder"),
    *("dag_processor.dag_bundle_*", "logging.base_log_folder", "logging.dag_processor_*"),
    *("core.internal_api_*", "warmfleet.allow_embedded", "warmfleet.executor_*"),
    *("*=*.*", "*._*"),  # a team's options, from airflow.cfg and from AIRFLOW__TEAM___SECTION__OPTION
)
# A task builds its links from the first, and a deferrable operator reads the second.
_SENT_ANYWAY = ("api.base_url", "triggerer.queues_enabled")
_SECRET_WORDS = ("password", "secret", "token", "key", "kwargs", "dsn")


def worker_variables(local: LocalVariables | None) -> tuple[dict[str, str], dict[str, str]]:
    """Return the `envs` and the `secrets` of every workload.

    :param local: given if the controller is the embedded one, whose local workers are on this machine
    """
    envs: dict[str, str] = {}
    secrets: dict[str, str] = {}
    core: Any = compat.conf
    for section, options in core.as_dict(display_sensitive=True).items():
        for option, value in options.items():
            if _is_sent(f"{section}.{option}") and value != core.get_default_value(section, option):
                sensitive = (section, option) in core.sensitive_config_values or _looks_secret(option, str(value))
                name = f"AIRFLOW__{section.replace('.', '_')}__{option}".upper()
                (secrets if sensitive else envs)[name] = str(value)
    scheduler = {
        "airflow_version": metadata.version("apache-airflow-core"),
        "python": sys.executable,
        **(local.describe() if local else {}),
    }
    envs |= {
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": compat.get_execution_api_server_url(),
        "AIRFLOW__WARMFLEET__ALLOW_EMBEDDED": "False",
        "WARMFLEET_SCHEDULER": json.dumps(scheduler),
    }
    return envs, secrets


def worker_files() -> dict[str, Path]:
    """Return the plugins folder and the modules in the config folder, by their paths on a worker."""
    # Only modules are taken from the config folder, since airflow.cfg and its keys are often kept there too.
    modules = sorted(Path(compat.AIRFLOW_HOME, "config").glob("*.py"))
    files = {f"config/{path.name}": path for path in modules if path.name != "webserver_config.py"}
    plugins = Path(str(conf.get("core", "plugins_folder")))
    return {**files, "plugins": plugins} if plugins.is_dir() else files


def _is_sent(option: str) -> bool:
    return option in _SENT_ANYWAY or not any(fnmatch.fnmatchcase(option, pattern) for pattern in _KEPT_BACK)


def _looks_secret(option: str, value: str) -> bool:
    # A secret is masked wherever a log has it, which a flag's value must not be.
    return bool(passwords_in(value)) or (option.endswith(_SECRET_WORDS) and value.lower() not in ("true", "false"))
