"""Keeps in an XCom how far a trigger has copied a job's log, so that a restarted trigger goes on from there.

A failure to load or save the position costs only some repeated lines, so it never fails the task.

The position goes straight to Airflow's database. A custom XCom backend would write it from the triggerer's event loop,
which blocks every trigger, and could leave a file behind for each save.
"""

import asyncio
import contextlib
import dataclasses
import json
import logging
import time
from collections.abc import Iterator
from typing import Any

from airflow.sdk import BaseXCom

from warmfleet.airflow.logs.job_log import LogPosition
from warmfleet.model.limits import KIB

XCOM_KEY = "warmfleet_log_position"
# A restart repeats at most this much. Each save is a write to Airflow's database.
_SAVE_SECONDS = 20
_SAVE_BYTES = 128 * KIB
# Lines and XComs leave a trigger by different pipes. A position that arrived before its lines could leave a gap.
_HEAD_START_SECONDS = 0.1

logger = logging.getLogger(__name__)


class LogCheckpoint:
    """The saved position in one job's log, for one try of a task. Without a task instance, nothing is saved."""

    def __init__(self, task_instance: Any, job_id: int) -> None:
        self._task = task_instance
        self._job_id = job_id
        self._saved = LogPosition()
        self._due: float | None = None

    @property
    def due_in(self) -> float | None:
        """The seconds until `advance` should be called again, or None if the latest position has been saved."""
        return None if self._due is None else max(0.0, self._due - time.monotonic())

    def create(self, position: LogPosition) -> None:
        """Save the first position before the task defers, as a triggerer logs an error for an XCom that it misses."""
        with _best_effort("save"):
            BaseXCom.set(XCOM_KEY, self._value(position), **self._address)

    async def load(self, start: LogPosition) -> LogPosition:
        """Return the saved position if it lies beyond `start`, and otherwise `start`."""
        self._saved = start
        if self._task is not None:
            with _best_effort("load"):
                stored = await BaseXCom.aget_one(key=XCOM_KEY, **self._address)
                value = json.loads(stored) if isinstance(stored, str) else stored  # release 0.1.0 stored a dict
                if value and value["of"] == self._job_and_try:
                    self._saved = max(start, LogPosition(**value["position"]))
        return self._saved

    async def advance(self, position: LogPosition) -> None:
        """Save the position, if enough time has passed or enough has been copied since the last save."""
        if self._task is None or position == self._saved:
            return
        self._due = self._due or time.monotonic() + _SAVE_SECONDS
        if self.due_in and position.copied - self._saved.copied < _SAVE_BYTES:
            return
        self._saved, self._due = position, None
        await asyncio.sleep(_HEAD_START_SECONDS)
        with _best_effort("save"):
            await BaseXCom.aset(XCOM_KEY, self._value(position), **self._address)

    def remove(self) -> None:
        with _best_effort("remove"):
            BaseXCom.delete(XCOM_KEY, **self._address)

    def _value(self, position: LogPosition) -> str:
        # Before a retry, Airflow has the custom backend purge every XCom. A backend expects text, as links are.
        return json.dumps({"of": self._job_and_try, "position": dataclasses.asdict(position)})

    @property
    def _job_and_try(self) -> list[int]:
        return [self._job_id, self._task.try_number]

    @property
    def _address(self) -> dict[str, Any]:
        task = self._task
        map_index = -1 if task.map_index is None else task.map_index
        return {"dag_id": task.dag_id, "run_id": task.run_id, "task_id": task.task_id, "map_index": map_index}


@contextlib.contextmanager
def _best_effort(action: str) -> Iterator[None]:
    """Ignore any failure of the block."""
    try:
        yield
    except Exception:
        logger.debug("Could not %s the position in the job's log", action, exc_info=True)
