"""The job link that the API server works out from a task's `job_id`, so that the task need not store one.

Every task imports this module with the plugin, so it loads nothing of Airflow's until a link is asked for.
"""

import json
from typing import Any

from warmfleet.airflow.ui.urls import framed_path

# The operators that are mapped over many jobs. A subclass is not among them, and stores its link.
OPERATORS = {
    "PoolJobOperator": "warmfleet.airflow.operators.jobs",
    "OneOffJobOperator": "warmfleet.airflow.operators.jobs",
    "PoolFunctionOperator": "warmfleet.airflow.decorators.task",
}


class DerivedJobLink:
    """Replaces `JobLink` in the API server, where a plugin's link overrides an operator's link of the same name."""

    name = "Warmfleet job"
    xcom_key = "_link_JobLink"
    # Airflow compares only a class's name and module. Importing the real ones would slow down every process.
    operators = tuple(type(name, (), {"__module__": module}) for name, module in OPERATORS.items())

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        """Return the link that the task has stored, or else the link to its job on the default controller."""
        from sqlalchemy import select

        from warmfleet.airflow.compat import XComModel, create_session

        # For a mapped task, Airflow also accepts a class whose name is only a part of one of ours.
        if operator.task_type not in OPERATORS:
            return ""
        task = [getattr(XComModel, key) == getattr(ti_key, key) for key in ("dag_id", "run_id", "task_id", "map_index")]
        query = select(XComModel.key, XComModel.value).where(XComModel.key.in_((self.xcom_key, "job_id")), *task)
        with create_session(scoped=False) as session:
            found = {key: _unquoted(value) for key, value in session.execute(query)}
        job_id = found.get("job_id", "")
        return found.get(self.xcom_key) or (framed_path(f"/jobs/{job_id}", None) if job_id.isdigit() else "")


def _unquoted(value: object) -> str:
    """Return an XCom's value as text. Like Airflow's own links, this accepts a string that was stored as JSON text."""
    return str(json.loads(value) if isinstance(value, str) and value.startswith('"') else value)
