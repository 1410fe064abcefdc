"""The parameters that several routes share."""

from typing import Annotated

from fastapi import Path, Query

from warmfleet.model.limits import MAX_WAIT_SECONDS

Number = Annotated[int, Path(ge=0, le=2**53)]
Wait = Annotated[float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for a change")]
After = Annotated[int | None, Query(ge=0, le=2**53, description="A revision")]
