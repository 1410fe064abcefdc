"""Identifies a caller precisely enough to tell a repeat from new work, and a late message from a current one."""

import hashlib
import json
from typing import Annotated

from pydantic import Field

from warmfleet.model.base import Count, Frozen, Label

# This is Airflow's own limit. Two longer ids might not fit together in an index of PostgreSQL.
AirflowId = Annotated[Label, Field(max_length=250)]


class Owner(Frozen):
    """The DAG run that owns a fleet or job.

    `generation` rises whenever the run starts afresh, as when a finished run is cleared.
    """

    deployment: Label
    dag_id: AirflowId
    run_id: AirflowId
    generation: Count = 0

    @property
    def key(self) -> str:
        """A fixed-length id of the run, which is the same in all of its generations."""
        return hashlib.sha256(json.dumps([self.deployment, self.dag_id, self.run_id]).encode()).hexdigest()[:32]

    def __str__(self) -> str:
        return f"run {self.run_id!r} of DAG {self.dag_id!r}"


class Work(Frozen):
    """A task instance within its DAG run. Every try raises `try_number`; a clear also changes `generation`."""

    task_id: Label
    map_index: int = Field(default=-1, ge=-1, le=2**31 - 1)
    generation: Count = 0
    try_number: Count = 1
