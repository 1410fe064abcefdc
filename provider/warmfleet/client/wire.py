"""One call to the controller as data, and how its body is written and its answer read. No I/O."""

import json
from collections.abc import Callable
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
        """The value of a header, and it may come from a handle that a user has typed."""
        expected = self.controller_id or default
        if expected and not (expected.isascii() and expected.isprintable()):
            raise errors.InvalidInputError(f"{expected!r:.80} is not the id of a controller. Use a handle unchanged.")
        return expected

    def repeated(self) -> "Call[T]":
        return self.again() if self.again else self


def with_query(path: str, **values: Any) -> str:
    given = {name: str(value).lower() if isinstance(value, bool) else value for name, value in values.items()}
    try:
        query = urlencode({name: value for name, value in given.items() if value is not None}, doseq=True)
    except UnicodeEncodeError:
        raise errors.InvalidInputError("A name or filter holds bytes that are not valid UTF-8.") from None
    return f"{path}?{query}" if query else path


def build(model: type[Model], /, **fields: Any) -> Model:
    """Validate a request. Pydantic's own message would quote the input, which may hold a secret."""
    try:
        return model(**fields)
    except ValidationError as error:
        problem = error.errors()[0]
    where = ".".join(str(part) for part in problem["loc"])
    raise errors.InvalidInputError(f"`{where}` is wrong: {problem['msg'].removeprefix('Value error, ')}.")


def encode(request: BaseModel) -> bytes:
    """JSON without the defaults, which is smaller and lets an older controller read a newer client's request."""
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
    try:
        return call.parse(body)
    except ValueError:
        raise errors.ApiVersionError(
            f"Cannot read the answer of {who}. Check that the address is that of a Warmfleet controller."
        ) from None


def parse_error(call: Call[Any], status: int, body: bytes) -> errors.WarmfleetError:
    """An `UnavailableError` is worth another try, and nothing else is."""
    try:
        answer = json.loads(body)
        error = errors.error_from_code(str(answer["code"]), str(answer["message"]))
    except (ValueError, LookupError, TypeError):
        if status == 404 and call.method == "HEAD":
            return errors.NotFoundError("No such file.")
        # Not `NotFoundError` for a 404: a proxy's would be taken for proof that a fleet is gone.
        error = _ERRORS_BY_STATUS.get(status, errors.WarmfleetError)(f"The answer was HTTP {status}.")
    return errors.UnavailableError(str(error)) if status == 429 or status >= 500 else error
