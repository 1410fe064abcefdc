"""Describes the provider to Airflow. Every Airflow process imports this module, so it imports nothing heavy."""

from typing import Any, NamedTuple

from warmfleet.version import __version__

CONN_TYPE = "warmfleet"
DEFAULT_CONN_ID = "warmfleet_default"


class Option(NamedTuple):
    """An option of the `[warmfleet]` section, as Airflow's configuration reference lists it."""

    type: str
    default: str
    description: str
    version_added: str = "0.1.0"


OPTIONS = {
    "deferrable": Option(
        "boolean",
        "True",
        "Whether operators and sensors defer while they wait, unless they say otherwise.",
    ),
    "in_process": Option(
        "boolean",
        "False",
        "Whether jobs run in their task's own process, with no controller. This is for tests that call dag.test().",
        "0.2.0",
    ),
    "allow_embedded": Option(
        "string",
        "auto",
        "Whether a task with no connection may start a controller on its own machine: True, False, or auto, "
        "which allows it only under the local and the Warmfleet executor, and never in a pod of the "
        "Kubernetes executor.",
    ),
    "outage_seconds": Option("float", "300", "How long to keep retrying a controller that is unreachable or failing."),
    "worker_wait_seconds": Option("float", "5", "How long a task waits on its worker before it defers."),
    "min_deferral_seconds": Option(
        "string",
        "auto",
        "A trigger fires no sooner than this after it starts, since Airflow can fail a task that resumes at once. "
        "auto is [workers] min_heartbeat_interval and five seconds more.",
    ),
    "max_task_log_mb": Option("float", "20", "How much of a job's output is copied into its task's log."),
    "sweep_seconds": Option(
        "float",
        "60",
        "How often the scheduler removes what ended runs have left, and keeps the fleets of live runs alive. "
        "0 turns it off.",
    ),
    "deployment": Option(
        "string",
        "",
        "The name of this Airflow, among those that share a controller. "
        "If empty, the scheduler makes one and keeps it in the variable warmfleet_deployment.",
    ),
    "executor_pools": Option(
        "string",
        "",
        "A folder of pool specs for the Warmfleet executor. QUEUE.yaml is applied as the pool of that queue, and again "
        "whenever it changes. A relative path starts at Airflow's home.",
        "0.2.0",
    ),
    "executor_conn_id": Option(
        "string",
        "",
        "The connection to the controller that runs the Warmfleet executor's tasks. If empty, it is found as for an "
        "operator with no conn_id.",
        "0.2.0",
    ),
    "connections": Option(
        "string",
        "",
        "Comma-separated ids of Warmfleet connections that live in a secrets backend, which cannot be listed. "
        "The sweep and the page cover these too.",
    ),
}

_CONNECTION_TYPE = {
    "connection-type": CONN_TYPE,
    "hook-class-name": "warmfleet.airflow.hook.WarmfleetHook",
    "hook-name": "Warmfleet",
    "ui-field-behaviour": {
        "hidden-fields": ["schema", "login"],
        # For an empty port, Airflow's Test button sends 0, which Airflow then refuses before it calls the hook.
        "relabeling": {"host": "Controller URL", "port": "Port (Test needs it)", "password": "Token"},
        "placeholders": {
            "host": "https://warmfleet.example.com",
            "port": "7400 by default; 443 behind an HTTPS proxy",
            "password": "The controller's bearer token",
        },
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
    """Return the provider's connection type, options, decorator, links and command, for Airflow's provider scan."""
    options = {name: {**each._asdict(), "example": None} for name, each in OPTIONS.items()}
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
