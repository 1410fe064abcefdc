"""A call to the controller as data, with the encoding of its body and the parsing of its answer. No I/O."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any, Generic, TypeVar
from urllib.parse import urlencode

from pydantic import BaseModel, ValidationError

from warmfleet.model import errors
from warmfleet.model.limits import MAX_REQUEST_BYTES, MIB

T = TypeVar("T")
Model = TypeVar("Model", bound=BaseModel)

_ERRORS_BY_STATUS: dict[int, type[errors.WarmfleetError]] = {
    401: errors.AuthenticationError,
    403: errors.ForbiddenError,
    413: errors.TooLargeError,
    422: errors.InvalidInputError,
}


@dataclass(slots=True)
class Call(Generic[T]):
    """A request to the controller, and the function that parses a successful answer."""

    method: str
    path: str
    parse: Callable[[bytes], T]
    body: bytes | None = None
    controller_id: str | None = None
    wait: float = 0  # how long the controller may take beyond an ordinary answer
    again: "Callable[[], Call[T]] | None" = None  # what to send from the second try on, if that differs
    upload: IO[bytes] | None = None
    download: IO[bytes] | None = None

    def expected_controller(self, default: str | None) -> str | None:
        """Return the id of the controller that must answer: the call's own, or else the client's `default`.

        The id goes into a header and may come from a handle that a user has typed, so it is checked.
        """
        expected = self.controller_id or default
        if expected and not (expected.isascii() and expected.isprintable()):
            raise errors.InvalidInputError(f"{expected!r:.80} is not the id of a controller. Use a handle unchanged.")
        return expected

    def tries(self) -> "Iterator[Call[T]]":
        """Yield what to send on each try, without end: first this call, and from then on its repeat."""
        call = self
        while True:
            yield call
            call = call.again() if call.again else call


def with_query(path: str, /, **values: Any) -> str:
    """Add a query string to a path, leaving out the values that are None."""
    given = {name: str(value).lower() if isinstance(value, bool) else value for name, value in values.items()}
    try:
        query = urlencode({name: value for name, value in given.items() if value is not None}, doseq=True)
    except UnicodeEncodeError:
        raise errors.InvalidInputError("A name or filter holds bytes that are not valid UTF-8.") from None
    return f"{path}?{query}" if query else path


def build(model: type[Model], /, **fields: Any) -> Model:
    """Make a request model, or raise `InvalidInputError`. Pydantic's own error would quote the input, secrets too."""
    try:
        return model(**fields)
    except ValidationError as error:
        problem = error.errors()[0]
    where = ".".join(str(part) for part in problem["loc"])
    raise errors.InvalidInputError(f"`{where}` is wrong: {problem['msg'].removeprefix('Value error, ')}.")


def encode(request: BaseModel) -> bytes:
    """Return a request as JSON without its defaults, so that an older controller can read a newer client's request."""
    try:
        body = request.model_dump_json(exclude_defaults=True).encode()
    except ValueError:
        raise errors.InvalidInputError("The request holds a value that is not JSON or not valid UTF-8.") from None
    if len(body) > MAX_REQUEST_BYTES:
        raise errors.TooLargeError(
            f"The request has {len(body) / MIB:.0f} MiB, and the limit is {MAX_REQUEST_BYTES // MIB} MiB. "
            "Send large data in `workdir` or `file_mounts`."
        )
    return body


def parse_answer(call: Call[T], body: bytes, who: str) -> T:
    """Parse the body of a successful answer. `who` names the controller if the body cannot be read."""
    try:
        return call.parse(body)
    except ValueError:
        raise errors.ApiVersionError(
            f"Cannot read the answer of {who}. Check that the address is that of a Warmfleet controller."
        ) from None


def parse_error(call: Call[Any], status: int, body: bytes) -> errors.WarmfleetError:
    """Return the error that a failed answer stands for. Only an `UnavailableError` is worth another try."""
    try:
        answer = json.loads(body)
        error = errors.error_from_code(str(answer["code"]), str(answer["message"]))
    except (ValueError, LookupError, TypeError):
        if status == 404 and call.method == "HEAD":
            return errors.NotFoundError("No such file.")
        # Not `NotFoundError` for a 404: a proxy's 404 would be taken for proof that a fleet is gone.
        error = _ERRORS_BY_STATUS.get(status, errors.WarmfleetError)(f"The answer was HTTP {status}.")
    return errors.UnavailableError(str(error)) if status == 429 or status >= 500 else error
