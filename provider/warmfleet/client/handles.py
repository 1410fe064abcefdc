"""The ways in which a caller can name a fleet or a job."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from warmfleet.model.base import FleetKind, Report
from warmfleet.model.errors import ConflictError, InvalidInputError, NotFoundError
from warmfleet.model.views import Applied, Fleet, Job


class FleetHandle(Report):
    """A reference to one fleet on one controller. Unlike a name, it never comes to mean a later fleet."""

    controller_id: str
    id: str
    name: str
    kind: FleetKind
    version: int | None = None  # the version that was applied, which `wait_ready` follows
    endpoint: str | None = None
    preview_endpoint: str | None = None

    @classmethod
    def of(cls, source: "FleetHandle | Applied | Fleet | Mapping[str, Any]") -> "FleetHandle":
        """Make a handle from an answer of the controller, or from the dict that `to_json` gave."""
        if isinstance(source, FleetHandle):
            return source
        if isinstance(source, Applied):
            return cls.of(source.fleet).model_copy(update={"version": source.version})
        if isinstance(source, Fleet):
            return cls(**{name: getattr(source, name) for name in cls.model_fields})
        try:
            return cls.model_validate(dict(source) if isinstance(source, Mapping) else source)
        except ValidationError:
            raise InvalidInputError(
                f"A fleet is named by a string or by its handle, and this {type(source).__name__} is neither."
            ) from None

    def to_json(self) -> dict[str, Any]:
        """Return the handle as a plain dict, which can be stored and passed wherever a handle can."""
        return self.model_dump(mode="json")


FleetRef = str | FleetHandle | Applied | Fleet | Mapping[str, Any]
JobRef = int | str | Job


def missing_fleet(fleet: FleetRef, kind: FleetKind | None) -> NotFoundError:
    """Return the error for a fleet that the controller does not have."""
    if isinstance(fleet, str):
        return NotFoundError(f"There is no {kind or 'service or pool'} named {fleet!r}.")
    handle = FleetHandle.of(fleet)
    return NotFoundError(f"The {handle.kind} {handle.name!r} has been taken down.")


def pool_filter(pool: FleetRef | None) -> tuple[dict[str, Any], str | None]:
    """Return the fields that name a pool in a request about jobs, and the id of the controller that must answer."""
    if pool is None:
        return {}, None
    if isinstance(pool, str):
        return {"pool": pool}, None
    handle = FleetHandle.of(pool)
    require_kind(handle, "pool")
    return {"pool": handle.name, "pool_id": handle.id}, handle.controller_id


def require_kind(fleet: Fleet | FleetHandle, kind: FleetKind | None) -> None:
    """Raise `ConflictError` if the fleet is a pool where a service is needed, or the reverse."""
    if kind is not None and fleet.kind != kind:
        verb = "serve" if fleet.kind == "service" else "pool"
        raise ConflictError(
            f"{fleet.name!r} is a {fleet.kind}, not a {kind}. Use the {fleet.kind} operators or `warmfleet {verb}`."
        )


def job_id(job: JobRef) -> int:
    """Return the id of a job, however the caller named it."""
    if isinstance(job, Job):
        return job.id
    if isinstance(job, int) and not isinstance(job, bool) and job >= 0:
        return job
    # A rendered template gives digits.
    if isinstance(job, str) and job.isdecimal() and len(job) < 20:
        return int(job)
    raise InvalidInputError(f"A job id is a whole number, not {job!r:.80}.")


def split_outputs(outputs: JobRef) -> tuple[JobRef, str]:
    """Return the job and the path that `job://ID/path` names. Any other way of naming a job has an empty path."""
    if not (isinstance(outputs, str) and outputs.startswith("job://")):
        return outputs, ""
    job, _, path = outputs.removeprefix("job://").partition("/")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise InvalidInputError(f"{outputs!r:.200} leads out of the job's outputs. Remove the `..`.")
    return job_id(job), "/".join(parts)


def job_controller(job: JobRef) -> str | None:
    """Return the id of the job's controller, which only a `Job` knows."""
    return job.controller_id if isinstance(job, Job) else None
