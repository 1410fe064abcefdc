"""The position in a job's log is kept in Airflow's database, whatever the XCom backend."""

import asyncio
import dataclasses
from types import SimpleNamespace

import pytest
from airflow.sdk import BaseXCom
from airflow.sdk.execution_time import task_runner, xcom
from airflow.sdk.execution_time.comms import DeleteXCom, SetXCom, XComResult

from warmfleet.airflow.logs.checkpoint import XCOM_KEY, LogCheckpoint
from warmfleet.airflow.logs.job_log import LogPosition

TASK = SimpleNamespace(dag_id="d", run_id="r", task_id="t", map_index=-1, try_number=1)
START, LATER = LogPosition(), LogPosition(offset=2**20, copied=2**20)


class Supervisor:
    """Answers a task's requests for XComs, from `rows`."""

    def __init__(self):
        self.rows = {}

    def send(self, msg):
        if isinstance(msg, SetXCom):
            self.rows[msg.key] = msg.value
        elif isinstance(msg, DeleteXCom):
            del self.rows[msg.key]
        return XComResult(key=msg.key, value=self.rows.get(msg.key))

    async def asend(self, msg):
        return self.send(msg)


@pytest.fixture
def rows(monkeypatch):
    supervisor = Supervisor()
    monkeypatch.setattr(task_runner, "SUPERVISOR_COMMS", supervisor, raising=False)
    return supervisor.rows


def loaded(job_id=1):
    return asyncio.run(LogCheckpoint(TASK, job_id).load(START))


def test_a_custom_backend_never_sees_the_position(rows, monkeypatch):
    written = []

    class Custom(BaseXCom):
        @staticmethod
        def serialize_value(value, **_):
            written.append(value)
            return "s3://bucket/key"

    monkeypatch.setattr(xcom, "XCom", Custom)
    checkpoint = LogCheckpoint(TASK, job_id=1)
    checkpoint.create(START)
    asyncio.run(checkpoint.advance(LATER))

    assert (loaded(), loaded(job_id=2)) == (LATER, START)
    assert isinstance(rows[XCOM_KEY], str)
    checkpoint.remove()
    assert (rows, written) == ({}, [])


@pytest.mark.parametrize(
    ("stored", "position"),
    [({"of": [1, 1], "position": dataclasses.asdict(LATER)}, LATER), ("s3://bucket/key", START)],
)
def test_what_release_0_1_0_stored(rows, stored, position):
    rows[XCOM_KEY] = stored
    assert loaded() == position


def test_a_position_that_cannot_be_loaded_fails_nothing():
    assert loaded() == START  # there is no supervisor to ask
