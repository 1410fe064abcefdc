"""The `skypilot` section of the controller's settings."""

from typing import Annotated

from pydantic import Field

from warmfleet.model.base import Frozen


class SkyPilotSettings(Frozen):
    """`docs/reference/skypilot-backend.md` describes each setting."""

    url: Annotated[str, Field(pattern=r"^https?://[^\s/]+(/\S*)?$")] | None = Field(default=None, repr=False)
    token: Annotated[str, Field(pattern=r"^\s*\S+\s*$")] | None = Field(default=None, repr=False)
    ca_file: str | None = None
    workspace: str | None = None
    shutdown_seconds: Annotated[float, Field(ge=0)] = 40
    open_ports: bool = True
    allow_plain_http: bool = False
