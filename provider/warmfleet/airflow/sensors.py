"""Wait for a fleet or a job that another task, DAG or person has made."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Literal

from airflow.sdk import BaseSensorOperator, Context, PokeReturnValue
from airflow.sdk.exceptions import AirflowFailException, AirflowSensorTimeout

from warmfleet.airflow import job_handles
from warmfleet.airflow.batch_results import batch_summary
from warmfleet.airflow.failures import JobFailedError, without_useless_retries
from warmfleet.airflow.job_log import LogPosition
from warmfleet.airflow.operators.base import WarmfleetOperator
from warmfleet.airflow.operators.up import ServiceEndpoints, publish
from warmfleet.airflow.ui.links import FleetLink, JobLink
from warmfleet.airflow.waits import FleetWait, JobWait
from warmfleet.client import FleetHandle, describe_wait, is_ready, is_registered
from warmfleet.model.base import FleetKind
from warmfleet.model.errors import FleetFailedError, InvalidInputError, WaitTimeoutError
from warmfleet.model.statuses import JobStatus
from warmfleet.model.views import Job

_NOT_YET = PokeReturnValue(is_done=False)


@contextlib.contextmanager
def _as_sensor_errors() -> Iterator[None]:
    """These are the two that `soft_fail` turns into a skip, and neither is retried."""
    try:
        with without_useless_retries():
            yield
    except WaitTimeoutError as error:
        raise AirflowSensorTimeout(str(error)) from None
    except (FleetFailedError, JobFailedError) as error:
        raise AirflowFailException(str(error)) from None


class WarmfleetSensor(BaseSensorOperator, WarmfleetOperator):
    """It hears of a change at once, so `poke_interval` counts only with `mode="reschedule"`, which never defers."""

    def poke(self, context: Context) -> PokeReturnValue:
        with _as_sensor_errors():
            value = self.start(context)
        return _NOT_YET if value is _NOT_YET else PokeReturnValue(is_done=True, xcom_value=value)

    def resume_fleet(self, context: Context, event: dict[str, Any]) -> Any:
        with _as_sensor_errors():
            return super().resume_fleet(context, event)

    def resume_job(self, context: Context, event: dict[str, Any]) -> Any:
        with _as_sensor_errors():
            return super().resume_job(context, event)


class FleetSensor(WarmfleetSensor):
    """Returns the fleet's handle, and fails as soon as the fleet has failed.

    :param name: the fleet's name or handle
    """

    goal: ClassVar[Literal["registered", "ready"]] = "ready"
    kind: ClassVar[FleetKind | None] = None
    template_fields: Sequence[str] = ("name", *WarmfleetOperator.template_fields)
    operator_extra_links = (FleetLink(),)

    def __init__(self, *, name: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.name = name

    @property
    def handle(self) -> Any:
        return self.output

    def start(self, context: Context) -> Any:
        if not self.name:
            raise InvalidInputError("`name` is empty. Give the name or the handle of the fleet to wait for.")
        client, by_name = self.connect(self.name), isinstance(self.name, str)
        may_be_missing = by_name and self.goal == "registered"
        fleet = client.find(self.name) if may_be_missing else client.status(self.name, kind=self.kind)
        # A name stands for whichever version is wanted, even one that comes during the wait.
        target = self.name if fleet is None or not by_name else FleetHandle.of(fleet).to_json() | {"version": None}
        if fleet is not None:
            FleetLink().show(context, self.hook.conn_id, fleet.id)
        if self.reschedule:
            if fleet is None:
                return _NOT_YET
            self.write(describe_wait(fleet))
            if not (is_ready(fleet, target["version"]) if self.goal == "ready" else is_registered(fleet)):
                client.keepalive(fleets=[fleet])
                return _NOT_YET
        deadline = self.deadline(self.timeout)
        wait = FleetWait(conn_id=self.hook.conn_id, deadline=deadline, goal=self.goal, fleets=(target,))
        return self.wait_for_fleet(context, wait)

    def fleet_reached(self, context: Context, wait: FleetWait, fleet: FleetHandle | None) -> Any:
        target = wait.fleets[0]
        by_name = isinstance(target, str) or target.get("version") is None
        handle: Any = FleetHandle.of(fleet or {}).to_json() if by_name else target
        if isinstance(target, str):
            FleetLink().show(context, wait.conn_id, handle["id"])
        return publish(context, {**handle, "conn_id": wait.conn_id}, fleet)


class RegistrationSensor(FleetSensor):
    """Wait until a service or pool exists, and a service's endpoint listens."""

    goal = "registered"


class ServiceReadySensor(FleetSensor, ServiceEndpoints):
    """Wait until a service has its minimum of ready replicas. A missing one fails at once."""

    kind = "service"


class PoolReadySensor(FleetSensor):
    """Wait until a pool has its minimum of ready workers. A missing one fails at once."""

    kind = "pool"


class JobSensor(WarmfleetSensor):
    """Wait for a job, copy its log and return its result. Stopping the sensor leaves the job running.

    :param job_id: such as the `.job_id` of an operator with `wait_for_completion=False`
    """

    template_fields: Sequence[str] = ("job_id", *WarmfleetOperator.template_fields)
    operator_extra_links = (JobLink(),)
    reads_job_handles = True

    def __init__(self, *, job_id: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.job_id = job_handles.with_controller(job_id)

    def start(self, context: Context) -> Any:
        client = self.connect(self.job_id)
        job = client.job(job_handles.id_of(self.job_id))
        JobLink().note(context, self.hook.conn_id, job.id)
        if self.reschedule and not job.status.ended:
            self.write(describe_wait(job))
            client.keepalive(jobs=[job])
            return _NOT_YET
        wait = JobWait(
            conn_id=self.hook.conn_id,
            deadline=self.deadline(self.timeout),
            controller_id=job.controller_id,
            job_id=job.id,
            log=LogPosition(),
        )
        return self.wait_for_job(context, job, wait)

    def job_reached(self, context: Context, job: Job) -> Any:
        context["ti"].xcom_push(key="job_id", value=job.id)
        context["ti"].xcom_push(key="outputs", value=job.outputs)
        if job.status is not JobStatus.SUCCEEDED:
            raise JobFailedError(str(self.job_failure(job)))
        return batch_summary(job, self.hook.conn_id) if job.batch else job.result
