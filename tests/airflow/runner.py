"""Run one operator in this process as Airflow would: render, execute, and after a deferral, trigger and resume.

It is for an operator's own behaviour against a real controller. What depends on Airflow is tested under a real one.
"""

import asyncio
import copy
import json
import uuid
from datetime import datetime, timezone
from importlib import import_module
from types import SimpleNamespace

from airflow.sdk.bases.operator import ExecutorSafeguard
from airflow.sdk.exceptions import TaskDeferred
from airflow.sdk.serde import deserialize, serialize

WORD_SERVICE = {
    "run": 'echo "$WORD" > word; exec python3 -m http.server --bind 127.0.0.1 "$WARMFLEET_PORT"',
    "envs": {"WORD": "one"},
    "service": {"ports": 8080, "readiness_probe": "/word"},
}


class Runner:
    """One DAG run."""

    def __init__(self):
        self.dag_run = SimpleNamespace(dag_id="d", run_id=uuid.uuid4().hex, start_date=datetime.now(timezone.utc))
        self.xcoms = {}
        self.triggers = []

    def __call__(self, operator, try_number=1, max_tries=0, deferred=None, **values):
        """`deferred` is called just before the trigger starts. Other values go into the template context."""
        pushed = self.xcoms[operator.task_id] = {}
        instance = SimpleNamespace(
            task_id=operator.task_id,
            map_index=-1,
            try_number=try_number,
            max_tries=max_tries,
            xcom_push=lambda key, value: pushed.update({key: through_xcom(value)}),
            xcom_pull=lambda task_ids, key, default=None, **_: self.xcoms.get(task_ids, {}).get(key, default),
            get_first_reschedule_date=lambda context: None,
        )
        context = {"ti": instance, "dag_run": self.dag_run, **values}
        try:
            value = _fresh(operator, context).execute(context)
        except TaskDeferred as deferral:
            path, arguments = json.loads(json.dumps(deferral.trigger.serialize()))
            self.triggers.append(arguments)
            module, _, name = path.rpartition(".")
            if deferred:
                deferred()
            event = asyncio.run(first_event(getattr(import_module(module), name)(**arguments)))
            value = _fresh(operator, context).resume_execution(deferral.method_name, {"event": event}, context)
        instance.xcom_push("return_value", value)
        return pushed["return_value"]


def through_xcom(value):
    """Return a value as the next task would pull it."""
    return deserialize(json.loads(json.dumps(serialize(value), allow_nan=False)))


async def first_event(trigger):
    (event,) = [event async for event in trigger.run()]
    return json.loads(json.dumps(event.payload))


def _fresh(operator, context):
    task = copy.copy(operator).prepare_for_execution()
    task.render_template_fields(context)
    context["ti"].task = task
    ExecutorSafeguard.tracker.set(task)
    return task
