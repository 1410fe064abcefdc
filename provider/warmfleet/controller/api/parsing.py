"""Reading request bodies strictly, and saying what is wrong with them without repeating their values."""

from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from warmfleet.model.errors import InvalidInputError

Model = TypeVar("Model", bound=BaseModel)

_SHOWN_PROBLEMS = 3


def invalid(problems: Sequence[Any]) -> InvalidInputError:
    described = []
    for problem in problems[:_SHOWN_PROBLEMS]:
        field = ".".join(str(part)[:100] for part in problem["loc"] if part != "body")
        described.append(f"{field or 'the body'}: {problem['msg'][:200]}")
    return InvalidInputError(f"The request is not valid. {'; '.join(described)}.")


async def read_model(receive: Receive, model: type[Model]) -> Model:
    parts = []
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise InvalidInputError("The request was cut short.")
        parts.append(message["body"])
        if not message.get("more_body"):
            break
    try:
        return model.model_validate_json(b"".join(parts))
    except ValidationError as error:
        raise invalid(error.errors(include_url=False, include_input=False)) from None


class StrictRoute(APIRoute):
    """A route that refuses JSON which Python accepts but we could not store: NaN, lone surrogates or great depth."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def parse_first(request: Request) -> Response:
            try:
                if self.body_field is not None and (body := await request.body()):
                    request._json = from_json(body, allow_inf_nan=False)
            except ValueError as error:
                raise InvalidInputError(f"The body is not valid JSON: {error}.") from None
            except ClientDisconnect:
                raise InvalidInputError("The request was cut short.") from None
            return await handle(request)

        return parse_first
