"""What Airflow's provider scan reads. Every Airflow process imports this, so it imports nothing heavy."""

from typing import Any

from warmfleet import __version__

# name: (type, default, description)
OPTIONS = {
    "deferrable": (
        "boolean",
        "True",
        "Whether operators and sensors defer while they wait, unless they say otherwise.",
    ),
    "allow_embedded": (
        "string",
        "auto",
        "Whether a task with no connection may start a controller on its own machine: True, False, or auto, "
        "which allows it only under the LocalExecutor.",
    ),
    "outage_seconds": ("float", "300", "How long to keep retrying a controller that is unreachable or failing."),
    "worker_wait_seconds": ("float", "5", "How long a task waits on its worker before it defers."),
    "min_deferral_seconds": (
        "string",
        "auto",
        "A trigger fires no sooner than this after it starts, since Airflow can fail a task that resumes at once. "
        "auto is [workers] min_heartbeat_interval and five seconds more.",
    ),
    "max_task_log_mb": ("float", "20", "How much of a job's output is copied into its task's log."),
    "sweep_seconds": ("float", "60", "How often the scheduler looks for what ended runs have left. 0 turns it off."),
    "deployment": (
        "string",
        "",
        "The name of this Airflow, among those that share a controller. "
        "If empty, the scheduler makes one and keeps it in the variable warmfleet_deployment.",
    ),
    "connections": (
        "string",
        "",
        "Comma-separated ids of Warmfleet connections that live in a secrets backend, which cannot be listed. "
        "The sweep and the page cover these too.",
    ),
}

_CONNECTION_TYPE = {
    "connection-type": "warmfleet",
    "hook-class-name": "warmfleet.airflow.hook.WarmfleetHook",
    "hook-name": "Warmfleet",
    "ui-field-behaviour": {
        "hidden-fields": ["schema", "login"],
        "relabeling": {"host": "Controller URL", "password": "Token"},
        "placeholders": {"host": "https://warmfleet.example.com", "password": "The controller's bearer token"},
    },
    "conn-fields": {
        "ca_file": {
            "label": "CA file",
            "description": "The path of the certificate authority that signed the controller's certificate",
            "schema": {"type": ["string", "null"]},
        },
        "outage_seconds": {
            "label": "Seconds to ride out an outage",
            "description": "Overrides [warmfleet] outage_seconds",
            "schema": {"type": ["number", "null"]},
        },
    },
}


def get_provider_info() -> dict[str, Any]:
    options = {
        name: {"type": kind, "default": default, "description": text, "version_added": "0.1.0", "example": None}
        for name, (kind, default, text) in OPTIONS.items()
    }
    return {
        "package-name": "airflow-provider-warmfleet",
        "name": "Warmfleet",
        "description": "Pools of warm workers, HTTP services and a fast job scheduler.",
        "versions": [__version__],
        "connection-types": [_CONNECTION_TYPE],
        "config": {"warmfleet": {"description": "Options of the Warmfleet provider.", "options": options}},
        "task-decorators": [{"name": "warmfleet", "class-name": "warmfleet.airflow.decorators.task.warmfleet_task"}],
        "extra-links": ["warmfleet.airflow.ui.links.JobLink", "warmfleet.airflow.ui.links.FleetLink"],
        "cli": ["warmfleet.airflow.command.commands"],
    }
