"""Every error that Warmfleet raises on purpose.

The controller sends an error's `code`, and the client raises its class.
"""

from typing import ClassVar


class WarmfleetError(Exception):
    """The base class of Warmfleet's errors. The message names the cause and, where there is one, the fix."""

    code: ClassVar[str] = "error"
    http_status: ClassVar[int] = 500


class InvalidInputError(WarmfleetError):
    """The caller's input is wrong, and repeating the call cannot help."""

    code = "invalid_input"
    http_status = 422


class SpecError(InvalidInputError):
    """A spec cannot be read, or asks for what its backend can never give."""

    code = "invalid_spec"


class TooLargeError(InvalidInputError):
    """The caller's input is over a limit on its size."""

    code = "too_large"
    http_status = 413


class ApiVersionError(WarmfleetError):
    """The client and the controller have no version of the API in common."""

    code = "api_version"
    http_status = 400


class AuthenticationError(WarmfleetError):
    """The caller's token is missing or is not valid."""

    code = "unauthenticated"
    http_status = 401


class ForbiddenError(WarmfleetError):
    """The caller is known, but may not do what it asked for."""

    code = "forbidden"
    http_status = 403


class NotFoundError(WarmfleetError):
    """The fleet, job or other thing that the caller named does not exist."""

    code = "not_found"
    http_status = 404


class GoneError(WarmfleetError):
    """The agent or balancer that called is no longer wanted, and must exit."""

    code = "gone"
    http_status = 410


class ConflictError(WarmfleetError):
    """The request does not fit the present state, as when it asks for a name that someone else holds."""

    code = "conflict"
    http_status = 409


class StaleError(ConflictError):
    """A newer try, generation or watcher has replaced the caller, or the caller's run has ended."""

    code = "stale"


class WrongControllerError(ConflictError):
    """The handle was made by a different controller from the controller that was reached."""

    code = "wrong_controller"


class LimitError(ConflictError):
    """The controller is at one of its limits; the call may pass once something has been removed."""

    code = "limit"


class UnavailableError(WarmfleetError):
    """The controller cannot be reached, or cannot write its state just now."""

    code = "unavailable"
    http_status = 503


class FleetFailedError(WarmfleetError):
    """A fleet or version that was waited for will not become ready, or could not be removed."""

    code = "fleet_failed"


class RequirementsError(FleetFailedError):
    """A fleet's version failed because its requirements conflict, or name a package that does not exist."""

    code = "bad_requirements"


class WaitTimeoutError(WarmfleetError, TimeoutError):
    """A wait reached its timeout before the job or fleet reached the state that was waited for."""

    code = "wait_timeout"


def error_from_code(code: str, message: str) -> WarmfleetError:
    """Rebuild the error that a controller sent. An unknown code, as from a newer release, gives the base class."""
    classes = [WarmfleetError]
    for error_class in classes:
        if error_class.code == code:
            return error_class(message)
        classes.extend(error_class.__subclasses__())
    return WarmfleetError(message)
