"""The `local` section of the controller's settings."""

from typing import Annotated

from pydantic import BeforeValidator

from warmfleet.model.base import Frozen


def _split_commas(value: object) -> object:
    return [word.strip() for word in value.split(",") if word.strip()] if isinstance(value, str) else value


Words = Annotated[tuple[str, ...], BeforeValidator(_split_commas)]


class LocalSettings(Frozen):
    """`docs/reference/local-backend.md` describes each setting."""

    inherit_env: Words = ()
    gpus: Words | None = None
