import asyncio

import pytest
from airflow.sdk.exceptions import AirflowRuntimeError, ErrorType
from airflow.sdk.execution_time import task_runner
from airflow.sdk.execution_time.comms import ErrorResponse

from warmfleet.airflow.deployment.lookups import afind_connection, find_connection, find_variable
from warmfleet.model.errors import UnavailableError

lookups = pytest.mark.parametrize(
    "find", [find_connection, find_variable, lambda name: asyncio.run(afind_connection(name))]
)


class Supervisor:
    def __init__(self, error):
        self.answer = ErrorResponse(error=error)

    def send(self, msg):
        if self.answer.error is ErrorType.API_SERVER_ERROR:
            raise AirflowRuntimeError(self.answer)
        return self.answer

    async def asend(self, msg):
        return self.send(msg)


@lookups
def test_a_failed_lookup_is_not_taken_for_a_missing_value(monkeypatch, find):
    monkeypatch.setattr(task_runner, "SUPERVISOR_COMMS", Supervisor(ErrorType.API_SERVER_ERROR), raising=False)
    with pytest.raises(UnavailableError, match="'prod'"):
        find("prod")


@lookups
def test_a_missing_value(monkeypatch, find):
    error = ErrorType.VARIABLE_NOT_FOUND if find is find_variable else ErrorType.CONNECTION_NOT_FOUND
    monkeypatch.setattr(task_runner, "SUPERVISOR_COMMS", Supervisor(error), raising=False)
    assert find("prod") is None
