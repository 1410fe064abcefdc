"""How far a trigger has copied a job's log, kept in an XCom so that the next triggerer goes on from there."""

import asyncio
import dataclasses
import logging
import time
from typing import Any

from warmfleet.airflow.job_log import LogPosition
from warmfleet.model.limits import KIB

XCOM_KEY = "warmfleet_log_position"
# A restart repeats at most this much. Each save is a write to Airflow's database.
_SAVE_SECONDS = 20
_SAVE_BYTES = 128 * KIB
# Lines and XComs leave a trigger by different pipes, and a bookmark ahead of its lines would leave a gap.
_HEAD_START_SECONDS = 0.1

logger = logging.getLogger(__name__)


class Bookmark:
    """Failing to load or save costs only repeated lines, so neither fails the task."""

    def __init__(self, task_instance: Any, job_id: int) -> None:
        self._task = task_instance
        self._job_id = job_id
        self._saved = LogPosition()
        self._due: float | None = None

    @property
    def due_in(self) -> float | None:
        """The seconds until `move` wants to be called again."""
        return None if self._due is None else max(0.0, self._due - time.monotonic())

    async def load(self, start: LogPosition) -> LogPosition:
        self._saved = start
        if self._task is not None:
            try:
                value = await _xcom().aget_one(key=XCOM_KEY, **_address_of(self._task))
                if value and value["of"] == self._subject:
                    self._saved = max(start, LogPosition(**value["position"]))
            except Exception:
                logger.debug("Could not load the position in the job's log", exc_info=True)
        return self._saved

    async def move(self, position: LogPosition) -> None:
        if self._task is None or position == self._saved:
            return
        self._due = self._due or time.monotonic() + _SAVE_SECONDS
        if self.due_in and position.copied - self._saved.copied < _SAVE_BYTES:
            return
        self._saved, self._due = position, None
        await asyncio.sleep(_HEAD_START_SECONDS)
        try:
            await _xcom().aset(XCOM_KEY, self._value(position), **_address_of(self._task))
        except Exception:
            logger.debug("Could not save the position in the job's log", exc_info=True)

    def place(self, position: LogPosition) -> None:
        """Before deferring, for a triggerer logs an error for each XCom that it does not find."""
        try:
            _xcom().set(XCOM_KEY, self._value(position), **_address_of(self._task))
        except Exception:
            logger.debug("Could not save the position in the job's log", exc_info=True)

    def _value(self, position: LogPosition) -> dict[str, Any]:
        return {"of": self._subject, "position": dataclasses.asdict(position)}

    @property
    def _subject(self) -> list[int]:
        return [self._job_id, self._task.try_number]


def remove_bookmark(task_instance: Any) -> None:
    try:
        _xcom().delete(XCOM_KEY, **_address_of(task_instance))
    except Exception:
        logger.debug("Could not remove the position in the job's log", exc_info=True)


def _address_of(task: Any) -> dict[str, Any]:
    map_index = -1 if task.map_index is None else task.map_index
    return {"dag_id": task.dag_id, "run_id": task.run_id, "task_id": task.task_id, "map_index": map_index}


def _xcom() -> Any:
    from airflow.sdk.execution_time.xcom import XCom

    return XCom
