"""The base classes and field types of every message that is sent over HTTP."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SerializerFunctionWrapHandler, model_serializer

from warmfleet.model.limits import MAX_QUANTITY

API_VERSION = 1
OLDEST_API_VERSION = 1
API_VERSION_HEADER = "x-warmfleet-api"
# Carries the id of the controller that made a handle. Any other controller answers `WrongControllerError`.
CONTROLLER_HEADER = "x-warmfleet-controller"

MAX_NAME_LENGTH = 200
_PART_OF_A_SYMBOL = re.compile(
    r"(?<=[^\0-\x7f\u200c\u200d])[\u200c\u200d](?=[^\0-\x7f\u200c\u200d])"  # a joiner, in an emoji or a Persian word
    r"|\U0001f3f4[\U000e0020-\U000e007e]+\U000e007f"  # a region's flag
    r"|[\U0001f300-\U0001faff]"  # an emoji, which may be newer than this Python
)

FleetKind = Literal["service", "pool"]
JobKind = Literal["command", "function", "batch", "reservation"]
UpdateMode = Literal["rolling", "blue_green"]


class Frozen(BaseModel):
    """The base class of input. An unknown field is refused, so that it is never dropped in silence."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Tagged(Frozen):
    """The base class of a union's members. `type` tells them apart, so it is written even if defaults are not."""

    type: str

    @model_serializer(mode="wrap")
    def _keep_type(self, write: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {"type": self.type, **write(self)}


class Report(BaseModel):
    """The base class of answers and reports. An unknown field is ignored, since a newer release may add fields."""

    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False, defer_build=True)


def is_printable(text: str) -> bool:
    """Return whether a reader can see all of the text. Unlike `str.isprintable`, this accepts every emoji."""
    return text.isprintable() or _PART_OF_A_SYMBOL.sub("", text).isprintable()


def _printable(text: str) -> str:
    if not is_printable(text):
        raise ValueError("must hold only printable characters")
    return text


Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH), AfterValidator(_printable)]
Label = Annotated[str, Field(min_length=1, max_length=500), AfterValidator(_printable)]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
# Small enough for a database integer and for JavaScript.
Count = Annotated[int, Field(ge=0, le=2**53)]
Seconds = Annotated[float, Field(ge=0, le=MAX_QUANTITY)]
