"""The `local` section of the controller's settings."""

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from warmfleet.home import Home
from warmfleet.model.base import Frozen
from warmfleet.model.errors import InvalidInputError
from warmfleet.system.cache import DEFAULT_SIZE_GB, Cache


def _split_commas(value: object) -> object:
    return [word.strip() for word in value.split(",") if word.strip()] if isinstance(value, str) else value


Words = Annotated[tuple[str, ...], BeforeValidator(_split_commas)]


class LocalSettings(Frozen):
    """`docs/reference/local-backend.md` describes each setting."""

    inherit_env: Words = ()
    gpus: Words | None = None
    cache_folder: Path | None = None
    cache_size_gb: Annotated[float, Field(ge=0)] = DEFAULT_SIZE_GB

    def cache(self, home: Home) -> Cache:
        """Return the workers' cache. A relative folder lies in the state folder."""
        if self.cache_folder is None:
            return Cache(str(home.cache))
        cache = Cache(str(home.path / self.cache_folder.expanduser()))
        if refusal := cache.refusal():
            raise InvalidInputError(f"local.cache_folder: {refusal}")
        return cache
