"""Each fleet's log of what the controller did, which users see as the fleet's events."""

import contextlib
import logging
from datetime import datetime, timezone
from typing import Literal

from warmfleet.controller.state.clock import Clock
from warmfleet.controller.state.entities import Fleet
from warmfleet.controller.state.feed import Feed
from warmfleet.model.limits import MIB
from warmfleet.model.views import Event
from warmfleet.store.logs import LogStore, fleet_log

logger = logging.getLogger("warmfleet.controller")

Level = Literal["info", "warning", "error"]
_LEVELS: dict[Level, int] = {"info": logging.INFO, "warning": logging.WARNING, "error": logging.ERROR}


def describe_error(error: BaseException) -> str:
    """Return an error's message as text that is safe to store, even if it came from undecodable bytes."""
    return (str(error) or type(error).__name__).encode(errors="replace").decode()[:2000]


class EventLog:
    def __init__(self, logs: LogStore, feed: Feed, clock: Clock) -> None:
        self._logs = logs
        self._feed = feed
        self._clock = clock

    def record(self, fleet: Fleet, message: str, level: Level = "info") -> None:
        """Write one line to the fleet's log and to the controller's own."""
        message = " ".join(message.split())
        logger.log(_LEVELS[level], "%s: %s", fleet, message)
        if not fleet.gone:
            at = datetime.fromtimestamp(self._clock.now(), timezone.utc).isoformat(timespec="milliseconds")
            self.append(fleet_log(fleet.id, "controller"), f"{at} {level.upper()} {message}\n")

    def append(self, log: str, text: str) -> None:
        """Add a note of ours to any log. On a full disk the note is lost, and the work that it describes goes on."""
        with contextlib.suppress(OSError):
            self._logs.append(log, text.encode(errors="replace"))
            self._feed.notify(("log", log))

    def latest(self, fleet_id: str, limit: int) -> list[Event]:
        """Return the fleet's last events, oldest first."""
        events = []
        for line in self._logs.tail(fleet_log(fleet_id, "controller"), limit, MIB).split("\n"):
            # Rotation or a full disk may have cut a line.
            with contextlib.suppress(ValueError):
                at, level, message = line.split(" ", 2)
                moment = datetime.fromisoformat(at).timestamp()
                events.append(Event.model_validate({"at": moment, "level": level.lower(), "message": message}))
        return events
