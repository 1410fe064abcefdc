"""Reads the part of a log that the page asks for."""

from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, Query

from warmfleet.model.limits import KIB
from warmfleet.model.views import LogPage

PAGE_BYTES = 256 * KIB


class LogWindow:
    """The query of a log route: at most `limit` bytes from `offset`, or without an offset the end of the log."""

    def __init__(
        self,
        offset: Annotated[int | None, Query(ge=0, le=2**53)] = None,
        limit: Annotated[int, Query(ge=1, le=PAGE_BYTES)] = PAGE_BYTES,
    ) -> None:
        self._offset, self._limit = offset, limit

    def read(self, fetch: Callable[..., LogPage]) -> LogPage:
        page = fetch(offset=self._offset or 0, limit=self._limit)
        if self._offset is None and page.size - page.offset > self._limit:
            return fetch(offset=page.size - self._limit, limit=self._limit)
        return page


LogWindowDep = Annotated[LogWindow, Depends(LogWindow)]
