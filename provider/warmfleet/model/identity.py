"""Who is asking, precisely enough to tell a repeat from new work and a late message from a current one."""

import hashlib
import json
from typing import Annotated

from pydantic import Field

from warmfleet.model.base import Count, Frozen, Label

# Airflow's own limit. Two longer ones might not fit in an index of PostgreSQL.
AirflowId = Annotated[Label, Field(max_length=250)]


class Owner(Frozen):
    """A DAG run. `generation` rises whenever the run starts afresh, as after a clear of a finished run."""

    deployment: Label
    dag_id: AirflowId
    run_id: AirflowId
    generation: Count = 0

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps([self.deployment, self.dag_id, self.run_id]).encode()).hexdigest()[:32]

    def __str__(self) -> str:
        return f"run {self.run_id!r} of DAG {self.dag_id!r}"


class Work(Frozen):
    """A task instance within its owner. Every try raises `try_number`; a clear also changes `generation`."""

    task_id: Label
    map_index: int = Field(default=-1, ge=-1, le=2**31 - 1)
    generation: Count = 0
    try_number: Count = 1
