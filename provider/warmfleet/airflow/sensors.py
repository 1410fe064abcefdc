"""Sensors, which wait for a fleet or a job that another task, DAG or person has made."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Literal

from airflow.sdk import BaseSensorOperator, Context, PokeReturnValue
from airflow.sdk.exceptions import AirflowFailException, AirflowSensorTimeout

from warmfleet.airflow.failures import JobFailedError, without_useless_retries
from warmfleet.airflow.logs.job_log import LogPosition
from warmfleet.airflow.operators.base import WarmfleetOperator
from warmfleet.airflow.operators.up import ServiceEndpoints
from warmfleet.airflow.ui.links import FleetLink, JobLink
from warmfleet.airflow.waits import FleetWait, JobWait
from warmfleet.airflow.xcoms import job_handles
from warmfleet.airflow.xcoms.batch_results import batch_summary
from warmfleet.airflow.xcoms.fleet_handles import push_fleet_xcoms
from warmfleet.airflow.xcoms.values import result_of
from warmfleet.client import FleetHandle, describe_wait
from warmfleet.client.deadline import Deadline
from warmfleet.model.base import FleetKind
from warmfleet.model.errors import FleetFailedError, InvalidInputError, WaitTimeoutError
from warmfleet.model.statuses import JobStatus
from warmfleet.model.views import Job

_NOT_YET = PokeReturnValue(is_done=False)


@contextlib.contextmanager
def _as_sensor_errors() -> Iterator[None]:
    """Raise timeouts and failures as the two Airflow errors that `soft_fail` turns into a skip. Neither is retried."""
    try:
        with without_useless_retries():
            yield
    except WaitTimeoutError as error:
        raise AirflowSensorTimeout(str(error)) from None
    except (FleetFailedError, JobFailedError) as error:
        raise AirflowFailException(str(error)) from None


class WarmfleetSensor(BaseSensorOperator, WarmfleetOperator):
    """The base of the sensors.

    One poke waits until the end, and hears of a change at once. So `poke_interval` matters only with
    `mode="reschedule"`, in which a poke looks once and the sensor never defers.
    """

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
    """The base of the sensors that wait for a fleet. It returns the fleet's handle, or fails when the fleet does.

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
        """The fleet's handle."""
        return self.output

    def start(self, context: Context) -> Any:
        if not self.name:
            raise InvalidInputError("`name` is empty. Give the name or the handle of the fleet to wait for.")
        client, by_name = self.connect(self.name), isinstance(self.name, str)
        may_be_missing = by_name and self.goal == "registered"
        fleet = client.find(self.name) if may_be_missing else client.status(self.name, kind=self.kind)
        # A name stands for whichever version is wanted, even a version that is applied during the wait.
        target = self.name if fleet is None or not by_name else FleetHandle.of(fleet).to_json() | {"version": None}
        if fleet is not None:
            FleetLink().show(context, self.hook.conn_id, fleet.id)
        deadline = self.deadline(self.timeout)
        wait = FleetWait(conn_id=self.hook.conn_id, deadline=deadline, goal=self.goal, fleets=(target,))
        if self.reschedule:
            if fleet is None:
                return _NOT_YET
            self.write(describe_wait(fleet))
            if not wait.waiter(target, Deadline(0), self.write).reached(fleet):
                client.keepalive(fleets=[fleet])
                return _NOT_YET
        return self.wait_for_fleet(context, wait)

    def fleet_reached(self, context: Context, wait: FleetWait, fleet: FleetHandle | None) -> Any:
        target = wait.fleets[0]
        by_name = isinstance(target, str) or target.get("version") is None
        handle: Any = FleetHandle.of(fleet or {}).to_json() if by_name else target
        if isinstance(target, str):
            FleetLink().show(context, wait.conn_id, handle["id"])
        return push_fleet_xcoms(context, {**handle, "conn_id": wait.conn_id}, fleet)


class RegistrationSensor(FleetSensor):
    """Wait until a service or pool exists and, for a service, its endpoint listens. Returns the fleet's handle.

    :param name: the fleet's handle, or its name, which need not exist yet
    :param timeout: the longest wait, in seconds or as a timedelta
    :param conn_id: the connection; by default that of the handle, else as in `WarmfleetHook`
    :param deferrable: whether a long wait frees the Airflow worker; by default `[warmfleet] deferrable`
    """

    goal = "registered"


class ServiceReadySensor(FleetSensor, ServiceEndpoints):
    """Wait until a service has its minimum of ready replicas. Returns its handle, and pushes `endpoint`.

    The sensor fails at once if the service is missing or has failed.

    :param name: the service's name or handle
    :param timeout: the longest wait, in seconds or as a timedelta
    :param conn_id: the connection; by default that of the handle, else as in `WarmfleetHook`
    :param deferrable: whether a long wait frees the Airflow worker; by default `[warmfleet] deferrable`
    """

    kind = "service"


class PoolReadySensor(FleetSensor):
    """Wait until a pool has its minimum of ready workers. Returns the pool's handle.

    The sensor fails at once if the pool is missing or has failed.

    :param name: the pool's name or handle
    :param timeout: the longest wait, in seconds or as a timedelta
    :param conn_id: the connection; by default that of the handle, else as in `WarmfleetHook`
    :param deferrable: whether a long wait frees the Airflow worker; by default `[warmfleet] deferrable`
    """

    kind = "pool"


class JobSensor(WarmfleetSensor):
    """Wait for a job to end, and copy its log. Returns the job's result, and pushes `job_id` and `outputs`.

    The sensor fails if the job does not succeed. Stopping the sensor leaves the job running.

    :param job_id: a job's id, such as the `.job_id` of an operator with `wait_for_completion=False`
    :param timeout: the longest wait, in seconds or as a timedelta
    :param conn_id: the connection; by default that of the task whose `.job_id` is given, else as in `WarmfleetHook`
    :param deferrable: whether a long wait frees the Airflow worker; by default `[warmfleet] deferrable`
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
        return batch_summary(job, self.hook.conn_id) if job.batch else result_of(job, self.hook.conn_id)
